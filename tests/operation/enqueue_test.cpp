// Raw work that names its buffers.
#include "operation/pointers.hpp"

using namespace safecu;
using namespace test;
using kernels::Job;

TEST_SUITE("operation") {
  TEST_CASE_FIXTURE(Pointers, "enqueue passes slices as pointers and all else as it is") {
    const auto value = word(5);
    int local = 0;
    bool called = false;
    const CUcontext before = current_context();
    must(stream.enqueue(
        [&](CUstream on, unsigned* written, const unsigned* read, const unsigned* table, int& same,
            std::unique_ptr<int> moved, const std::string& text, int* raw_pointer, std::nullptr_t) {
          called = true;
          CHECK(on == stream.native_handle());
          CHECK(current_context() == device.native_handle());
          CHECK(written == state.data());
          CHECK((read == value.data() && table == value.data()));
          CHECK((&same == &local && raw_pointer == &local));
          CHECK((*moved == 3 && text == "text"));
          *raw_pointer = 7;
        },
        state, value.as_const(), uses(value, state), local, std::make_unique<int>(3), "text",
        unsafe::pointer(&local), nullptr));
    CHECK(called);
    CHECK(local == 7);
    CHECK(current_context() == before);
  }

  TEST_CASE_FIXTURE(Pointers,
                    "enqueue returns its callable's failure, and refuses bad arguments first") {
    CHECK(fails_with(stream.enqueue([](CUstream) { return CUDA_ERROR_INVALID_VALUE; }),
                     Errc::invalid_argument, "enqueue: "));
    CHECK(fails_with(stream.enqueue([](CUstream) { return 7; }), Errc::raw_call_failed,
                     "returned 7"));
    CHECK(fails_with(stream.enqueue([](CUstream) { return check(3, "mine"); }),
                     Errc::raw_call_failed, "mine"));
    int calls = 0;
    const auto count = [&](CUstream, int, unsigned*) { ++calls; };
    auto gone = zeros();
    drop(gone);
    CHECK(fails_with(stream.enqueue(count, 1, gone), Errc::expired, "argument 1"));
    CHECK(fails_with(stream.enqueue(count, 1, uses(state, gone)), Errc::expired, "resource 0"));
    drop(other);
    CHECK(fails_with(other.enqueue(count, 1, state), Errc::expired, "Stream"));
    CHECK(calls == 0);
  }

  TEST_CASE_FIXTURE(
      Pointers, "enqueue keeps its buffers until the work has ended, whatever the callable does") {
    auto value = word(5);
    const unsigned* address = value.data();
    must(launch_raw(other.native_handle(), {state.data(), state.data()}));
    must(other.sync());
    Latch latch(other.native_handle());
    const auto launch = [&](CUstream on, unsigned* to, const unsigned* from) {
      return launch_raw(on, {to, from});
    };
    SUBCASE("as a slice") { must(other.enqueue(launch, state, value)); }
    SUBCASE("as a bare pointer") { must(other.enqueue(launch, state, address)); }
    SUBCASE("in a struct") {
      must(other.enqueue([&](CUstream on, Job all) { return launch_raw(on, all); },
                         Job{state.data(), address}));
    }
    const auto launch_first = [&](CUstream on, const auto& list) {
      return launch(on, state.data(), list[0]);
    };
    SUBCASE("in an array") {
      const unsigned* const list[] = {address};  // NOLINT(*-avoid-c-arrays)
      must(other.enqueue(launch_first, list));
    }
    SUBCASE("in a vector") { must(other.enqueue(launch_first, std::vector{address})); }
    SUBCASE("in a vector of slices") {
      must(other.enqueue(
          [&](CUstream on, const auto& slices) {
            return launch(on, state.data(), slices[0].data());
          },
          std::vector{value.as_const()}));
    }
    SUBCASE("dropped by the callable") {
      must(other.enqueue(
          [&](CUstream on, const unsigned* from) {
            drop(value);
            return launch(on, state.data(), from);
          },
          value));
    }
    SUBCASE("before an exception") {
      const auto then_throw = [&](CUstream on, const unsigned* from) {
        must(launch(on, state.data(), from));
        throw std::runtime_error("thrown");
      };
      CHECK_THROWS_WITH(static_cast<void>(other.enqueue(then_throw, value)), "thrown");
    }
    drop(value);
    const auto next = word(666);
    CHECK(next.data() != address);
    latch.open();
    must(other.sync());
    CHECK(take() == 5);
    CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers, "raw work follows the allocation of its buffers") {
    const Latch latch(stream.native_handle());
    const auto fresh = must(Buffer<unsigned>::allocate(stream, 1));
    must(other.enqueue(
        [](CUstream on, unsigned* to) {
          return raw().MemsetD32Async(reinterpret_cast<CUdeviceptr>(to), 1, 1, on);
        },
        fresh));
    if (simulated()) driver().finish_work();
    CHECK_FALSE(must(other.is_done()));
  }
}
