// A LaunchConfig means the same on every path, whatever the driver adds to a node.
#include "graph/rig.hpp"

using namespace graph_test;

namespace {

struct WithClusters : Rig {
  kernels::Dims dims_of(ExecutableGraph& executable) const {
    must(executable.launch(stream));
    return must(out.to_vector(stream))[0];
  }
  kernels::Dims dims_of(const Graph& source) const {
    auto executable = must(source.instantiate());
    return dims_of(executable);
  }
  Library load(std::string_view file) const {
    return must(Library::load_file(device, test::kernel_path(file)));
  }

  Buffer<kernels::Dims> out = must(Buffer<kernels::Dims>::allocate(stream, 1));
  LibraryKernel plain = must(library.kernel("report_dims"));
};

/// Counts its blocks. Its `__block_size__` is 32 threads in clusters of 2.
constexpr std::string_view block_size_ptx = R"(.version 9.0
.target sm_90
.address_size 64
.visible .entry count_blocks(.param .u64 counter)
.reqntid 32, 1, 1
.blocksareclusters
.reqnctapercluster 2, 1, 1
{
  .reg .pred %others;
  .reg .b32 %thread;
  .reg .b64 %address;
  mov.u32 %thread, %tid.x;
  setp.ne.u32 %others, %thread, 0;
  @%others ret;
  ld.param.u64 %address, [counter];
  red.add.u32 [%address], 1;
  ret;
})";

}  // namespace

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(WithClusters, "a kernel's own cluster size does not enter its node's config") {
    SKIP_UNLESS(has_clusters(), "needs clusters");
    const Library code = load("clusters.fatbin");
    const LibraryKernel fixed = must(code.kernel("fixed_cluster"));
    const LaunchConfig config{.grid = 4};
    const CUfunction function = must(fixed.function(device));
    auto capture = must(GraphCapture::begin(stream));
    SUBCASE("launched by safecu") { must(fixed.launch(stream, config, out)); }
    SUBCASE("launched by other code") {
      CUdeviceptr address = out.native_handle();
      void* argument = &address;
      must(raw().LaunchKernel(function, 4, 1, 1, 1, 1, 1, 0, stream.native_handle(), &argument,
                              nullptr));
    }
    const GraphNode node = must(capture.last_node());
    graph = must(capture.end());
    graph.native_handle();
    CHECK(must(graph.kernel_node(node)).config == config);

    auto executable = must(graph.instantiate());
    must(executable.set_grid(node, 6));
    CHECK(dims_of(executable).grid[0] == 6);
    must(fixed.set_graph_node_params(executable, node, config, out));
    CHECK(dims_of(executable).grid[0] == 4);
    must(fixed.set_graph_node_params(executable, node, {.grid = 4, .cluster = 2}, out));
    CHECK(dims_of(executable).grid[0] == 8);

    must(plain.set_graph_node_params(graph, node, {.grid = 3}, out));
    CHECK(dims_of(graph).cluster[0] == 1);
  }

  TEST_CASE_FIXTURE(WithClusters, "an executable never runs a kernel in the last one's clusters") {
    SKIP_UNLESS(has_clusters(), "needs clusters");
    const Library code = load("clusters.fatbin");
    const LibraryKernel fixed = must(code.kernel("fixed_cluster"));
    const GraphNode node = must(plain.add_to_graph(graph, {}, {.grid = 4}, out));
    Graph clustered = must(Graph::create(device));
    must(fixed.add_to_graph(clustered, {}, {.grid = 4}, out));
    auto executable = must(graph.instantiate());
    SUBCASE("set for the node") {
      must(fixed.set_graph_node_params(executable, node, {.grid = 4}, out));
    }
    SUBCASE("from a graph") { must(executable.update(clustered)); }
    CHECK(dims_of(executable).cluster[0] == 2);
    CHECK(fails_with(plain.set_graph_node_params(executable, node, {.grid = 4}, out),
                     Errc::update_refused, "cluster"));
    CHECK(fails_with(executable.update(graph), Errc::update_refused, "cluster"));
    CHECK(succeeds(executable.update(clustered)));
  }

  TEST_CASE_FIXTURE(Rig, "the grid of a __block_size__ kernel counts as any other's") {
    GPU_ONLY();
    SKIP_UNLESS(has_clusters(), "needs clusters");
    SKIP_UNLESS(must(driver_version()) >= 13000, "needs CUDA 13");
    const auto code = must(Library::load_data(device, std::as_bytes(std::span(block_size_ptx))));
    const LibraryKernel kernel = must(code.kernel("count_blocks"));
    for (const LaunchConfig& config : {LaunchConfig{.grid = 8, .block = 32},
                                       LaunchConfig{.grid = 4, .block = 32, .cluster = 2}}) {
      must(kernel.launch(stream, config, state));
      CHECK(take() == 8);
      auto capture = must(GraphCapture::begin(stream));
      must(kernel.launch(stream, config, state));
      const GraphNode node = must(capture.last_node());
      graph = must(capture.end());
      graph.native_handle();
      CHECK(must(graph.kernel_node(node)).config == config);
      for (const bool batch : {false, true}) {
        auto executable = must(graph.instantiate({.batch_updates = batch}));
        CHECK(run(executable) == 8);
        must(executable.set_grid(node, config.grid.x * 3));
        CHECK(run(executable) == 24);
      }
      graph = must(Graph::create(device));
      must(kernel.add_to_graph(graph, {}, config, state));
      CHECK(run(graph) == 8);
    }
  }

  TEST_CASE_FIXTURE(Rig, "a captured stream's priority does not enter its nodes' configs") {
    const Stream urgent = must(Stream::create(device, {.priority = -1}));
    const CUfunction function = must(step.function(device));
    auto capture = must(GraphCapture::begin(urgent));
    must(step.launch(urgent, one, state, 1U));
    CUdeviceptr address = state.native_handle();
    unsigned value = 2;
    std::array<void*, 2> arguments{&address, &value};
    must(raw().LaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, urgent.native_handle(), arguments.data(),
                            nullptr));
    graph = must(capture.end());
    graph.native_handle();
    auto executable = must(graph.instantiate());
    for (const GraphNode node : must(graph.nodes())) {
      CHECK(must(graph.kernel_node(node)).config == one);
      must(step.set_graph_node_params(executable, node, one, state, 3U));
      CHECK(fails_with(step.set_graph_node_params(executable, node, {.priority = -1}, state, 4U),
                       Errc::update_refused, "no priority"));
      must(step.set_graph_node_params(graph, node, {.priority = 0}, state, 5U));
      CHECK(must(graph.kernel_node(node)).config.priority == 0);
    }
    CHECK(run(executable) == steps({3, 3}));
    CHECK(fails_with(executable.update(graph), Errc::update_refused, "priority"));
  }

  TEST_CASE_FIXTURE(Rig, "a node's edges follow its programmatic flag, or the change is refused") {
    SKIP_UNLESS(has_clusters(), "needs programmatic dependent launch");
    const auto code = must(Library::load_file(device, test::kernel_path("chains.fatbin")));
    const LibraryKernel waiting = must(code.kernel("step_overlapped"));
    const LaunchConfig early{.programmatic_stream_serialization = true};
    const GraphNode root = must(waiting.add_to_graph(graph, {}, early, state, 1U));
    const GraphNode node = must(waiting.add_to_graph(graph, {root}, early, state, 2U));
    auto executable = must(graph.instantiate());
    CHECK(fails_with(step.set_graph_node_params(executable, node, one, state, 3U),
                     Errc::update_refused, "programmatic_stream_serialization"));
    must(step.set_graph_node_params(executable, root, one, state, 4U));  // It has no edge.
    CHECK(run(executable) == steps({4, 2}));

    must(step.set_graph_node_params(graph, node, one, state, 3U));
    CHECK(must(graph.edges()) == std::vector{GraphEdge{root, node, EdgeKind::full}});
    CHECK(must(graph.kernel_node(node)).config == one);
    CHECK(run(graph) == steps({1, 3}));
    must(waiting.set_graph_node_params(graph, node, early, state, 5U));
    CHECK(must(graph.edges()) == std::vector{GraphEdge{root, node, EdgeKind::programmatic}});
    CHECK(run(graph) == steps({1, 5}));
  }

  TEST_CASE_FIXTURE(Rig, "after an update from its edited graph, a refusal says so") {
    const GraphNode node = add_step(graph, {}, 1);
    auto executable = must(graph.instantiate());
    must(graph.remove_node(must(graph.add_empty({}))));
    must(executable.update(graph));
    CHECK(fails_with(executable.set_arg(node, 1, 2U), Errc::update_refused, "edited"));
  }
}
