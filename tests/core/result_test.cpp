#include <memory>
#include <set>

#include "core/fail.hpp"
#include "support/allocations.hpp"
#include "support/test.hpp"

namespace {

using namespace safecu;
using namespace test;

static_assert(std::is_same_v<Result<int>, tl::expected<int, Status>>);
static_assert(std::is_nothrow_copy_constructible_v<Status>);
static_assert(sizeof(Result<int>) <= 2 * sizeof(void*));

Result<int> half_of(int number) {
  if (number % 2 != 0) return detail::fail(Errc::invalid_argument, number, " is odd");
  return number / 2;
}

template <class First, class Second>
Result<std::pair<First, Second>> pair_of(First first, Second second) {
  return std::pair(first, second);
}

}  // namespace

TEST_SUITE("core") {
  TEST_CASE("a status holds its kind, its message and the driver's code") {
    const Status ours(Errc::not_found, "no such thing");
    CHECK(ours.code() == Errc::not_found);
    CHECK(ours.message() == "no such thing");
    CHECK(ours.driver_code() == CUDA_SUCCESS);
    CHECK(Status(Errc::driver_error, "", CUDA_ERROR_UNKNOWN).driver_code() == CUDA_ERROR_UNKNOWN);
  }

  TEST_CASE("copies of a status allocate nothing and outlive the original") {
    auto original = std::make_unique<Status>(Errc::io_error, std::string(100, 'x'));
    Status assigned(Errc::expired, "replaced");
    const AllocationCounter counter;
    const Status copy = *original;
    assigned = *original;
    const auto allocations = counter.count();
    CHECK(allocations == 0);

    original.reset();
    CHECK(copy.message() == std::string(100, 'x'));
    CHECK(assigned.code() == Errc::io_error);
  }

  TEST_CASE("a moved-from status can still be read") {
    std::vector<Status> statuses{Status(Errc::io_error, "cannot read")};
    const Status taken = std::move(statuses[0]);
    CHECK(taken.message() == "cannot read");
    CHECK(statuses[0].code() == Errc::expired);
    CHECK_FALSE(statuses[0].message().empty());
  }

  TEST_CASE("every kind of failure has a name of its own") {
    const int last = static_cast<int>(Errc::raw_call_failed);
    std::set<std::string_view> names;
    for (int code = 1; code <= last; ++code) names.insert(to_string(static_cast<Errc>(code)));
    CHECK(std::ssize(names) == last);
    CHECK(to_string(Errc::argument_mismatch) == "argument_mismatch");
    CHECK(to_string(Errc::context_lost) == "context_lost");
    CHECK(to_string(static_cast<Errc>(0)) == "unknown");
    CHECK(to_string(static_cast<Errc>(last + 1)) == "unknown");
  }

  TEST_CASE("SAFECU_TRY yields the value or returns the first error") {
    int steps = 0;
    const auto quarter_of = [&](int number) -> Result<std::string> {
      const int quarter = SAFECU_TRY(half_of(SAFECU_TRY(half_of(number))));
      ++steps;
      return std::to_string(quarter);
    };
    CHECK(must(quarter_of(12)) == "3");
    CHECK(fails_with(quarter_of(7), Errc::invalid_argument, "7 is odd"));
    CHECK(fails_with(quarter_of(10), Errc::invalid_argument, "5 is odd"));
    CHECK(steps == 1);
  }

  TEST_CASE("SAFECU_TRY takes void, move-only values and commas, and evaluates once") {
    int calls = 0;
    const auto count = [&]() -> Result<void> {
      ++calls;
      return {};
    };
    const auto sum = [&]() -> Result<int> {
      SAFECU_TRY(count());
      const auto owned = SAFECU_TRY(Result<std::unique_ptr<int>>(std::make_unique<int>(4)));
      return *owned + SAFECU_TRY(pair_of<int, int>(1, 2)).second;
    };
    CHECK(must(sum()) == 6);
    CHECK(calls == 1);
  }

  TEST_CASE("SAFECU_TRY destroys the locals that it leaves behind") {
    const auto shared = std::make_shared<int>(1);
    const auto leave = [&]() -> Result<int> {
      const std::vector<std::shared_ptr<int>> locals(3, shared);
      return SAFECU_TRY(half_of(*locals[0]));
    };
    CHECK_FALSE(leave());
    CHECK(shared.use_count() == 1);
  }

  TEST_CASE("unwrap gives the value or throws the status") {
    CHECK(unwrap(half_of(8)) == 4);
    CHECK(*unwrap(Result<std::unique_ptr<int>>(std::make_unique<int>(4))) == 4);
    CHECK_NOTHROW(unwrap(Result<void>()));
    try {
      unwrap(half_of(3));
      FAIL("nothing was thrown");
    } catch (const Error& error) {
      CHECK(std::string(error.what()) == "3 is odd");
      CHECK(error.status().code() == Errc::invalid_argument);
    }
  }

  TEST_CASE("messages keep the sign and all 64 bits of their numbers") {
    CHECK(detail::text(-1, " ", UINT64_MAX, " ", INT64_MIN) ==
          "-1 18446744073709551615 -9223372036854775808");
    CHECK(detail::text(reinterpret_cast<const void*>(0xbeef00)) == "0xbeef00");
  }

  TEST_CASE("naming the action keeps the cause and both codes") {
    const Status cause(Errc::out_of_memory, "no room", CUDA_ERROR_OUT_OF_MEMORY);
    const auto named = detail::during(Result<int>(tl::unexpected(cause)), "launch of ", "axpy");
    REQUIRE(fails_with(named, Errc::out_of_memory, "launch of axpy: no room"));
    CHECK(named.error().driver_code() == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(must(detail::during(half_of(4), "halving")) == 2);
  }
}
