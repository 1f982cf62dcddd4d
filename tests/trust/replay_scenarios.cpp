// The scenarios of Replay. A step that fails may have run in part, so each begins by setting its
// state.
#include "trust/injection.hpp"

namespace trust {

using namespace safecu;
using namespace test;

namespace {

void replayed_steps(Rig& rig, bool overlap) {
  Replay replay = STEP(Replay::create(rig.device, {.overlap = overlap, .max_sequences = 1}));
  const Stream other = STEP(Stream::create(rig.device));
  const auto state = word(rig.stream, 0);
  const LibraryKernel kernel = STEP(rig.basic.kernel("step_buffer"));
  std::optional<Buffer<unsigned>> escaped;
  for (unsigned step = 0; step < 5; ++step) {
    const Stream& on = step == 2 ? other : rig.stream;
    STEP(replay.run(on, [&]() -> Result<void> {
      SAFECU_TRY(state.copy_from(on, std::array{step}));
      auto temporary = SAFECU_TRY(Buffer<unsigned>::allocate(on, 1));
      SAFECU_TRY(temporary.fill(on, step + 1));
      SAFECU_TRY(kernel.launch(on, one_thread, state, temporary));
      if (step == 1) escaped = std::move(temporary);
      if (step < 3) return {};
      SAFECU_TRY(on.sync());
      return on.launch_host_callback([] {});
    }));
    CHECK(read(on, state) == steps({step, step + 1}));
  }
  CHECK((escaped && read(rig.stream, *escaped) == 2));
}

void patched_steps(Rig& rig) {
  Replay replay = STEP(Replay::create(rig.device));
  const auto state = word(rig.stream, 0);
  const LibraryKernel kernel = STEP(rig.basic.kernel("step_scalar"));
  constexpr int launches = 200;
  const auto run = [&](unsigned step) {
    STEP(replay.run(rig.stream, [&]() -> Result<void> {
      SAFECU_TRY(state.fill(rig.stream, step));
      for (int i = 0; i < launches; ++i)
        SAFECU_TRY(kernel.launch(rig.stream, one_thread, state, step));
      return {};
    }));
    unsigned expected = step;
    for (int i = 0; i < launches; ++i) expected = kernels::step(expected, step);
    CHECK(read(rig.stream, state) == expected);
  };
  for (unsigned step = 0; step < 11; ++step) run(step);
}

void raw_steps(Rig& rig) {
  Replay replay = STEP(Replay::create(rig.device));
  const auto state = word(rig.stream, 0);
  const auto copied = word(rig.stream, 0);
  const LibraryKernel kernel = STEP(rig.basic.kernel("step_scalar"));
  const CUfunction function = STEP(kernel.function());
  const Event event = STEP(Event::create(rig.device));
  const auto raw_work = [&](CUstream on, unsigned* word, unsigned* copy, unsigned value) {
    std::array<void*, 2> args{&word, &value};
    const auto address = [](unsigned* at) { return reinterpret_cast<CUdeviceptr>(at); };
    STEP(raw().MemsetD32Async(address(word), value, 1, on));
    STEP(raw().LaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, args.data(), nullptr));
    STEP(raw().MemcpyAsync(address(copy), address(word), 4, on));
    STEP(raw().LaunchHostFunc(on, [](void* /*nothing*/) {}, nullptr));
  };
  // Only a capture takes these.
  const auto event_nodes = [&](CUstream on) {
    CUstreamCaptureStatus status{};
    STEP(raw().StreamIsCapturing(on, &status));
    if (status == CU_STREAM_CAPTURE_STATUS_NONE) return;
    STEP(raw().EventRecordWithFlags(event.native_handle(), on, CU_EVENT_RECORD_EXTERNAL));
    STEP(raw().StreamWaitEvent(on, event.native_handle(), CU_EVENT_WAIT_EXTERNAL));
  };
  for (unsigned step = 0; step < 4; ++step) {
    STEP(replay.run(rig.stream, [&]() -> Result<void> {
      SAFECU_TRY(rig.stream.enqueue(raw_work, state, copied, step));
      SAFECU_TRY(kernel.launch(rig.stream, one_thread, copied, 9U));
      return rig.stream.enqueue(event_nodes);
    }));
    CHECK(read(rig.stream, copied) == steps({step, step, 9}));
  }
}

}  // namespace

std::span<const Scenario> replay_scenarios() {
  static const std::array all{
      Scenario{"replayed steps", [](Rig& rig) { replayed_steps(rig, false); }, nullptr, true},
      Scenario{"overlapped steps", [](Rig& rig) { replayed_steps(rig, true); }, nullptr, true},
      Scenario{"raw steps", raw_steps, nullptr, true},
      Scenario{.name = "patched steps",
               .with_rig = patched_steps,
               .has_fallback = true,
               .by_name = true},
  };
  return all;
}

}  // namespace trust
