// Graphs and their executables, as both drivers have them.
#include <atomic>
#include <thread>

#include "driver/fixture.hpp"
#include "support/latch.hpp"

using namespace raw_test;

namespace {

unsigned run(const Gpu& gpu, CUgraphExec executable) {
  must(raw().GraphLaunch(executable, gpu.stream));
  return gpu.take_state();
}

CUgraph chain(const Gpu& gpu, std::initializer_list<unsigned> values,
              std::vector<CUgraphNode>* nodes = nullptr) {
  const CUgraph graph = new_graph();
  std::vector<CUgraphNode> last;
  for (const unsigned value : values) {
    last = {add_node(graph, gpu.step(value).node(), last)};
    if (nodes != nullptr) nodes->push_back(last[0]);
  }
  return graph;
}

CUgraphNodeParams of_type(CUgraphNodeType type) {
  CUgraphNodeParams parameters{};
  parameters.type = type;
  return parameters;
}

CUgraphNodeParams conditional(const Gpu& gpu, CUgraph graph, int type, unsigned bodies,
                              unsigned value) {
  CUgraphNodeParams node = of_type(CU_GRAPH_NODE_TYPE_CONDITIONAL);
  must(raw().GraphConditionalHandleCreate(&node.conditional.handle, graph, gpu.context.get(), value,
                                          CU_GRAPH_COND_ASSIGN_DEFAULT));
  node.conditional.type = static_cast<CUgraphConditionalNodeType>(type);
  node.conditional.size = bodies;
  node.conditional.ctx = gpu.context.get();
  return node;
}

}  // namespace

