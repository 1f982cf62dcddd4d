// Contexts, streams and memory, as both drivers have them.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "driver/fixture.hpp"
#include "support/child.hpp"
#include "support/latch.hpp"

using namespace raw_test;

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

std::size_t free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  must(raw().MemGetInfo(&free, &total));
  return free;
}

cuuint64_t pool_value(CUmemoryPool pool, CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  must(raw().MemPoolGetAttribute(pool, attribute, &value));
  return value;
}

}  // namespace

TEST_SUITE("driver") {
  TEST_CASE("driver: a primary context keeps its handle and gets a new id in each life") {
    CHECK(test::run_child([] {
            std::array<CUcontext, 2> handles{};
            std::array<unsigned long long, 2> ids{};
            for (int life = 0; life < 2; ++life) {
              unsigned flags = 0;
              int active = 1;
              must(raw().DevicePrimaryCtxGetState(0, &flags, &active));
              CHECK(active == 0);
              const test::RawContext context;
              handles[life] = context.get();
              must(raw().CtxGetId(context.get(), &ids[life]));
            }
            CHECK(handles[0] == handles[1]);
            CHECK(ids[0] != ids[1]);
          }).passed());
  }

  TEST_CASE("driver: each thread has its own stack of contexts") {
    const test::RawContext primary;
    {
      const test::RawContext created(0, test::RawContext::created);
      CHECK(test::current_context() == created.get());
      std::thread([] { CHECK(test::current_context() == nullptr); }).join();
    }
    CHECK(test::current_context() == primary.get());
  }

  TEST_CASE("driver: a captured launch, and reading its node, need no current context") {
    const Gpu gpu;
    must(raw().StreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    std::size_t count = 0;
    std::thread([&] {
      CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
      const CUgraphNode* nodes = nullptr;
      must(gpu.step(5).launch(gpu.stream));
      must(raw().StreamGetCaptureInfo(gpu.stream, &status, nullptr, nullptr, &nodes, nullptr,
                                      &count));
    }).join();
    CHECK(count == 1);
    CUgraph graph = nullptr;
    must(raw().StreamEndCapture(gpu.stream, &graph));
    must(raw().GraphDestroy(graph));
  }

  TEST_CASE("driver: launches and pool memory need no current context, parameter info does") {
    const Gpu gpu;
    std::thread([&] {
      CUkernel kernel = nullptr;
      int registers = 0;
      std::size_t offset = 0;
      std::size_t size = 0;
      CUdeviceptr memory = 0;
      must(raw().LibraryGetKernel(&kernel, gpu.basic, "step_scalar"));
      must(raw().KernelGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel, 0));
      must(raw().MemAllocAsync(&memory, 4, gpu.stream));
      must(raw().MemFreeAsync(memory, gpu.stream));
      must(gpu.step(5).launch(gpu.stream));
      CHECK(raw().KernelGetParamInfo(kernel, 0, &offset, &size) == CUDA_ERROR_INVALID_CONTEXT);
      CHECK(raw().MemGetAddressRange(&memory, &size, gpu.state) == CUDA_ERROR_INVALID_CONTEXT);
    }).join();
    CHECK(gpu.take_state() == 5);
  }

  TEST_CASE("driver: an event orders one stream after another") {
    Gpu gpu;
    const CUstream other = gpu.new_stream();
    must(gpu.step(1).launch(other));
    gpu.order(other, gpu.stream);
    must(gpu.step(2).launch(gpu.stream));
    CHECK(gpu.take_state() == steps({1, 2}));
  }

  TEST_CASE("driver: the legacy stream is ordered with blocking and per-thread streams") {
    Gpu gpu;
    const CUstream blocking = gpu.new_stream(CU_STREAM_DEFAULT);
    must(gpu.step(1).launch(blocking));
    must(gpu.step(2).launch(CU_STREAM_LEGACY));
    must(gpu.step(3).launch(CU_STREAM_PER_THREAD));
    must(raw().StreamSynchronize(CU_STREAM_PER_THREAD));
    CHECK(gpu.take_state() == steps({1, 2, 3}));
  }

  TEST_CASE("driver: a latch holds its stream and no other, and polling ends once it opens") {
    Gpu gpu;
    const CUstream held = gpu.new_stream();
    const CUevent done = gpu.new_event();
    test::Latch latch(held);
    must(gpu.step(7).launch(held));
    must(raw().EventRecord(done, held));
    for (int i = 0; i < 10; ++i) CHECK(raw().EventQuery(done) == CUDA_ERROR_NOT_READY);
    CHECK(gpu.read(gpu.state) == 0);
    latch.open();
    while (raw().EventQuery(done) == CUDA_ERROR_NOT_READY) continue;
    CHECK(gpu.read(gpu.state) == 7);
  }

  TEST_CASE("driver: a wait blocks until another thread opens the latch") {
    const Gpu gpu;
    test::Latch latch(gpu.stream);
    std::atomic<bool> opened = false;
    const std::jthread opener([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      opened = true;
      latch.open();
    });
    must(raw().StreamSynchronize(gpu.stream));
    CHECK(opened.load());
  }

  TEST_CASE("driver: a host function runs on another thread before the stream goes on") {
    const Gpu gpu;
    std::thread::id caller;
    const auto note = [](void* id) {
      *static_cast<std::thread::id*>(id) = std::this_thread::get_id();
    };
    must(raw().LaunchHostFunc(gpu.stream, note, &caller));
    must(raw().StreamSynchronize(gpu.stream));
    CHECK(caller != std::thread::id());
    CHECK(caller != std::this_thread::get_id());
  }

  TEST_CASE("driver: timed events see a kernel's duration, and untimed ones are refused") {
    Gpu gpu;
    const CUevent start = gpu.new_event(CU_EVENT_DEFAULT);
    const CUevent end = gpu.new_event(CU_EVENT_DEFAULT);
    const CUevent untimed = gpu.new_event();
    Call spin(gpu.function("spin"), 5U, CUdeviceptr{0});
    must(raw().EventRecord(start, gpu.stream));
    must(spin.launch(gpu.stream));
    must(raw().EventRecord(end, gpu.stream));
    must(raw().EventRecord(untimed, gpu.stream));
    must(raw().EventSynchronize(untimed));
    float milliseconds = 0;
    must(raw().EventElapsedTime(&milliseconds, start, end));
    CHECK(milliseconds >= 4.9F);
    CHECK(raw().EventElapsedTime(&milliseconds, start, untimed) == CUDA_ERROR_INVALID_HANDLE);
  }

  TEST_CASE("driver: a copy is done with ordinary memory at once, and reads pinned memory late") {
    const Gpu gpu;
    void* pinned = nullptr;
    must(raw().MemHostAlloc(&pinned, 4, 0));
    unsigned ordinary = 0;
    for (unsigned* source : {&ordinary, static_cast<unsigned*>(pinned)}) {
      test::Latch latch(gpu.stream);
      *source = 1;
      must(raw().MemcpyAsync(gpu.state, reinterpret_cast<CUdeviceptr>(source), 4, gpu.stream));
      *source = 2;
      latch.open();
      CHECK(gpu.take_state() == (source == pinned ? 2U : 1U));
    }
    must(raw().MemFreeHost(pinned));
  }

  TEST_CASE("driver: a two-dimensional fill leaves the gaps alone, and none may overrun") {
    Gpu gpu;
    const CUdeviceptr memory = gpu.new_memory(12);
    must(raw().MemsetD2D16Async(memory, 6, 9, 2, 2, gpu.stream));
    using Six = std::array<unsigned short, 6>;
    CHECK(gpu.read<Six>(memory) == Six{9, 9, 0, 9, 9, 0});
    CHECK(raw().MemsetD8Async(memory, 0, 64 * mebibyte, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
  }

  TEST_CASE("driver: an interior pointer gives its allocation, a freed or host pointer none") {
    const Gpu gpu;
    CUdeviceptr memory = 0;
    CUdeviceptr base = 0;
    std::size_t size = 0;
    must(raw().MemAlloc(&memory, 1000));
    must(raw().MemGetAddressRange(&base, &size, memory + 999));
    CHECK(base == memory);
    CHECK(size == 1000);
    must(raw().MemFree(memory));
    CHECK(raw().MemGetAddressRange(&base, &size, memory) == CUDA_ERROR_NOT_FOUND);
    CHECK(raw().MemGetAddressRange(&base, &size, reinterpret_cast<CUdeviceptr>(&size)) ==
          CUDA_ERROR_NOT_FOUND);
  }

  TEST_CASE("driver: a pool counts its use, keeps to its limit and gives memory back") {
    const Gpu gpu;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.maxSize = 64 * mebibyte;
    CUmemoryPool pool = nullptr;
    CUdeviceptr memory = 0;
    CUdeviceptr more = 0;
    must(raw().MemPoolCreate(&pool, &properties));
    must(raw().MemAllocFromPoolAsync(&memory, 40 * mebibyte, pool, gpu.stream));
    CHECK(pool_value(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) == 40 * mebibyte);
    CHECK(pool_value(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 64 * mebibyte);
    CHECK(raw().MemAllocFromPoolAsync(&more, 40 * mebibyte, pool, gpu.stream) ==
          CUDA_ERROR_OUT_OF_MEMORY);
    must(raw().MemFreeAsync(memory, gpu.stream));
    must(raw().StreamSynchronize(gpu.stream));
    CHECK(pool_value(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) == 0);
    CHECK(pool_value(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH) == 40 * mebibyte);
    must(raw().MemPoolDestroy(pool));
  }

  TEST_CASE("driver: local memory is reserved for all resident threads until the limit is reset") {
    Gpu gpu;
    Call frame(gpu.function("frame_16000", gpu.load("frames.fatbin")), gpu.state, 3U);
    const double threads =
        test::device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
        test::device_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    must(frame.launch(gpu.stream));
    CHECK(gpu.take_state() == 3);
    std::size_t limit = 0;
    must(raw().CtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
    CHECK(limit >= 16000);
    const std::size_t reserved = free_memory();
    must(raw().CtxSetLimit(CU_LIMIT_STACK_SIZE, 1024));
    CHECK(static_cast<double>(free_memory() - reserved) ==
          doctest::Approx((16000 - 1024) * threads).epsilon(0.05));
  }

  TEST_CASE("driver: running out of memory leaves the device working") {
    const Gpu gpu;
    CUdeviceptr memory = 0;
    CHECK(raw().MemAlloc(&memory, free_memory() + 1024 * mebibyte) == CUDA_ERROR_OUT_OF_MEMORY);
    must(gpu.step(1).launch(gpu.stream));
    CHECK(gpu.take_state() == 1);
  }

  TEST_CASE("driver: a fault sticks to its context") {
    CHECK(test::run_child([] {
            const Gpu gpu;
            CUdeviceptr memory = 0;
            must(Call(gpu.function("fault")).launch(gpu.stream));
            CHECK(raw().StreamSynchronize(gpu.stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
            CHECK(raw().MemAlloc(&memory, 4) == CUDA_ERROR_ILLEGAL_ADDRESS);
            CHECK(gpu.step(1).launch(gpu.stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
          }).passed());
  }

  TEST_CASE("driver: a forked child finds it uninitialized") {
    const Gpu gpu;
    const pid_t child = fork();
    CUdeviceptr memory = 0;
    if (child == 0) _exit(raw().MemAlloc(&memory, 4));
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(WEXITSTATUS(status) == CUDA_ERROR_NOT_INITIALIZED);
  }
}
