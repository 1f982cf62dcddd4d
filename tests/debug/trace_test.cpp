// Where a failure has been, and the statuses of raw calls. No private header may come before this
// file, as those turn tracing off.
#include <driver_types.h>

#include <sstream>

#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

namespace {

constexpr int inner_line = __LINE__ + 2;
Result<std::size_t> inner_size(const BufferSlice<unsigned>& buffer, std::size_t count) {
  return SAFECU_TRY(buffer.slice(0, count)).size();
}

constexpr int outer_line = __LINE__ + 2;
Result<std::size_t> outer_size(const Result<std::size_t>& inner) {
  const std::size_t size = SAFECU_TRY(inner);
  return size;
}

enum class BlasStatus { success, not_initialized };

}  // namespace

TEST_SUITE("debug") {
  TEST_CASE_FIXTURE(Rig, "a status has the user's lines that it passed, and prints with them") {
    const auto buffer = zeros(2);
    const auto direct = buffer.slice(0, 3);
    CHECK(direct.error().trace().empty());

    const auto inner = inner_size(buffer, 3);
    const auto outer = outer_size(inner);
    CHECK(inner.error().trace().size() == 1);
    CHECK(outer.error().message() == direct.error().message());
    CHECK(outer.error().code() == Errc::out_of_range);
    const std::string at = "\n  at " __FILE__ ":";
    CHECK(to_string(outer.error()) == direct.error().message() + at + std::to_string(inner_line) +
                                          at + std::to_string(outer_line));
    std::ostringstream printed;
    printed << outer.error();
    CHECK(printed.str() == to_string(outer.error()));

    int line = 0;
    try {
      line = __LINE__ + 1;
      unwrap(outer);
    } catch (const Error& error) {
      REQUIRE(error.status().trace().size() == 3);
      CHECK(error.status().trace()[2].line == line);
      CHECK(error.status().trace()[2].file == __FILE__);
      line = -1;
    }
    CHECK(line == -1);
  }

  TEST_CASE_FIXTURE(Rig, "check turns a raw status into a result") {
    CHECK(succeeds(check(CUDA_SUCCESS, "a")));
    CHECK(succeeds(check(BlasStatus::success, "a")));
    CHECK(succeeds(check(0, "a")));
    const auto driver = safecu::check(CUDA_ERROR_OUT_OF_MEMORY, std::string_view("cuMemAlloc"));
    CHECK(fails_with(driver, Errc::out_of_memory, "cuMemAlloc: ", "CUDA_ERROR_OUT_OF_MEMORY"));
    CHECK(driver.error().driver_code() == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(fails_with(check(cudaErrorIllegalAddress, "copy"), Errc::context_lost, "earlier work"));
    CHECK(fails_with(check(cudaErrorInvalidConfiguration, "<<<>>>"), Errc::raw_call_failed,
                     "<<<>>>: it returned 9 (cudaError)"));
    const auto blas = check(BlasStatus::not_initialized, "gemm");
    CHECK(fails_with(blas, Errc::raw_call_failed, "gemm: it returned 1 (", "BlasStatus)"));
    CHECK(blas.error().driver_code() == CUDA_SUCCESS);
    CHECK(check(-1, "open").error().message() == "open: it returned -1");
  }
}
