// The whole LaunchConfig in kernel nodes, and graphs on a second device.
#include <algorithm>
#include <array>

#include "graph/rig.hpp"

namespace graph_test {
namespace {

/// Runs the kernel as a node, captured and directly. Each must leave `expected` in `out`.
void check_three_ways(Rig& rig, const LibraryKernel& kernel, const LaunchConfig& config,
                      const BufferSlice<unsigned>& out, const Words& expected) {
  const auto check = [&](Graph* graph) {
    must(out.fill(rig.stream, 0));
    if (graph == nullptr) {
      must(kernel.launch(rig.stream, config, out));
    } else {
      rig.run(*graph);
      CHECK(must(graph->kernel_node(must(graph->nodes()).at(0))).config == config);
    }
    CHECK(must(out.to_vector(rig.stream)) == expected);
  };
  // The node comes first, so that no direct launch has prepared the kernel for it.
  auto built = must(Graph::create(rig.device));
  must(kernel.add_to_graph(built, {}, config, out));
  check(&built);
  auto capture = must(GraphCapture::begin(rig.stream));
  must(kernel.launch(rig.stream, config, out));
  auto captured = must(capture.end());
  check(&captured);
  check(nullptr);
}

struct DimsRig : Rig {
  /// The grid, block, cluster and shared bytes that the kernel saw.
  template <class Runnable>
  Words dims_of(Runnable& runnable) {
    run(runnable);
    return must(dims.to_vector(stream));
  }

