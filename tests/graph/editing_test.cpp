// Inspecting, editing and cloning graphs, whole-graph updates, and graphs that other code made.
#include <algorithm>
#include <array>
#include <memory>

#include "graph/rig.hpp"

namespace graph_test {
namespace {

/// A step node as raw driver code would describe it.
struct RawStep {
  RawStep(const Rig& rig, unsigned step_value)
      : address(rig.state.native_handle()), value(step_value) {
    params.func = must(rig.step.function(rig.device));
    params.gridDimX = params.gridDimY = params.gridDimZ = 1;
    params.blockDimX = params.blockDimY = params.blockDimZ = 1;
    params.kernelParams = arguments.data();
  }

  CUgraphNode add_to(CUgraph graph) const {
    CUgraphNodeParams node{};
    node.type = CU_GRAPH_NODE_TYPE_KERNEL;
    static_assert(sizeof node.kernel == sizeof params);
    std::memcpy(&node.kernel, &params, sizeof params);
    CUgraphNode added = nullptr;
    must(raw().GraphAddNode(&added, graph, nullptr, nullptr, 0, &node));
    return added;
  }

  CUdeviceptr address;
  unsigned value;
  std::array<void*, 2> arguments{&address, &value};
  CUDA_KERNEL_NODE_PARAMS params{};
};

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Rig, "a graph lists its nodes with their kinds, and its edges") {
  const auto event = must(Event::create(device));
  const auto memory = must(graph.add_allocate<unsigned>({}, 1));
  const std::vector<std::pair<GraphNode, std::string_view>> expected{
      {memory.node, "allocate"},
      {must(graph.add_free({memory.node}, memory.memory)), "free"},
      {add_step(graph, {}, 1), "kernel"},
      {must(graph.add_copy({}, state, word(1))), "copy"},
      {must(graph.add_fill({}, state, 1)), "fill"},
      {must(graph.add_host_callback({}, [] {})), "host_callback"},
      {must(graph.add_child_graph({}, chain({1}))), "child_graph"},
      {must(graph.add_empty({})), "empty"},
      {must(graph.add_event_wait({}, event)), "event_wait"},
      {must(graph.add_event_record({}, event)), "event_record"},
      {must(graph.add_if({}, must(graph.create_condition()))).node, "conditional"},
  };
  const Nodes listed = must(graph.nodes());
  CHECK(listed.size() == expected.size());
  for (const auto& [node, kind] : expected) {
    CHECK(std::ranges::count(listed, node) == 1);
    CHECK(to_string(must(graph.kind(node))) == kind);
  }
  CHECK(must(graph.edges()) == std::vector{GraphEdge{expected[0].first, expected[1].first}});
}

TEST_CASE_FIXTURE(Rig, "a kernel node is found by name and described by copies") {
  const LaunchConfig config{.grid = {2, 3}, .block = 4, .shared_bytes = 8};
  const auto plain = add_step(graph, {}, 1);
  const auto node = must(step_grid.add_to_graph(graph, {plain}, config, state, 5U));
  const auto empty = must(graph.add_empty({}));
  CHECK(must(graph.find_kernel_nodes("grid")) == Nodes{node});
  CHECK(must(graph.find_kernel_nodes("step_")).size() == 2);
  CHECK(must(graph.find_kernel_nodes("axpy")).empty());
  CHECK(fails_with(graph.kernel_node(empty), Errc::invalid_argument));

  const KernelNodeInfo info = must(graph.kernel_node(node));
  must(graph.set_arg(node, 1, 6U));
  CHECK(must(must(graph.kernel_node(node)).argument<unsigned>(1)) == 6);
  drop(graph);
  CHECK(info.name == "step_grid");
  CHECK(info.config == config);
  CHECK(must(info.argument<CUdeviceptr>(0)) == state.native_handle());
  CHECK(must(info.argument<unsigned>(1)) == 5);
  CHECK(fails_with(info.argument<unsigned>(2), Errc::out_of_range));
  CHECK(fails_with(info.argument<double>(1), Errc::argument_mismatch));
}

TEST_CASE_FIXTURE(Rig, "a graph prints as DOT") {
  add_chain(graph, {1, 2});
  const std::string brief = must(graph.to_dot());
  CHECK(test::contains(brief, {"digraph", "step_scalar", "->"}));
  const std::string verbose = must(graph.to_dot({.verbose = true}));
  CHECK(test::contains(verbose, {"digraph", "step_scalar", "->"}));
  if (!test::simulated()) CHECK(verbose.size() > brief.size());
}

TEST_CASE_FIXTURE(Rig, "edges and nodes can be added and removed, which no executable sees") {
  const Nodes nodes = add_chain(graph, {1, 2, 3});
  auto executable = must(graph.instantiate());
  must(graph.remove_edge(nodes[0], nodes[1]));
  CHECK(fails_with(graph.remove_edge(nodes[0], nodes[1]), Errc::not_found));
  must(graph.add_edge(nodes[2], nodes[0]));
  CHECK(run(graph) == steps({2, 3, 1}));

  must(graph.add_edge(nodes[0], nodes[1]));
  CHECK_FALSE(graph.instantiate());  // A cycle.
  must(graph.remove_node(nodes[2]));
  CHECK(must(graph.edges()) == std::vector{GraphEdge{nodes[0], nodes[1]}});
  CHECK(run(graph) == steps({1, 2}));
  CHECK(run(executable) == steps({1, 2, 3}));
}

TEST_CASE_FIXTURE(Rig, "a foreign, removed or later node is refused, and its buffer not kept") {
  for (const bool batch : {false, true}) {
    graph = must(Graph::create(device));
    auto elsewhere = must(Graph::create(device));
    const auto foreign = add_step(elsewhere, {}, 1);
    const auto removed = add_step(graph, {}, 1);
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    must(graph.remove_node(removed));
    const auto later = add_step(graph, {}, 2);  // It may take the removed node's place.
    const std::size_t before = buffers();

    auto offered = word(0);
    for (UpdatableGraph* in : std::array<UpdatableGraph*, 2>{&graph, &executable}) {
      CHECK(fails_with(in->set_arg(foreign, 0, offered), Errc::invalid_argument));
      CHECK(fails_with(in->set_arg(GraphNode(), 0, offered), Errc::invalid_argument));
      CHECK(fails_with(in->set_arg(removed, 0, offered), Errc::not_found));
      CHECK(
          fails_with(step.set_graph_node_params(*in, removed, one, offered, 3U), Errc::not_found));
    }
    CHECK(fails_with(executable.set_arg(later, 0, offered), Errc::not_found));
    CHECK(fails_with(executable.set_enabled(later, false), Errc::not_found));
    CHECK(
        fails_with(step.add_to_graph(graph, {foreign}, one, offered, 3U), Errc::invalid_argument));
    CHECK(fails_with(graph.add_fill({removed}, offered, 3), Errc::not_found));
    CHECK(fails_with(graph.add_edge(later, foreign), Errc::invalid_argument));
    CHECK(fails_with(graph.remove_node(removed), Errc::not_found));
    drop(offered);
    CHECK(buffers() == before);
    CHECK(run(executable) == 1);
    CHECK(run(graph) == 2);
  }
}

TEST_CASE_FIXTURE(Rig, "a change made before its node is removed still reaches the executable") {
  for (const bool batch : {false, true}) {
    const auto node = add_step(graph, {}, 1);
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    must(executable.set_arg(node, 1, 2U));
    must(graph.remove_node(node));
    CHECK(run(executable) == 2);
  }
}

TEST_CASE_FIXTURE(Rig, "a clone is independent, and keeps what its nodes name") {
  const auto first = must(step_buffer.add_to_graph(graph, {}, one, state, word(1)));
  const auto second = add_step(graph, {first}, 2);
  auto clone = must(graph.clone());
  const auto later = must(graph.add_empty({}));
  CHECK(fails_with(clone.set_arg(second, 1, 3U), Errc::invalid_argument));
  CHECK(fails_with(clone.find_in_clone(later), Errc::not_found));
  must(clone.set_arg(must(clone.find_in_clone(second)), 1, 3U));
  must(graph.set_arg(first, 1, word(4)));
  CHECK(run(graph) == steps({4, 2}));

  drop(graph);
  drop(library);
  const auto reused = word(9);
  CHECK(run(clone) == steps({1, 3}));
}

TEST_CASE_FIXTURE(Rig, "after an update from another graph, unknown values are never guessed") {
  const Nodes nodes = add_chain(graph, {1, 2});
  auto executable = must(graph.instantiate());
  must(executable.set_arg(nodes[0], 1, 9U));  // Not sent yet, and overtaken.
  auto next = must(Graph::create(device));
  const auto head = must(step_buffer.add_to_graph(next, {}, one, state, word(3)));
  add_step(next, {head}, 4);
  must(executable.update(next));
  CHECK(fails_with(executable.set_arg(head, 1, state), Errc::invalid_argument));
  drop(next);
  const auto reused = word(9);
  CHECK(run(executable) == steps({3, 4}));
  CHECK(run(graph) == steps({1, 2}));

  CHECK(fails_with(executable.set_arg(nodes[1], 1, 2U), Errc::update_refused));
  CHECK(fails_with(executable.set_grid(nodes[1], 2), Errc::update_refused));
  must(step.set_graph_node_params(executable, nodes[1], one, state, 2U));  // As at first.
  CHECK(run(executable) == steps({3, 2}));
  must(executable.set_arg(nodes[1], 1, 5U));
  CHECK(run(executable) == steps({3, 5}));
}

TEST_CASE_FIXTURE(Rig, "after an update from its own graph, an executable takes partial updates") {
  const Nodes nodes = add_chain(graph, {1, 2, 3});
  auto executable = must(graph.instantiate());
  must(executable.set_arg(nodes[0], 1, 7U));
  must(executable.set_enabled(nodes[2], false));
  CHECK(run(executable) == steps({7, 2}));
  must(graph.set_arg(nodes[1], 1, 8U));
  must(executable.update(graph));
  CHECK_FALSE(must(executable.is_enabled(nodes[2])));
  CHECK(run(executable) == steps({1, 8}));
  must(executable.set_arg(nodes[0], 1, 7U));
  must(executable.set_arg(nodes[1], 1, 2U));
  CHECK(run(executable) == steps({7, 2}));
}

TEST_CASE_FIXTURE(Rig, "a refused update names the reason and the node, and changes nothing") {
  const Nodes nodes = add_chain(graph, {1, 2});
  auto executable = must(graph.instantiate());
  must(executable.set_arg(nodes[1], 1, 3U));
  const std::size_t before = buffers();
  CHECK(fails_with(executable.update(chain({4, 5, 6})), Errc::update_refused, "topology"));
  {
    auto unlike = must(Graph::create(device));
    must(unlike.add_fill({add_step(unlike, {}, 4)}, word(0), 5));
    CHECK(fails_with(executable.update(unlike), Errc::update_refused, "fill"));
    auto loose = must(Graph::create(device));
    for (const unsigned value : {4U, 5U}) add_step(loose, {}, value);
    CHECK(fails_with(executable.update(loose), Errc::update_refused, "topology", "step_scalar"));
  }
  CHECK(buffers() == before);
  CHECK(run(executable) == steps({1, 3}));
  must(executable.set_arg(nodes[0], 1, 7U));
  CHECK(run(executable) == steps({7, 3}));
}

TEST_CASE_FIXTURE(Rig, "update_or_reinstantiate says which it did") {
  const Nodes nodes = add_chain(graph, {1, 2});
  auto executable = must(graph.instantiate());
  CHECK(must(executable.update_or_reinstantiate(chain({3, 4}))) == UpdateOutcome::updated);
  must(executable.set_enabled(nodes[0], false));

  auto longer = must(Graph::create(device));
  const Nodes fresh = add_chain(longer, {5, 6, 7});
  must(executable.launch(stream));
  CHECK(must(executable.update_or_reinstantiate(longer)) == UpdateOutcome::reinstantiated);
  CHECK(fails_with(executable.set_arg(nodes[0], 1, 8U), Errc::invalid_argument));
  must(executable.set_arg(fresh[2], 1, 8U));
  CHECK(run(executable) == steps({4, 5, 6, 8}));

  must(longer.add_edge(fresh[2], fresh[0]));
  CHECK_FALSE(executable.update_or_reinstantiate(longer));
  CHECK(run(executable) == steps({5, 6, 8}));
}

TEST_CASE_FIXTURE(Rig, "raw changes through a graph's native handles are seen") {
  const test::RawContext context;
  const auto node = add_step(graph, {}, 1);
  const RawStep changed(*this, 2);
  must(raw().GraphKernelNodeSetParams(must(graph.native_node(node)), &changed.params));
  CHECK(must(must(graph.kernel_node(node)).argument<unsigned>(1)) == 2);
  auto executable = must(graph.instantiate());
  must(executable.set_grid(node, 2));
  CHECK(run(executable) == 2);
  must(executable.set_arg(node, 1, 1U));
  CHECK(run(executable) == 1);
  must(graph.set_arg(node, 1, 1U));
  CHECK(run(graph) == 1);

  must(raw().GraphDestroyNode(must(graph.native_node(node))));
  CHECK(must(graph.nodes()).empty());
  CHECK(fails_with(graph.kind(node), Errc::not_found));
  changed.add_to(graph.native_handle());
  CHECK(must(graph.find_kernel_nodes("step_scalar")).size() == 1);
}

TEST_CASE_FIXTURE(Rig, "a raw change to an executable never makes a later change be skipped") {
  const test::RawContext context;
  const auto node = add_step(graph, {}, 1);
  auto executable = must(graph.instantiate());
  must(executable.set_arg(node, 1, 2U));
  CUgraphExec native = executable.native_handle();
  const auto run_raw = [&] {
    must(raw().GraphLaunch(native, stream.native_handle()));
    must(stream.keep_alive(executable));
    return take();
  };
  CHECK(run_raw() == 2);

  const RawStep changed(*this, 3);
  must(raw().GraphExecKernelNodeSetParams(native, must(graph.native_node(node)), &changed.params));
  CHECK(run(executable) == 3);
  must(executable.set_arg(node, 1, 2U));
  CHECK(run_raw() == 2);
  must(raw().GraphNodeSetEnabled(native, must(graph.native_node(node)), 0));
  must(executable.set_enabled(node, true));
  CHECK(run_raw() == 2);
}

TEST_CASE_FIXTURE(Rig, "a borrowed graph keeps what safecu added for as long as it lives") {
  const test::RawContext context;
  const std::size_t before = buffers();
  CUgraph native = nullptr;
  must(raw().GraphCreate(&native, 0));
  RawStep(*this, 1).add_to(native);
  {
    auto borrowed = must(unsafe::borrow_graph(device, native));
    CHECK(borrowed.native_handle() == native);
    const auto theirs = must(borrowed.find_kernel_nodes("step_scalar")).at(0);
    must(borrowed.set_arg(theirs, 1, 2U));
    must(step_buffer.add_to_graph(borrowed, {theirs}, one, state, word(3)));
    CHECK(run(borrowed) == steps({2, 3}));
  }
  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  must(raw().GraphInstantiateWithParams(&executable, native, &params));
  must(raw().GraphDestroy(native));
  CHECK(buffers() == before + 1);
  must(raw().GraphLaunch(executable, stream.native_handle()));
  CHECK(take() == steps({2, 3}));
  must(raw().GraphExecDestroy(executable));
  CHECK(eventually([&] { return buffers() == before; }));
}

TEST_CASE_FIXTURE(Rig, "an adopted graph is destroyed, and its keep-alive follows its executable") {
  const test::RawContext context;
  CUgraph native = nullptr;
  must(raw().GraphCreate(&native, 0));
  RawStep(*this, 1).add_to(native);
  test::Watch watch;
  graph = must(unsafe::adopt_graph(device, native, watch.token()));
  const auto node = must(graph.nodes()).at(0);
  check_update([&](UpdatableGraph& in) { return in.set_arg(node, 1, 2U); }, 1, 2);

  auto executable = must(graph.instantiate());
  drop(graph);
  CHECK(run(executable) == 2);
  CHECK(watch.alive());
  drop(executable);
  CHECK(eventually([&] { return !watch.alive(); }));
  CHECK(fails_with(unsafe::adopt_graph(device, nullptr), Errc::invalid_argument));
}

TEST_SUITE_END();
}  // namespace graph_test