TEST_SUITE("driver") {
  TEST_CASE("driver: an update changes later launches of that executable and nothing else") {
    const Gpu gpu;
    std::vector<CUgraphNode> nodes;
    const CUgraph graph = chain(gpu, {1, 2}, &nodes);
    const CUgraphExec executable = instantiate(graph);
    run(gpu, executable);
    test::Latch latch(gpu.stream);
    must(raw().GraphLaunch(executable, gpu.stream));
    must(gpu.step(3).update(executable, nodes[0]));
    must(raw().GraphNodeSetEnabled(executable, nodes[1], 0));
    latch.open();
    CHECK(run(gpu, executable) == steps({1, 2, 3}));

    const CUgraphExec second = instantiate(graph);
    destroy(graph, executable);
    CHECK(run(gpu, second) == steps({1, 2}));
    must(raw().GraphExecDestroy(second));
  }

  TEST_CASE("driver: launches of one executable on two streams run in turn") {
    Gpu gpu;
    std::vector<CUgraphNode> nodes;
    const CUgraph graph = chain(gpu, {1}, &nodes);
    const CUgraphExec executable = instantiate(graph);
    must(raw().GraphLaunch(executable, gpu.new_stream()));
    must(gpu.step(2).update(executable, nodes[0]));
    CHECK(run(gpu, executable) == steps({1, 2}));
    destroy(graph, executable);
  }

  TEST_CASE("driver: a whole-graph update takes the same topology only") {
    const Gpu gpu;
    std::vector<CUgraphNode> nodes;
    const CUgraph graph = chain(gpu, {1, 2}, &nodes);
    const CUgraphExec executable = instantiate(graph);
    const CUgraph alike = chain(gpu, {3, 4});
    CUgraphExecUpdateResultInfo info{};
    must(raw().GraphExecUpdate(executable, alike, &info));
    must(gpu.step(5).update(executable, nodes[1]));
    CHECK(run(gpu, executable) == steps({3, 5}));

    std::vector<CUgraphNode> first;
    const CUgraph other = chain(gpu, {6}, &first);
    CHECK(raw().GraphExecUpdate(executable, other, &info) == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    CHECK(info.result == CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
    const CUgraphNode empty = add_node(other, of_type(CU_GRAPH_NODE_TYPE_EMPTY), first);
    CHECK(raw().GraphExecUpdate(executable, other, &info) == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    CHECK(info.result == CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED);
    CHECK(info.errorNode == empty);
    CHECK(gpu.step(7).update(executable, first[0]) == CUDA_ERROR_INVALID_VALUE);
    CHECK(run(gpu, executable) == steps({3, 5}));
    destroy(other);
    destroy(alike);
    destroy(graph, executable);
  }

  TEST_CASE("driver: edges and nodes can be removed, and a cycle fails at instantiation") {
    const Gpu gpu;
    std::vector<CUgraphNode> nodes;
    const CUgraph graph = chain(gpu, {1, 2, 3}, &nodes);
    must(raw().GraphDestroyNode(nodes[1]));
    must(raw().GraphAddDependencies(graph, &nodes[2], nodes.data(), nullptr, 1));
    CHECK(raw().GraphAddDependencies(graph, &nodes[2], nodes.data(), nullptr, 1) ==
          CUDA_ERROR_INVALID_VALUE);
    CUgraphExec executable = nullptr;
    must(raw().GraphAddDependencies(graph, nodes.data(), &nodes[2], nullptr, 1));
    CHECK(try_instantiate(&executable, graph) == CUDA_ERROR_INVALID_VALUE);
    must(raw().GraphRemoveDependencies(graph, nodes.data(), &nodes[2], nullptr, 1));

    std::array<CUgraphNode, 2> from{};
    std::array<CUgraphNode, 2> to{};
    std::size_t count = 2;
    must(raw().GraphGetEdges(graph, from.data(), to.data(), nullptr, &count));
    CHECK(count == 1);
    CHECK((from[0] == nodes[2] && to[0] == nodes[0] && from[1] == nullptr));
    executable = instantiate(graph);
    CHECK(run(gpu, executable) == steps({3, 1}));
    destroy(graph, executable);
  }

  TEST_CASE("driver: clones and child nodes are copies") {
    const Gpu gpu;
    std::vector<CUgraphNode> nodes;
    const CUgraph inner = chain(gpu, {1, 2}, &nodes);
    CUgraph outer = nullptr;
    CUgraphNode last = nullptr;
    must(raw().GraphClone(&outer, inner));
    must(raw().GraphNodeFindInClone(&last, nodes[1], outer));
    Call three = gpu.step(3);
    const CUDA_KERNEL_NODE_PARAMS parameters = three.parameters();
    must(raw().GraphKernelNodeSetParams(nodes[0], &parameters));
    CUgraphNodeParams child = of_type(CU_GRAPH_NODE_TYPE_GRAPH);
    child.graph.graph = inner;
    const CUgraphNode child_node = add_node(outer, child, {last});
    destroy(inner);
    const CUgraphExec executable = instantiate(outer);
    CHECK(run(gpu, executable) == steps({1, 2, 3, 2}));

    child.graph.graph = chain(gpu, {4, 5});
    must(raw().GraphExecNodeSetParams(executable, child_node, &child));
    destroy(child.graph.graph);
    CHECK(run(gpu, executable) == steps({1, 2, 4, 5}));
    destroy(outer, executable);
  }

  TEST_CASE("driver: fill, copy, host and event nodes run in order") {
    Gpu gpu;
    static unsigned seen = 0;
    void* pinned = nullptr;
    must(raw().MemHostAlloc(&pinned, 4, 0));
    CUgraphNodeParams fill = of_type(CU_GRAPH_NODE_TYPE_MEMSET);
    fill.memset = {gpu.state, 0, 6, 4, 1, 1, gpu.context.get()};
    CUgraphNodeParams copy = of_type(CU_GRAPH_NODE_TYPE_MEMCPY);
    copy.memcpy.copyCtx = gpu.context.get();
    CUDA_MEMCPY3D& what = copy.memcpy.copyParams;
    what.srcMemoryType = what.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    what.srcDevice = gpu.state;
    what.dstDevice = reinterpret_cast<CUdeviceptr>(pinned);
    what.WidthInBytes = 4;
    what.Height = what.Depth = 1;
    CUgraphNodeParams host = of_type(CU_GRAPH_NODE_TYPE_HOST);
    host.host = {[](void* value) { seen = *static_cast<unsigned*>(value); }, pinned};
    CUgraphNodeParams record = of_type(CU_GRAPH_NODE_TYPE_EVENT_RECORD);
    record.eventRecord.event = gpu.new_event();

    const CUgraph graph = new_graph();
    std::vector<CUgraphNode> last;
    for (CUgraphNodeParams* node : {&fill, &copy, &host, &record}) {
      last = {add_node(graph, *node, last)};
    }
    const CUgraphExec executable = instantiate(graph);
    must(raw().GraphLaunch(executable, gpu.stream));
    must(raw().EventSynchronize(record.eventRecord.event));
    CHECK(seen == 6);
    destroy(graph, executable);
    must(raw().MemFreeHost(pinned));
  }

  TEST_CASE("driver: a while node loops, and its graph has one executable and no clone") {
    Gpu gpu;
    const CUdeviceptr remaining = gpu.new_memory(4);
    const CUgraph graph = new_graph();
    CUgraphNodeParams loop = conditional(gpu, graph, CU_GRAPH_COND_TYPE_WHILE, 1, 1);
    add_node(graph, loop);
    const CUgraph body = loop.conditional.phGraph_out[0];
    Call count_down(gpu.function("count_down", gpu.load("graphs.fatbin")), loop.conditional.handle,
                    remaining);
    const CUgraphNode step = add_node(body, gpu.step(1).node());
    add_node(body, count_down.node(), {step});
    const CUgraphExec executable = instantiate(graph);
    for (const unsigned value : {2, 3}) {
      must(gpu.step(value).update(executable, step));
      must(raw().MemsetD32Async(remaining, 3, 1, gpu.stream));
      CHECK(run(gpu, executable) == steps({value, value, value}));
    }
    CUgraphExec second = nullptr;
    CUgraph clone = nullptr;
    CHECK(try_instantiate(&second, graph) == CUDA_ERROR_NOT_SUPPORTED);
    CHECK(raw().GraphClone(&clone, graph) == CUDA_ERROR_NOT_SUPPORTED);
    destroy(graph, executable);
  }

#if CUDA_VERSION >= 12080
  TEST_CASE("driver: if, if-else and switch nodes pick their body by the value") {
    int version = 0;
    must(raw().DriverGetVersion(&version));
    SKIP_UNLESS(version >= 12080, "needs CUDA 12.8");
    const Gpu gpu;
    const auto taken = [&](int type, unsigned bodies, unsigned value) {
      const CUgraph graph = new_graph();
      CUgraphNodeParams node = conditional(gpu, graph, type, bodies, value);
      add_node(graph, node);
      for (unsigned i = 0; i < bodies; ++i) {
        add_node(node.conditional.phGraph_out[i], gpu.step(10 + i).node());
      }
      const CUgraphExec executable = instantiate(graph);
      const unsigned state = run(gpu, executable);
      destroy(graph, executable);
      return state;
    };
    CHECK(taken(CU_GRAPH_COND_TYPE_IF, 1, 0) == 0);
    CHECK(taken(CU_GRAPH_COND_TYPE_IF, 2, 5) == 10);
    CHECK(taken(CU_GRAPH_COND_TYPE_IF, 2, 0) == 11);
    CHECK(taken(CU_GRAPH_COND_TYPE_SWITCH, 3, 2) == 12);
    CHECK(taken(CU_GRAPH_COND_TYPE_SWITCH, 3, 3) == 0);
  }
#endif

  TEST_CASE("driver: a graph's allocation must be freed before its next launch") {
    const Gpu gpu;
    const CUgraph graph = new_graph();
    CUgraphNodeParams node = of_type(CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    node.alloc.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    node.alloc.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    node.alloc.bytesize = 4;
    add_node(graph, node);
    const CUgraphExec executable = instantiate(graph);
    for (const unsigned value : {1, 2}) {
      must(raw().GraphLaunch(executable, gpu.stream));
      must(raw().MemsetD32Async(node.alloc.dptr, value, 1, gpu.stream));
      CHECK(gpu.read(node.alloc.dptr) == value);
      CHECK(raw().GraphLaunch(executable, gpu.stream) == CUDA_ERROR_INVALID_VALUE);
      must(raw().MemFreeAsync(node.alloc.dptr, gpu.stream));
    }
    destroy(graph, executable);
  }

  TEST_CASE("driver: a user object lives until the last launch of the last executable ends") {
    const Gpu gpu;
    static std::atomic<bool> destroyed = false;
    const CUgraph graph = chain(gpu, {1});
    CUuserObject object = nullptr;
    must(raw().UserObjectCreate(
        &object, &destroyed, [](void*) { destroyed = true; }, 1,
        CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    must(raw().GraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    const CUgraphExec executable = instantiate(graph);
    test::Latch latch(gpu.stream);
    must(raw().GraphLaunch(executable, gpu.stream));
    destroy(graph, executable);
    if (test::simulated()) test::driver().finish_work();
    CHECK(!destroyed.load());
    latch.open();
    CHECK(gpu.take_state() == 1);
    for (int i = 0; i < 10'000 && !destroyed; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    CHECK(destroyed.load());
  }

  TEST_CASE("driver: a kernel patches an uploaded node until the host updates that node") {
    Gpu gpu;
    std::vector<CUgraphNode> nodes;
    const CUgraph graph = chain(gpu, {1, 2}, &nodes);
    const CUgraphDeviceNode target = make_device_updatable(nodes[1]);
    const CUdeviceptr error = gpu.new_memory(4);
    Call patch(gpu.function("patch_node", gpu.load("graphs.fatbin")), target, std::size_t{8}, 3U,
               error);
    const CUgraphExec executable = instantiate(graph);
    must(raw().GraphUpload(executable, gpu.stream));
    must(patch.launch(gpu.stream));
    CHECK(gpu.read(error) == 0);
    CHECK(run(gpu, executable) == steps({1, 3}));
    must(gpu.step(4).update(executable, nodes[0]));
    CHECK(run(gpu, executable) == steps({4, 3}));
    must(gpu.step(5).update(executable, nodes[1]));
    CHECK(run(gpu, executable) == steps({4, 5}));

    CUgraphExec second = nullptr;
    CUgraphExecUpdateResultInfo info{};
    CHECK(try_instantiate(&second, graph) != CUDA_SUCCESS);
    CHECK(raw().GraphExecUpdate(executable, graph, &info) != CUDA_SUCCESS);
    CHECK(raw().GraphDestroyNode(nodes[1]) != CUDA_SUCCESS);
    destroy(graph, executable);
  }
}