  LibraryKernel report = must(library.kernel("report_dims"));
  Buffer<unsigned> dims = must(Buffer<unsigned>::allocate(stream, 10));
};

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(DimsRig, "a cluster launch is the same direct, captured and as a node") {
  SKIP_UNLESS(has_clusters(), "needs clusters");
  check_three_ways(*this, report, {.grid = {2, 3}, .block = 8, .cluster = {2, 2}}, dims,
                   {4, 6, 1, 8, 1, 1, 2, 2, 1, 0});
  CHECK(fails_with(report.add_to_graph(graph, {}, {.grid = 1 << 30, .cluster = 4}, dims),
                   Errc::out_of_range));
}

TEST_CASE_FIXTURE(Rig, "a cooperative launch is the same direct, captured and as a node") {
  const auto code = must(Library::load_file(device, test::kernel_path("cooperative.fatbin")));
  const auto barrier = must(code.kernel("grid_barrier"));
  const auto counts = must(Buffer<unsigned>::allocate(stream, 2));
  const LaunchConfig config{.grid = 4, .block = 32, .cooperative = true};
  check_three_ways(*this, barrier, config, counts, {4, 16});

  const auto node = must(barrier.add_to_graph(graph, {}, config, counts));
  for (const bool batch : {false, true}) {
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    CHECK(fails_with(executable.set_grid(node, 1'000'000), Errc::out_of_range));
    CHECK(fails_with(barrier.set_graph_node_params(executable, node, {.grid = 4}, counts),
                     Errc::update_refused, "cooperative"));
    must(executable.set_grid(node, 3));
    must(counts.fill(stream, 0));
    run(executable);
    CHECK(must(counts.to_vector(stream)) == Words{3, 9});
  }
}

TEST_CASE_FIXTURE(Rig, "a node with much shared memory raises the kernel's limit") {
  const auto kernel = must(library.kernel("dynamic_shared"));
  const auto out = word(0);
  check_three_ways(*this, kernel, {.shared_bytes = 60'000}, out, {60'000});
  const auto node = must(kernel.add_to_graph(graph, {}, {.shared_bytes = 16}, state));
  check_update(
      [&](UpdatableGraph& in) {
        return kernel.set_graph_node_params(in, node, {.shared_bytes = 90'000}, state);
      },
      16, 90'000);
}

TEST_CASE_FIXTURE(DimsRig, "a new cluster size takes effect or is refused, never ignored") {
  SKIP_UNLESS(has_clusters(), "needs clusters");
  const auto node = must(report.add_to_graph(graph, {}, {.grid = 2, .cluster = 2}, dims));
  auto executable = must(graph.instantiate());
  const Words pairs{4, 1, 1, 1, 1, 1, 2, 1, 1, 0};

  for (const LaunchConfig& config : {LaunchConfig{.grid = 1, .cluster = 4}, LaunchConfig{.grid = 4},
                                     LaunchConfig{.grid = 1, .cluster = 3}}) {
    CHECK(fails_with(report.set_graph_node_params(executable, node, config, dims),
                     Errc::update_refused, "cluster"));
    must(report.set_graph_node_params(graph, node, config, dims));
    const auto cluster = static_cast<unsigned>(std::max<std::int64_t>(config.cluster.x, 1));
    const auto blocks = static_cast<unsigned>(config.grid.x) * cluster;
    CHECK(dims_of(graph) == Words{blocks, 1, 1, 1, 1, 1, cluster, 1, 1, 0});
    CHECK(fails_with(executable.update(graph), Errc::update_refused, "cluster"));
    CHECK(dims_of(executable) == pairs);
  }

  // The grid goes on counting this executable's clusters, whatever the graph has by now.
  must(executable.set_grid(node, 5));
  CHECK(dims_of(executable) == Words{10, 1, 1, 1, 1, 1, 2, 1, 1, 0});
  CHECK(must(executable.update_or_reinstantiate(graph)) == UpdateOutcome::reinstantiated);
  CHECK(dims_of(executable) == Words{3, 1, 1, 1, 1, 1, 3, 1, 1, 0});
}

TEST_CASE_FIXTURE(DimsRig, "a new cluster size in a recaptured or nested graph is not ignored") {
  SKIP_UNLESS(has_clusters(), "needs clusters");
  const auto captured = [&](int cluster) {
    auto capture = must(GraphCapture::begin(stream));
    must(step.launch(stream, one, state, 1U));
    must(report.launch(stream, {.grid = 4 / cluster, .cluster = cluster}, dims));
    return must(capture.end());
  };
  auto executable = must(captured(2).instantiate());
  must(executable.update(captured(2)));
  CHECK(fails_with(executable.update(captured(4)), Errc::update_refused, "cluster"));

  const auto child = must(graph.add_child_graph({}, captured(2)));
  auto outer = must(graph.instantiate());
  CHECK(fails_with(outer.set_child_graph(child, captured(4)), Errc::update_refused, "cluster"));
  must(graph.set_child_graph(child, captured(4)));
  CHECK(fails_with(outer.update(graph), Errc::update_refused, "cluster"));
  CHECK(dims_of(outer)[6] == 2);
}

TEST_CASE_FIXTURE(Rig, "a patched grid counts clusters too") {
  SKIP_UNLESS(has_clusters(), "needs clusters");
  Nodes nodes{must(graph.add_empty({}))};
  for (int i = 0; i < 40; ++i) {
    nodes.push_back(must(step_grid.add_to_graph(graph, {nodes.back()}, {.cluster = 2}, state, 0U)));
  }
  auto executable = must(graph.instantiate(batched));
  Words expected;
  for (const GraphNode node : std::span(nodes).subspan(1)) {
    must(executable.set_grid(node, {3, 2}));
    expected.insert(expected.end(), {0, 6, 2, 1, 1});
  }
  CHECK(run(executable) == steps(expected));
}

TEST_CASE_FIXTURE(Rig, "a node carries its priority, which an executable cannot change") {
  const auto node = must(step.add_to_graph(graph, {}, {.priority = -1}, state, 1U));
  const auto priority = [&] {
    const test::RawContext context;
    CUkernelNodeAttrValue value{};
    must(raw().GraphKernelNodeGetAttribute(must(graph.native_node(node)),
                                           CU_LAUNCH_ATTRIBUTE_PRIORITY, &value));
    return value.priority;
  };
  CHECK(must(graph.kernel_node(node)).config.priority == -1);
  CHECK(priority() == -1);
  auto executable = must(graph.instantiate());
  CHECK(fails_with(step.set_graph_node_params(executable, node, {.priority = -2}, state, 2U),
                   Errc::update_refused, "priority"));
  CHECK(run(executable) == 1);
  must(step.set_graph_node_params(graph, node, {.priority = -2}, state, 2U));
  CHECK(priority() == -2);
}

TEST_CASE_FIXTURE(Rig, "a programmatic launch gets programmatic edges from kernels only") {
  SKIP_UNLESS(has_clusters(), "needs programmatic dependent launch");
  const auto code = must(Library::load_file(device, test::kernel_path("chains.fatbin")));
  const auto kernel = must(code.kernel("step_overlapped"));
  const LaunchConfig early{.programmatic_stream_serialization = true};
  const auto check = [&](Graph& built, const Nodes& nodes) {
    const auto edges = must(built.edges());
    const std::array expected{GraphEdge{nodes[0], nodes[1], EdgeKind::full},
                              GraphEdge{nodes[1], nodes[2], EdgeKind::programmatic}};
    CHECK(std::ranges::is_permutation(edges, expected));
    auto executable = must(built.instantiate());
    CHECK(run(executable) == steps({1, 2, 3}));
    must(kernel.set_graph_node_params(executable, nodes[2], early, state, 4U));
    CHECK(run(executable) == steps({1, 2, 4}));
  };

  Nodes nodes{must(graph.add_fill({}, state, 1))};
  for (const unsigned value : {2U, 3U}) {
    nodes.push_back(must(kernel.add_to_graph(graph, {nodes.back()}, early, state, value)));
  }
  check(graph, nodes);

  auto capture = must(GraphCapture::begin(stream));
  must(state.fill(stream, 1));
  nodes = {must(capture.last_node())};
  for (const unsigned value : {2U, 3U}) {
    must(kernel.launch(stream, early, state, value));
    nodes.push_back(must(capture.last_node()));
  }
  auto captured = must(capture.end());
  check(captured, nodes);
}

TEST_CASE_FIXTURE(Rig, "edges of each kind join kernel nodes, and can be removed") {
  SKIP_UNLESS(has_clusters(), "needs programmatic dependent launch");
  const auto side = word(0);
  const auto from = add_step(graph, {}, 1);
  const auto to = must(step.add_to_graph(graph, {}, one, side, 1U));
  const auto empty = must(graph.add_empty({}));
  for (const auto kind : {EdgeKind::full, EdgeKind::programmatic, EdgeKind::launch_completion}) {
    must(graph.add_edge(from, to, kind));
    CHECK(must(graph.edges()) == std::vector{GraphEdge{from, to, kind}});
    CHECK(run(graph) == 1);
    must(graph.remove_edge(from, to));
  }
  CHECK(fails_with(graph.add_edge(from, empty, EdgeKind::programmatic), Errc::invalid_argument));
  CHECK(must(graph.edges()).empty());
}

TEST_CASE_FIXTURE(Rig, "a library's kernels run in the graphs of a second device") {
  NEEDS_TWO_DEVICES();
  Rig second(1);
  Nodes nodes{must(second.graph.add_empty({}))};
  for (int i = 0; i < 40; ++i) {
    nodes.push_back(must(step.add_to_graph(second.graph, {nodes.back()}, one, second.state, 1U)));
  }
  second.check_update(
      [&](UpdatableGraph& in) -> Result<void> {
        for (const GraphNode node : std::span(nodes).subspan(1))
          SAFECU_TRY(in.set_arg(node, 1, 2U));
        return {};
      },
      steps(Words(40, 1)), steps(Words(40, 2)));

  auto executable = must(second.graph.instantiate());
  CHECK(fails_with(executable.launch(stream), Errc::invalid_argument, "device"));
  CHECK(fails_with(executable.update(graph), Errc::update_refused));
  CHECK(fails_with(GraphCapture::begin(stream, second.graph), Errc::invalid_argument));
  CHECK(test::current_context() == nullptr);
}

TEST_CASE_FIXTURE(Rig, "nodes name another device's buffer only with peer access") {
  NEEDS_TWO_DEVICES();
  const Rig second(1);
  SKIP_UNLESS(must(device.can_access_peer(second.device)), "needs peer access");
  const auto far = must(Buffer<unsigned>::allocate_plain(second.device, 1));
  must(far.fill(second.stream, 7));
  must(second.stream.sync());
  const auto node = must(step_buffer.add_to_graph(graph, {}, one, state, word(1)));
  auto executable = must(graph.instantiate());
  CHECK(fails_with(step_buffer.add_to_graph(graph, {}, one, state, far), Errc::invalid_argument));
  CHECK(fails_with(graph.set_arg(node, 1, far), Errc::invalid_argument));
  CHECK(fails_with(executable.set_arg(node, 1, far), Errc::invalid_argument));

  must(device.enable_peer_access(second.device));
  check_update([&](UpdatableGraph& in) { return in.set_arg(node, 1, far); }, 1, 7);
}

TEST_CASE_FIXTURE(DimsRig, "a new grid must suit a cluster size that is fixed at compile time") {
  SKIP_UNLESS(has_clusters(), "needs clusters");
  const auto code = must(Library::load_file(device, test::kernel_path("clusters.fatbin")));
  const auto fixed = must(code.kernel("fixed_cluster"));
  const auto node = must(fixed.add_to_graph(graph, {}, {.grid = 2}, dims));
  for (const bool batch : {false, true}) {
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    CHECK(
        fails_with(executable.set_grid(node, 3), Errc::invalid_argument, "(3, 1, 1)", "(2, 1, 1)"));
    CHECK(fails_with(fixed.set_graph_node_params(executable, node, {.grid = 5}, dims),
                     Errc::invalid_argument));
    CHECK(dims_of(executable)[0] == 2);
    must(executable.set_grid(node, 4));
    CHECK(dims_of(executable)[0] == 4);
  }
}

TEST_CASE_FIXTURE(Rig, "a launch names the shared-memory limit that was lowered under its node") {
  SIMULATED_ONLY();
  constexpr auto limit = FunctionAttribute::max_dynamic_shared_size_bytes;
  const auto node = must(step.add_to_graph(graph, {}, {.shared_bytes = 100'000}, state, 1U));
  auto executable = must(graph.instantiate());
  must(step.set_attribute(limit, 1000));
  must(executable.set_arg(node, 1, 2U));
  CHECK(fails_with(executable.launch(stream), Errc::out_of_range, "100000", "set to 1000"));
  must(step.set_attribute(limit, 100'000));
  CHECK(run(executable) == 2);
}

TEST_SUITE_END();
}  // namespace graph_test
