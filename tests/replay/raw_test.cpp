// Other code's work in a body.
#include "replay/fixture.hpp"

namespace replay_test {
namespace {

struct RawSteps : Steps {
  CUevent event() { return events.emplace_back(must(Event::create(device))).native_handle(); }

  RawContext context;
  std::vector<Event> events;
};

}  // namespace

TEST_SUITE_BEGIN("replay");

TEST_CASE_FIXTURE(RawSteps, "raw launches are compared and patched like our own") {
  repeat(12, [&](unsigned step) {
    push(step);
    push_raw(stream.native_handle(), step + 1);  // The handle is first taken here.
    push_raw(stream.native_handle(), 2);
    push(3);
    must(stream.enqueue([&](CUstream on) { push_raw(on, step); }));
  });
  CHECK(is_right());
  CHECK(counts().replayed_steps == 10);
  CHECK(counts().instantiations == 1);
}

TEST_CASE_FIXTURE(RawSteps, "raw fills, copies, callbacks and events are replayed") {
  const auto staged = zeros(2);
  std::array<unsigned, 6> calls{};
  const CUstream native = stream.native_handle();
  const CUevent recorded = event();
  repeat(6, [&](unsigned step) {
    const CUdeviceptr base = staged.native_handle();
    must(raw().MemsetD32Async(base, step, 1, native));
    must(raw().MemcpyAsync(base + 4, base, 4, native));
    must(from_buffer.launch(stream, one_thread, state, must(staged.slice(1, 1))));
    expect(step);
    must(raw().LaunchHostFunc(
        native, [](void* count) { ++*static_cast<unsigned*>(count); }, &calls[step]));
    must(raw().EventRecordWithFlags(recorded, native, CU_EVENT_RECORD_EXTERNAL));
  });
  must(raw().EventSynchronize(recorded));
  CHECK(is_right());
  CHECK(calls == std::array<unsigned, 6>{1, 1, 1, 1, 1, 1});
  CHECK(counts().replayed_steps == 5);
}

TEST_CASE_FIXTURE(RawSteps, "a raw fork may be joined after our own operations") {
  const CUstream native = stream.native_handle();
  const CUstream side = other.native_handle();
  const CUevent forked = event();
  const CUevent joined = event();
  const auto input = zeros();
  const auto unrelated = zeros();
  repeat(4, [&](unsigned step) {
    must(input.fill(stream, step));
    must(raw().EventRecord(forked, native));
    must(unrelated.fill(stream, 1));
    must(raw().StreamWaitEvent(side, forked, 0));
    must(launch_raw(side, {state.data(), input.data()}));
    expect(step);
    must(unrelated.fill(stream, 2));
    must(raw().EventRecord(joined, side));
    must(raw().StreamWaitEvent(native, joined, 0));
    push(7);
  });
  CHECK(is_right());
  CHECK(counts().replayed_steps == 3);
}

TEST_CASE_FIXTURE(RawSteps, "raw work that cannot be compared is launched as it was captured") {
  const CUstream native = stream.native_handle();
  repeat(4, [&](unsigned step) {
    push(step);
    CUdeviceptr memory = 0;
    must(raw().MemAllocAsync(&memory, 4, native));
    must(raw().MemsetD32Async(memory, step, 1, native));
    push(1);
    push(2);
    must(launch_raw(native, {state.data(), reinterpret_cast<const unsigned*>(memory)}));
    expect(step);
    must(raw().MemFreeAsync(memory, native));
    push(3);
  });
  CHECK(is_right());
  CHECK(contains(counts().reason, {"as it was captured", "workspace"}));
  CHECK(counts().instantiations == 0);
}

TEST_CASE_FIXTURE(RawSteps, "a buffer that raw work points into may be dropped in the body") {
  const CUstream native = stream.native_handle();
  for (unsigned step = 0; step < 4; ++step) {
    auto input = must(Buffer<unsigned>::allocate(other, 1));
    must(input.fill(other, step));
    must(other.sync());
    const unsigned* address = input.data();
    repeat(1, [&](unsigned /*step*/) {
      must(launch_raw(native, {state.data(), address}));
      expect(step);
      drop(input);
      must(must(Buffer<unsigned>::allocate(other, 1)).fill(other, 99));
      must(other.sync());
    });
    must(must(Buffer<unsigned>::allocate(other, 1)).fill(other, 98));
    must(other.sync());
    CHECK_FALSE(held(address));
  }
  CHECK(is_right());
}

TEST_CASE_FIXTURE(RawSteps, "a captured graph lasts until its step has run, and no longer") {
  const CUstream native = stream.native_handle();
  std::atomic<int> released{0};
  const auto body = [&](unsigned step) {
    push_raw(native, step);
    CUstreamCaptureStatus status{};
    CUgraph graph = nullptr;
    must(raw().StreamGetCaptureInfo(native, &status, nullptr, &graph, nullptr, nullptr, nullptr));
    CUuserObject object = nullptr;
    const auto release = [](void* count) { ++*static_cast<std::atomic<int>*>(count); };
    must(raw().UserObjectCreate(&object, &released, release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    must(raw().GraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  };
  const auto await_released = [&](int count) {
    must(stream.sync());
    for (int tries = 0; tries < 2000 && released < count; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    CHECK(released == count);
  };
  repeat(2, body);
  await_released(2);
  Latch latch(native);
  repeat(2, body);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(released == 2);
  latch.open();
  await_released(4);
  CHECK(counts().replayed_steps == 3);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(RawSteps, "a raw kernel of a library that is loaded anew is a new kernel") {
  const CUstream native = stream.native_handle();
  for (int round = 0; round < 3; ++round) {
    repeat(3, [&](unsigned step) { push_raw(native, step); });
    drop(second);
    must(collect());
    second = load("basic.fatbin");
    raw_scalar = must(must(second.kernel("step_scalar")).function());
  }
  CHECK(counts().instantiations == 3);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(RawSteps, "a raw call that no capture allows fails the step, and no later one") {
  const CUstream native = stream.native_handle();
  const Result<void> failed = replay.run(stream, [&] {
    push(1);
    CHECK(raw().StreamSynchronize(native) != CUDA_SUCCESS);
  });
  CHECK(fails_with(failed, Errc::capture_invalidated, "not legal in a capture"));
  repeat(3, [&](unsigned step) { push_raw(native, step); });
  CHECK(is_right());
}

TEST_SUITE_END();

}  // namespace replay_test
