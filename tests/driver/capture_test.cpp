// Stream capture, as both drivers have it.
#include <thread>

#include "driver/fixture.hpp"

using namespace raw_test;

namespace {

constexpr auto global = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr auto per_thread = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
constexpr auto relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;

CUresult end_and_discard(CUstream stream) {
  CUgraph graph = nullptr;
  const CUresult result = raw().StreamEndCapture(stream, &graph);
  CHECK((graph != nullptr) == (result == CUDA_SUCCESS));
  CHECK(capture_status(stream) == CU_STREAM_CAPTURE_STATUS_NONE);
  if (graph != nullptr) destroy(graph);
  return result;
}

unsigned end_and_run(const Gpu& gpu) {
  CUgraph graph = nullptr;
  must(raw().StreamEndCapture(gpu.stream, &graph));
  CHECK(gpu.take_state() == 0);
  const CUgraphExec executable = instantiate(graph);
  must(raw().GraphLaunch(executable, gpu.stream));
  destroy(graph, executable);
  return gpu.take_state();
}

// Whether a capture in `mode` survives an allocation by a thread in `thread_mode`.
bool survives(const Gpu& gpu, CUstreamCaptureMode mode, CUstreamCaptureMode thread_mode,
              bool same_thread) {
  CUdeviceptr memory = 0;
  const auto allocate = [&] {
    const test::RawContext context;
    must(raw().ThreadExchangeStreamCaptureMode(&thread_mode));
    raw().MemAlloc(&memory, 4);
    must(raw().ThreadExchangeStreamCaptureMode(&thread_mode));
  };
  must(raw().StreamBeginCapture(gpu.stream, mode));
  same_thread ? allocate() : std::thread(allocate).join();
  const bool survived = end_and_discard(gpu.stream) == CUDA_SUCCESS;
  if (survived) must(raw().MemFree(memory));
  return survived;
}

}  // namespace

