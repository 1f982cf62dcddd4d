// Threads, foreign contexts, exit, fork and a lost context.
#include <sys/wait.h>
#include <unistd.h>

#include <optional>

#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

/// Handles of every kind, with work queued on them.
struct Busy : Rig {
  Busy() {
    value.span()[0] = 5;
    must(plain.fill(stream, 1));
    must(step.launch(stream, one_thread, state, value));
    must(stream.launch_host_callback([kept = BufferSlice<unsigned>(plain)] {}));
    must(stream.record(event));
  }

  Event event = must(Event::create(device));
  MemoryPool pool = must(MemoryPool::create(device));
  Buffer<unsigned> state = zeros();
  Buffer<unsigned> pooled = must(Buffer<unsigned>::allocate(stream, 1, pool));
  Buffer<unsigned> plain = must(Buffer<unsigned>::allocate_plain(device, 1));
  PinnedBuffer<unsigned> value = must(PinnedBuffer<unsigned>::allocate(device, 1));
  Kernel<> step = must(basic.kernel<>("step_buffer"));
};

/// Uses handles that were made elsewhere, makes its own and drops both.
void use_and_drop(std::optional<Busy>& given) {
  const CUcontext before = current_context();
  std::optional<Busy> own(std::in_place);
  for (const std::optional<Busy>* held : {&given, &own}) {
    const Busy& busy = held->value();  // NOLINT(bugprone-unchecked-optional-access)
    must(busy.step.launch(busy.stream, one_thread, busy.state, busy.plain));
    CHECK(busy.first(busy.state) == kernels::step(5, 1));
    CHECK(must(busy.event.is_done()));
    CHECK(must(busy.kernel("axpy").params()).size() == 4);
    CHECK(must(busy.step.info()).num_regs > 0);
    CHECK(must(busy.step.occupancy().max_active_blocks_per_multiprocessor(64)) > 0);
    CHECK(must(allocation_info(busy.plain.native_handle())).size == sizeof(unsigned));
    CHECK(must(memory_report(busy.device)).buffer_count >= 3);
    CHECK_FALSE(busy.basic.global("missing"));
    CHECK(succeeds(busy.device.sync()));
    CHECK(current_context() == before);
  }
  given.reset();
  own.reset();
  must(collect());
  CHECK(current_context() == before);
}

/// In a forked process, where a failed CHECK would go unseen: the number of the first wrong step.
int first_wrong_step_after_fork(std::optional<Busy>& held, const Busy& busy) {
  const std::uint64_t calls = simulated() ? driver().calls() : 0;
  const auto refused = [](const auto& result) {
    return static_cast<bool>(fails_with(result, Errc::invalid_state, "fork"));
  };
  if (!refused(Device::open(0))) return 1;
  if (!refused(Stream::create(busy.device))) return 2;
  if (!refused(Buffer<int>::allocate(busy.stream, 1))) return 3;
  if (!refused(busy.step.launch(busy.stream, one_thread, busy.state, busy.value))) return 4;
  if (!refused(busy.state.to_vector(busy.stream))) return 5;
  if (!refused(busy.stream.sync())) return 6;
  if (!refused(collect())) return 7;
  held.reset();
  return simulated() && driver().calls() != calls ? 8 : 0;
}

}  // namespace

TEST_SUITE("resource") {
  TEST_CASE("a fresh thread can use and drop handles, and is left with no context") {
    std::optional<Busy> busy(std::in_place);
    on_threads(1, [&](int) {
      CHECK(current_context() == nullptr);
      use_and_drop(busy);
    });
  }

  TEST_CASE("handles work under a foreign context, which stays current") {
    std::optional<Busy> busy(std::in_place);
    const RawContext foreign(device_count() - 1, RawContext::created);
    use_and_drop(busy);
    CHECK(current_context() == foreign.get());
  }

  TEST_CASE("handles in statics and thread-locals go quietly at exit") {
    const Child child = run_child([] {
      // Made before the driver is opened, so destroyed after it has shut down.
      static std::optional<Busy> early;
      early.emplace();
      static const Busy late;
      thread_local const Busy on_main;
      must(on_main.device.set_current());
      on_threads(1, [](int) {
        thread_local const Busy on_other;
        must(on_other.device.set_current());
      });
    });
    CHECK(child.passed());
  }

  TEST_CASE("drops that are still queued go quietly at exit") {
    const Child child = run_child([] {
      const Busy busy;
      must(busy.kernel("spin").launch(busy.stream, one_thread, 20U, busy.plain));
    });
    CHECK(child.passed());
  }

  TEST_CASE("a forked child is refused, and its destructors skip the driver") {
    const Child child = run_child([] {
      std::optional<Busy> held;
      const Busy& busy = held.emplace();
      must(busy.device.sync());
      const pid_t forked = fork();
      if (forked == 0) {
        alarm(20);
        _exit(first_wrong_step_after_fork(held, busy));
      }
      int status = -1;
      REQUIRE(waitpid(forked, &status, 0) == forked);
      REQUIRE(WIFEXITED(status));
      CHECK(WEXITSTATUS(status) == 0);

      must(busy.step.launch(busy.stream, one_thread, busy.state, busy.value));
      CHECK(busy.first(busy.state) == kernels::step(5, 5));
    });
    CHECK(child.passed());
  }

  TEST_CASE("a kernel's fault is fatal to the context, and everything can still be dropped") {
    const Child child = run_child([] {
      {
        const Busy busy;
        const auto other = busy.new_stream();
        must(busy.pooled.fill(other, 1));
        must(busy.device.sync());
        must(busy.kernel("fault").launch(busy.stream, one_thread));
        // The fault may come before this is queued. If not, the driver may run it at any time.
        static_cast<void>(
            busy.stream.launch_host_callback([kept = BufferSlice<unsigned>(busy.plain)] {}));

        const auto lost = busy.stream.sync();
        REQUIRE(fails_with(lost, Errc::context_lost, "fatal"));
        CHECK(lost.error().driver_code() != CUDA_SUCCESS);
        CHECK(fails_with(busy.step.launch(other, one_thread, busy.state, busy.value),
                         Errc::context_lost, "step_buffer"));
        CHECK(fails_with(Buffer<int>::allocate_plain(busy.device, 1), Errc::context_lost));
        CHECK(fails_with(busy.state.to_vector(other), Errc::context_lost));
        CHECK(fails_with(busy.device.sync(), Errc::context_lost));
      }
      CHECK(succeeds(collect()));
      CHECK(pending_drops() == 0);
    });
    CHECK(child.passed());
  }
}
