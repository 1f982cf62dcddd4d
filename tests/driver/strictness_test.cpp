// Each misuse that the test driver is there to catch, made on purpose.
#include "driver/fixture.hpp"
#include "support/child.hpp"
#include "support/latch.hpp"

using namespace raw_test;
using test::driver;
using test::violated;

namespace {

CUdeviceptr pool_word(CUstream stream) {
  CUdeviceptr memory = 0;
  must(raw().MemAllocAsync(&memory, 4, stream));
  return memory;
}

}  // namespace

TEST_SUITE("driver") {
  TEST_CASE("test driver: a stale handle and a double free are violations") {
    SIMULATED_ONLY();
    const Gpu gpu;
    CUevent event = nullptr;
    must(raw().EventCreate(&event, 0));
    must(raw().EventDestroy(event));
    CHECK(raw().EventRecord(event, gpu.stream) == CUDA_ERROR_INVALID_HANDLE);
    CHECK(violated("cuEventRecord: a stale or unknown event"));

    const CUdeviceptr memory = pool_word(gpu.stream);
    must(raw().MemFreeAsync(memory, gpu.stream));
    CHECK(raw().MemFreeAsync(memory, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
    CHECK(violated("a double free"));
    CHECK(raw().DevicePrimaryCtxRelease(1) == CUDA_ERROR_INVALID_CONTEXT);
    CHECK(violated("more releases than retains"));
  }

  TEST_CASE("test driver: a free must be ordered after each use, whichever is waited for first") {
    SIMULATED_ONLY();
    Gpu gpu;
    const CUstream user = gpu.new_stream();
    const CUdeviceptr memory = pool_word(gpu.stream);
    gpu.order(gpu.stream, user);
    must(Call(gpu.function("step_indirect"),
              kernels::Indirect{reinterpret_cast<unsigned*>(memory), 1})
             .launch(user));
    SUBCASE("the free first") {
      must(raw().MemFreeAsync(memory, gpu.stream));
      must(raw().StreamSynchronize(gpu.stream));
      must(raw().StreamSynchronize(user));
      CHECK(violated("step_indirect touches freed memory"));
    }
    SUBCASE("the use first") {
      must(raw().MemFreeAsync(memory, gpu.stream));
      must(raw().StreamSynchronize(user));
      CHECK(violated("free is not ordered after it"));
    }
    SUBCASE("ordered through a third stream") {
      const CUstream third = gpu.new_stream();
      gpu.order(user, third);
      gpu.order(third, gpu.stream);
      must(raw().MemFreeAsync(memory, gpu.stream));
      must(raw().StreamSynchronize(user));
      CHECK(driver().take_violations().empty());
    }
  }

  TEST_CASE("test driver: a use must be ordered after the allocation") {
    SIMULATED_ONLY();
    Gpu gpu;
    const CUstream allocator = gpu.new_stream();
    const CUdeviceptr memory = pool_word(allocator);
    gpu.read(memory);
    CHECK(violated("a copy touches memory that is not yet allocated"));
    must(raw().MemFreeAsync(memory, allocator));
  }

  TEST_CASE("test driver: a kernel reaches neither host memory nor another device's unasked") {
    SIMULATED_ONLY();
    const Gpu second(1);
    const CUdeviceptr pooled = pool_word(second.stream);
    must(raw().CtxSynchronize());
    const Gpu first(0);
    const auto touch = [&](CUdeviceptr address) {
      must(Call(first.function("step_scalar"), address, 1U).launch(first.stream));
      must(raw().StreamSynchronize(first.stream));
    };
    unsigned ordinary = 0;
    touch(reinterpret_cast<CUdeviceptr>(&ordinary));
    CHECK(violated("memory that CUDA does not know"));

    touch(second.state);
    CHECK(violated("cannot reach"));
    must(raw().CtxEnablePeerAccess(second.context.get(), 0));
    touch(second.state);
    CHECK(first.read(second.state) == 1);

    touch(pooled);
    CHECK(violated("cannot reach"));
    CUmemoryPool pool = nullptr;
    CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(raw().DeviceGetMemPool(&pool, 1));
    must(raw().MemPoolSetAccess(pool, &access, 1));
    touch(pooled);
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    must(raw().MemPoolSetAccess(pool, &access, 1));
    must(raw().MemFreeAsync(pooled, second.stream));
  }

  TEST_CASE("test driver: unloading a library under its queued kernel is a violation") {
    SIMULATED_ONLY();
    const Gpu gpu;
    const CUlibrary library = load_library(test::kernel_bytes("basic.fatbin").data());
    must(Call(function_of(library, "no_parameters")).launch(gpu.stream));
    must(raw().LibraryUnload(library));
    CHECK(violated("no_parameters runs after its library was unloaded"));
  }

  TEST_CASE("test driver: a kernel without a twin cannot be launched") {
    SIMULATED_ONLY();
    const Gpu gpu;
    const CUlibrary library =
        load_library(".version 8.0\n.target sm_80\n.visible .entry unheard_of() { ret; }");
    CHECK(Call(function_of(library, "unheard_of")).launch(gpu.stream) == CUDA_ERROR_NOT_SUPPORTED);
    CHECK(violated("unheard_of has no twin"));
    must(raw().LibraryUnload(library));
  }

  TEST_CASE("test driver: a host function must not call the driver") {
    SIMULATED_ONLY();
    const Gpu gpu;
    CUresult result = CUDA_SUCCESS;
    const auto call = [](void* out) { *static_cast<CUresult*>(out) = raw().CtxSynchronize(); };
    must(raw().LaunchHostFunc(gpu.stream, call, &result));
    must(raw().StreamSynchronize(gpu.stream));
    CHECK(result == CUDA_ERROR_NOT_PERMITTED);
    CHECK(violated("a call from a host function"));
  }

  TEST_CASE("test driver: a wait or a full queue behind a latch that stays shut is a deadlock") {
    SIMULATED_ONLY();
    const Gpu gpu;
    const test::Latch latch(gpu.stream);
    driver().set_deadlock_timeout(std::chrono::milliseconds(5));
    CHECK(raw().CtxSynchronize() == CUDA_ERROR_TIMEOUT);
    CHECK(violated("cuCtxSynchronize: a deadlock"));
    int queued = 0;
    while (queued < 5000 && gpu.step(1).launch(gpu.stream) == CUDA_SUCCESS) ++queued;
    CHECK(queued == 1023);
    CHECK(violated("a deadlock"));
    driver().set_deadlock_timeout(std::chrono::seconds(20));
  }

  TEST_CASE("test driver: a context must outlive its streams, and a stream its capture") {
    SIMULATED_ONLY();
    CUstream stream = nullptr;
    {
      const test::RawContext context(0, test::RawContext::created);
      must(raw().StreamCreateWithPriority(&stream, 0, 0));
      must(raw().StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
      must(raw().StreamDestroy(stream));
      CHECK(violated("before its capture was ended"));
      must(raw().StreamCreateWithPriority(&stream, 0, 0));
    }
    CHECK(violated("a context was destroyed with 1 of its"));
  }

  TEST_CASE("test driver: a node update needs a context and the graph of the node") {
    SIMULATED_ONLY();
    const Gpu gpu;
    const CUgraph graph = new_graph();
    const CUgraphNode node = add_node(graph, gpu.step(1).node());
    const CUgraphExec executable = instantiate(graph);
    must(raw().CtxSetCurrent(nullptr));
    CHECK(gpu.step(2).update(executable, node) == CUDA_ERROR_INVALID_CONTEXT);
    CHECK(violated("no current context"));
    must(raw().CtxSetCurrent(gpu.context.get()));
    destroy(graph);
    CHECK(gpu.step(2).update(executable, node) == CUDA_ERROR_INVALID_VALUE);
    CHECK(violated("a stale or unknown graph node"));
    must(raw().GraphExecDestroy(executable));
  }

  TEST_CASE("test driver: a graph whose body a failed capture destroyed cannot be destroyed") {
    SIMULATED_ONLY();
    const Gpu gpu;
    const CUgraph graph = new_graph();
    CUgraphNodeParams node{};
    node.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    node.conditional = {0, CU_GRAPH_COND_TYPE_IF, 1, nullptr, gpu.context.get()};
    must(raw().GraphConditionalHandleCreate(&node.conditional.handle, graph, gpu.context.get(), 0,
                                            0));
    add_node(graph, node);
    must(raw().StreamBeginCaptureToGraph(gpu.stream, node.conditional.phGraph_out[0], nullptr,
                                         nullptr, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
    raw().StreamQuery(gpu.stream);
    CUgraph ended = nullptr;
    CHECK(raw().StreamEndCapture(gpu.stream, &ended) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(raw().GraphDestroy(graph) == CUDA_ERROR_INVALID_VALUE);
    CHECK(violated("a failed capture destroyed a body"));
  }

  TEST_CASE("test driver: the patches that a GPU gets silently wrong are violations") {
    SIMULATED_ONLY();
    Gpu gpu;
    const CUgraph graph = new_graph();
    const CUgraphNode node = add_node(graph, gpu.step(1).node());
    Call patch(gpu.function("patch_node", gpu.load("graphs.fatbin")), make_device_updatable(node),
               std::size_t{8}, 2U, gpu.new_memory(4));
    const CUgraphExec executable = instantiate(graph);
    const auto patch_now = [&] {
      must(patch.launch(gpu.stream));
      must(raw().StreamSynchronize(gpu.stream));
    };
    patch_now();
    CHECK(violated("before the first upload"));

    must(raw().GraphUpload(executable, gpu.stream));
    must(gpu.step(3).update(executable, node));
    patch_now();
    CHECK(violated("after a host update of it, with no upload between"));

    must(raw().GraphUpload(executable, gpu.stream));
    must(raw().GraphLaunch(executable, gpu.new_stream()));
    patch_now();
    CHECK(violated("without being ordered after an earlier launch"));
    destroy(graph, executable);
  }

  TEST_CASE("test driver: a violation that nobody takes fails the process") {
    SIMULATED_ONLY();
    const test::Child child = test::run_child([] { raw().DevicePrimaryCtxRelease(0); });
    CHECK(child.exit_code == 70);
    CHECK(test::contains(child.output, {"violation", "more releases than retains"}));
  }
}