TEST_SUITE("driver") {
  TEST_CASE("driver: the modes of the capture and the thread decide what an unsafe call does") {
    const Gpu gpu;
    for (const CUstreamCaptureMode mode : {global, per_thread, relaxed}) {
      for (const CUstreamCaptureMode thread : {global, per_thread, relaxed}) {
        CAPTURE(mode);
        CAPTURE(thread);
        CHECK(survives(gpu, mode, thread, true) == (mode == relaxed || thread == relaxed));
        CHECK(survives(gpu, mode, thread, false) == (mode != global || thread != global));
      }
    }
  }

  TEST_CASE("driver: queries, pool allocations and instantiation invalidate a global capture") {
    Gpu gpu;
    const CUstream other = gpu.new_stream();
    const CUevent event = gpu.new_event();
    const CUgraph graph = new_graph();
    CUdeviceptr memory = 0;
    CUgraphExec executable = nullptr;
    must(raw().EventRecord(event, other));
    for (const auto& call : std::vector<std::function<CUresult()>>{
             [&] { return raw().EventQuery(event); },
             [&] { return raw().StreamSynchronize(other); },
             [&] { return raw().MemAllocAsync(&memory, 4, other); },
             [&] { return try_instantiate(&executable, graph); }}) {
      must(raw().StreamBeginCapture(gpu.stream, global));
      CHECK(call() == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
      CHECK(capture_status(gpu.stream) == CU_STREAM_CAPTURE_STATUS_INVALIDATED);
      CHECK(gpu.step(1).launch(gpu.stream) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
      CHECK(end_and_discard(gpu.stream) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
    destroy(graph);
  }

  TEST_CASE("driver: waiting for what is captured invalidates even a relaxed capture") {
    Gpu gpu;
    const CUevent event = gpu.new_event();
    for (const auto& call : std::vector<std::function<CUresult()>>{
             [&] { return raw().CtxSynchronize(); }, [&] { return raw().StreamQuery(gpu.stream); },
             [&] { return raw().EventQuery(event); }}) {
      must(raw().StreamBeginCapture(gpu.stream, relaxed));
      must(raw().EventRecord(event, gpu.stream));
      CHECK(call() != CUDA_SUCCESS);
      CHECK(end_and_discard(gpu.stream) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
  }

  TEST_CASE("driver: a captured stream cannot wait for uncaptured work") {
    Gpu gpu;
    const CUstream other = gpu.new_stream();
    const CUevent event = gpu.new_event();
    must(raw().StreamBeginCapture(gpu.stream, relaxed));
    must(gpu.step(1).launch(other));
    must(raw().EventRecord(event, other));
    CHECK(raw().StreamWaitEvent(gpu.stream, event, 0) == CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    CHECK(end_and_discard(gpu.stream) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }

  TEST_CASE("driver: freeing pool memory in a capture is refused and leaves it valid") {
    const Gpu gpu;
    CUdeviceptr memory = 0;
    must(raw().MemAllocAsync(&memory, 4, gpu.stream));
    must(raw().StreamBeginCapture(gpu.stream, relaxed));
    CHECK(raw().MemFreeAsync(memory, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
    CHECK(end_and_discard(gpu.stream) == CUDA_SUCCESS);
    must(raw().MemFreeAsync(memory, gpu.stream));
  }

  TEST_CASE("driver: events fork a capture, which must be joined again") {
    Gpu gpu;
    const CUstream fork = gpu.new_stream();
    must(raw().StreamBeginCapture(gpu.stream, relaxed));
    must(gpu.step(1).launch(gpu.stream));
    gpu.order(gpu.stream, fork);
    CHECK(capture_status(fork) == CU_STREAM_CAPTURE_STATUS_ACTIVE);
    must(gpu.step(2).launch(fork));
    SUBCASE("joined") {
      gpu.order(fork, gpu.stream);
      must(gpu.step(3).launch(gpu.stream));
      CHECK(end_and_run(gpu) == steps({1, 2, 3}));
    }
    SUBCASE("unjoined") {
      CHECK(end_and_discard(gpu.stream) == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    }
    CHECK(capture_status(fork) == CU_STREAM_CAPTURE_STATUS_NONE);
  }

  TEST_CASE("driver: ending a global capture on another thread fails and ends it") {
    const Gpu gpu;
    must(raw().StreamBeginCapture(gpu.stream, global));
    std::thread([&] {
      const test::RawContext context;
      CHECK(end_and_discard(gpu.stream) == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    }).join();
  }

  TEST_CASE("driver: a capture into a graph follows the given nodes and reports its own") {
    const Gpu gpu;
    const CUgraph graph = new_graph();
    const CUgraphNode first = add_node(graph, gpu.step(1).node());
    must(raw().StreamBeginCaptureToGraph(gpu.stream, graph, &first, nullptr, 1, relaxed));
    must(gpu.step(2).launch(gpu.stream));
    CUstreamCaptureStatus status{};
    CUgraph current = nullptr;
    const CUgraphNode* last = nullptr;
    std::size_t count = 0;
    must(
        raw().StreamGetCaptureInfo(gpu.stream, &status, nullptr, &current, &last, nullptr, &count));
    CHECK(current == graph);
    REQUIRE(count == 1);
    CHECK(last[0] != first);
    CHECK(end_and_run(gpu) == steps({1, 2}));
  }

  TEST_CASE("driver: a blocking stream's capture makes the legacy stream unusable") {
    Gpu gpu;
    const CUstream blocking = gpu.new_stream(CU_STREAM_DEFAULT);
    CUstreamCaptureStatus status{};
    must(raw().StreamBeginCapture(blocking, relaxed));
    CHECK(raw().StreamIsCapturing(CU_STREAM_LEGACY, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    CHECK(capture_status(blocking) == CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CHECK(gpu.step(1).launch(CU_STREAM_LEGACY) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    CHECK(end_and_discard(blocking) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }

  TEST_CASE("driver: memory allocated in a capture belongs to the graph") {
    const Gpu gpu;
    CUdeviceptr scratch = 0;
    must(raw().StreamBeginCapture(gpu.stream, global));
    must(raw().MemAllocAsync(&scratch, 4, gpu.stream));
    must(raw().MemsetD32Async(scratch, 8, 1, gpu.stream));
    must(raw().MemcpyAsync(gpu.state, scratch, 4, gpu.stream));
    must(raw().MemFreeAsync(scratch, gpu.stream));
    CHECK(end_and_run(gpu) == 8);
  }
}
