// Conditional nodes, graph memory, and nodes that kernels patch.
#include "graph/rig.hpp"
#include "support/child.hpp"

namespace graph_test {
namespace {

struct ControlRig : Rig {
  static bool has_switch() { return must(driver_version()) >= 12080; }

  Library control = must(Library::load_file(device, test::kernel_path("graphs.fatbin")));
  LibraryKernel set_condition = must(control.kernel("set_condition"));
  LibraryKernel count_down = must(control.kernel("count_down"));
  LibraryKernel patch_node = must(control.kernel("patch_node"));
};

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(ControlRig, "an if node runs its body when a kernel says so") {
  const auto condition = must(graph.create_condition(std::nullopt));
  const auto decide = must(set_condition.add_to_graph(graph, {}, one, condition, 0U));
  auto branch = must(graph.add_if({decide}, condition));
  REQUIRE(branch.bodies.size() == 1);
  const Nodes inner = add_chain(branch.bodies[0], {1, 2});
  add_step(graph, {branch.node}, 3);
  CHECK(must(graph.nodes()).size() == 3);
  CHECK(must(branch.bodies[0].nodes()).size() == 2);
  must(graph.set_arg(inner[0], 1, 4U));
  branch.bodies.clear();

  auto executable = must(graph.instantiate());
  CHECK(run(executable) == steps({3}));
  must(executable.set_arg(decide, 1, 1U));
  CHECK(run(executable) == steps({4, 2, 3}));
  must(executable.set_arg(inner[1], 1, 5U));
  must(executable.set_enabled(inner[0], false));
  CHECK(run(executable) == steps({5, 3}));
}

TEST_CASE_FIXTURE(ControlRig,
                  "a graph with a conditional node waits for its earlier copies to go") {
  const GraphNode first = add_step(graph, {}, 1);
  auto clone = must(graph.clone());
  auto parent = must(Graph::create(device));
  must(parent.add_child_graph({}, graph));
  auto branch = must(graph.add_if({first}, must(graph.create_condition(1))));
  add_step(branch.bodies.at(0), {}, 2);
  for (Graph* copy : {&clone, &parent}) {
    CHECK(fails_with(graph.instantiate(), Errc::not_supported, "clone or child node"));
    drop(*copy);
  }
  CHECK(run(graph) == steps({1, 2}));
}

TEST_CASE_FIXTURE(ControlRig, "if-else and switch nodes run the chosen body") {
  SKIP_UNLESS(has_switch(), "needs CUDA 12.8");
  const auto either = must(graph.create_condition());
  const auto which = must(graph.create_condition());
  const auto first = must(set_condition.add_to_graph(graph, {}, one, either, 0U));
  const auto second = must(set_condition.add_to_graph(graph, {first}, one, which, 0U));
  auto branch = must(graph.add_if_else({second}, either));
  CHECK(fails_with(graph.add_switch({}, which, 0), Errc::out_of_range));
  auto choice = must(graph.add_switch({branch.node}, which, 3));
  for (unsigned i = 0; i < 2; ++i) add_step(branch.bodies.at(i), {}, 10 + i);
  for (unsigned i = 0; i < 3; ++i) add_step(choice.bodies.at(i), {}, 20 + i);

  auto executable = must(graph.instantiate());
  const auto run_with = [&](unsigned value) {
    for (const GraphNode node : {first, second}) must(executable.set_arg(node, 1, value));
    return run(executable);
  };
  CHECK(run_with(0) == steps({11, 20}));
  CHECK(run_with(2) == steps({10, 22}));
  CHECK(run_with(3) == steps({10}));
}

TEST_CASE("if-else and switch nodes are not supported by an older driver") {
  SIMULATED_ONLY();
  const auto scenario = [] {
    Rig rig;
    const auto condition = must(rig.graph.create_condition());
    CHECK(fails_with(rig.graph.add_if_else({}, condition), Errc::not_supported, "12.8"));
    CHECK(fails_with(rig.graph.add_switch({}, condition, 2), Errc::not_supported, "12.8"));
    CHECK(succeeds(rig.graph.add_if({}, condition)));
  };
  CHECK(test::run_child(scenario, {"SAFECU_TEST_DRIVER_VERSION=12040"}).passed());
}

TEST_CASE_FIXTURE(ControlRig, "a while node loops over a captured body with a nested if") {
  const auto remaining = word(0);
  const auto again = must(graph.create_condition(1));
  const auto reset = must(graph.add_fill({}, remaining, 3));
  auto loop = must(graph.add_while({reset}, again));
  Graph& body = loop.bodies.at(0);
  auto always = must(body.add_if({}, must(body.create_condition(1))));
  add_step(always.bodies.at(0), {}, 1);

  auto capture = must(GraphCapture::begin(stream, body, {always.node}));
  must(step_buffer.launch(stream, one, state, remaining));
  CHECK(fails_with(stream.sync(), Errc::invalid_state));
  CHECK(fails_with(device.sync(), Errc::invalid_state));
  must(count_down.launch(stream, one, again, remaining));
  must(capture.end());

  auto executable = must(graph.instantiate());
  drop(loop);
  drop(always);
  drop(graph);
  drop(control);
  CHECK(run(executable) == steps({1, 3, 1, 2, 1, 1}));
  must(executable.set_fill(reset, remaining, 2));
  CHECK(run(executable) == steps({1, 2, 1, 1}));
}

TEST_CASE_FIXTURE(ControlRig, "what a graph with a conditional node cannot do is a Status") {
  const auto condition = must(graph.create_condition(1));
  const auto outer = must(graph.add_empty({}));
  auto branch = must(graph.add_if({outer}, condition));
  Graph& body = branch.bodies.at(0);
  const auto inner = add_step(body, {}, 1);
  auto second = must(Graph::create(device));

  CHECK(fails_with(graph.add_if({}, condition), Errc::invalid_argument));
  CHECK(fails_with(second.add_if({}, condition), Errc::invalid_argument));
  CHECK(fails_with(body.add_empty({outer}), Errc::invalid_argument));
  CHECK(fails_with(graph.add_edge(outer, inner), Errc::invalid_argument));
  CHECK_FALSE(body.add_host_callback({}, [] {}));
  CHECK_FALSE(body.add_allocate<int>({}, 1));
  CHECK_FALSE(body.instantiate());
  CHECK(fails_with(graph.clone(), Errc::not_supported, "conditional"));
  CHECK(fails_with(second.add_child_graph({}, graph), Errc::not_supported, "conditional"));

  auto executable = must(graph.instantiate());
  CHECK(fails_with(graph.instantiate(), Errc::not_supported));
  CHECK(run(executable) == 1);
  drop(executable);
  CHECK(run(graph) == 1);  // The dropped executable no longer counts.
}

TEST_CASE_FIXTURE(Rig, "removing a conditional node takes its bodies with it") {
  const std::size_t before = buffers();
  auto branch = must(graph.add_if({}, must(graph.create_condition(1))));
  const auto inner = must(step_buffer.add_to_graph(branch.bodies.at(0), {}, one, state, word(1)));
  must(graph.remove_node(branch.node));
  CHECK(fails_with(graph.set_arg(inner, 0, state), Errc::not_found));
  CHECK_FALSE(branch.bodies[0].add_empty({}));
  CHECK_FALSE(branch.bodies[0].nodes());
  CHECK(buffers() == before);
}

TEST_CASE("a capture into a body that is invalidated leaves only errors behind") {
  // The driver destroys the body under its graph, which safecu then has to leak.
  const auto scenario = [] {
    Rig rig;
    auto branch = must(rig.graph.add_if({}, must(rig.graph.create_condition(1))));
    auto capture = must(GraphCapture::begin(rig.stream, branch.bodies.at(0)));
    must(rig.step.launch(rig.stream, one, rig.state, 1U));
    invalidate(rig.stream);
    CHECK(fails_with(capture.end(), Errc::capture_invalidated));
    CHECK(fails_with(rig.graph.instantiate(), Errc::capture_invalidated));
    CHECK(fails_with(rig.graph.remove_node(branch.node), Errc::capture_invalidated));
    drop(branch);
    drop(rig.graph);
    CHECK(rig.run(rig.chain({2})) == 2);
  };
  CHECK(test::run_child(scenario).passed());
}

TEST_CASE_FIXTURE(Rig, "graph memory lives between its allocate and free nodes") {
  const auto [allocate, memory] = must(graph.add_allocate<unsigned>({}, 8));
  CHECK(memory.size() == 8);
  const auto fill = must(graph.add_fill({allocate}, memory, 5));
  const auto last = must(memory.slice(7, 1));
  const auto use = must(step_buffer.add_to_graph(graph, {fill}, one, state, last));
  must(graph.add_free({use}, last));
  CHECK_FALSE(graph.add_free({use}, memory));

  auto executable = must(graph.instantiate());
  must(executable.launch(stream));
  must(executable.set_fill(fill, memory, 6));
  CHECK(run(executable) == steps({5, 6}));
  CHECK(fails_with(graph.instantiate(), Errc::not_supported));
  CHECK(fails_with(graph.clone(), Errc::not_supported));
  CHECK(fails_with(graph.remove_node(fill), Errc::not_supported));
  CHECK(fails_with(graph.remove_edge(fill, use), Errc::not_supported));
}

TEST_CASE_FIXTURE(Rig, "graph memory without a free node goes with the next launch") {
  const auto [allocate, memory] = must(graph.add_allocate<unsigned>({}, 1));
  must(step_buffer.add_to_graph(graph, {must(graph.add_fill({allocate}, memory, 5))}, one, state,
                                memory));
  for (int round = 0; round < 2; ++round) {
    auto executable = must(graph.instantiate());
    must(executable.launch(stream));
    CHECK(run(executable) == steps({5, 5}));
  }
}

TEST_CASE_FIXTURE(Rig, "a node that may run outside its graph memory's life is refused") {
  const auto [allocate, memory] = must(graph.add_allocate<unsigned>({}, 1));
  const auto fill = must(graph.add_fill({}, memory, 5));
  const auto use = must(step_buffer.add_to_graph(graph, {fill}, one, state, memory));
  CHECK(fails_with(graph.instantiate(), Errc::invalid_argument, "allocat"));
  must(graph.add_edge(allocate, fill));
  const auto release = must(graph.add_free({fill}, memory));
  CHECK(fails_with(graph.instantiate(), Errc::invalid_argument, "free"));
  must(graph.add_edge(use, release));
  const auto late = must(step_buffer.add_to_graph(graph, {release}, one, state, word(6)));

  auto executable = must(graph.instantiate());
  CHECK_FALSE(executable.set_arg(late, 1, memory));
  CHECK(run(executable) == steps({5, 6}));
}

TEST_CASE_FIXTURE(Rig, "graph memory cannot be freed after a node that has only begun") {
  SKIP_UNLESS(has_clusters(), "needs compute capability 9.0");
  const auto [allocate, memory] = must(graph.add_allocate<unsigned>({}, 1));
  const auto use = must(step.add_to_graph(graph, {allocate}, one, memory, 1U));
  const auto next = add_step(graph, {}, 2);
  must(graph.add_edge(use, next, EdgeKind::launch_completion));
  const auto release = must(graph.add_free({next}, memory));
  CHECK(fails_with(graph.instantiate(), Errc::invalid_argument, "frees", "end"));
  must(graph.add_edge(use, release));
  CHECK(run(graph) == 2);
}

TEST_CASE_FIXTURE(Rig, "graph memory cannot be used outside its graph") {
  const auto [allocate, memory] = must(graph.add_allocate<unsigned>({}, 1));
  auto second = must(Graph::create(device));
  CHECK(fails_with(step.launch(stream, one, memory, 1U), Errc::invalid_argument, "graph"));
  CHECK(fails_with(memory.fill(stream, 1), Errc::invalid_argument, "graph"));
  CHECK(fails_with(memory.to_vector(stream), Errc::invalid_argument, "graph"));
  must(step.add_to_graph(second, {}, one, memory, 1U));
  CHECK(fails_with(second.instantiate(), Errc::invalid_argument, "another graph"));
  auto executable = must(chain({1}).instantiate());
  CHECK(fails_with(executable.update(second), Errc::invalid_argument, "another graph"));
  CHECK(fails_with(second.add_free({}, memory), Errc::invalid_argument));
  CHECK(fails_with(graph.add_free({allocate}, state), Errc::invalid_argument));
  CHECK(fails_with(graph.add_allocate<double>({}, SIZE_MAX / 4), Errc::out_of_range));
  drop(graph);
  CHECK_FALSE(step.launch(stream, one, memory, 1U));
}

TEST_CASE_FIXTURE(Rig, "a capture allocates and frees graph memory by name") {
  auto capture = must(GraphCapture::begin(stream, CaptureMode::global));
  const auto memory = must(capture.allocate_graph_memory<unsigned>(stream, 1));
  CHECK_FALSE(capture.allocate_graph_memory<unsigned>(other, 1));
  must(memory.fill(stream, 5));
  must(step_buffer.launch(stream, one, state, memory));
  must(capture.free_graph_memory(stream, memory));
  const auto release = must(capture.last_node());
  graph = must(capture.end());
  CHECK(must(graph.nodes()).size() == 4);
  CHECK(must(graph.kind(release)) == NodeKind::free);
  CHECK(run(graph) == 5);

  capture = must(GraphCapture::begin(stream, graph, {release}));
  must(step_buffer.launch(stream, one, state, memory));
  must(capture.end());
  CHECK(fails_with(graph.instantiate(), Errc::invalid_argument, "free"));
}

TEST_CASE_FIXTURE(ControlRig, "a user's kernel patches a device-updatable node") {
  const auto node = must(step_grid.add_to_graph(graph, {}, one, state, 1U));
  const auto empty = must(graph.add_empty({node}));
  CHECK(fails_with(graph.make_device_updatable(empty), Errc::invalid_argument));
  const DeviceNode handle = must(graph.make_device_updatable(node));
  CHECK(must(graph.make_device_updatable(node)).handle == handle.handle);
  CHECK_FALSE(graph.remove_node(node));
  CHECK(fails_with(graph.clone(), Errc::not_supported));

  auto executable = must(graph.instantiate());
  CHECK_FALSE(graph.instantiate());
  CHECK(fails_with(executable.update(graph), Errc::update_refused));
  const auto error = must(Buffer<int>::allocate(stream, 1));
  const auto patch = [&](unsigned value) {
    must(executable.upload(stream));
    must(
        patch_node.launch(stream, one, handle, must(step_grid.param_info(1)).offset, value, error));
    CHECK(must(error.to_vector(stream)).front() == 0);
  };
  patch(2);
  CHECK(run(executable) == steps({2, 1, 1, 1, 1}));
  must(executable.set_grid(node, 3));
  CHECK(run(executable) == steps({2, 3, 1, 1, 1}));
  must(executable.set_arg(node, 1, 1U));  // What the host last set, but not what the node holds.
  CHECK(run(executable) == steps({1, 3, 1, 1, 1}));
  patch(4);
  must(executable.set_enabled(node, false));
  CHECK(run(executable) == 0);
  must(executable.set_enabled(node, true));
  CHECK(run(executable) == steps({4, 3, 1, 1, 1}));
}

TEST_CASE_FIXTURE(ControlRig, "a kernel patches a later node of its own graph") {
  const auto node = add_step(graph, {}, 1);
  const DeviceNode handle = must(graph.make_device_updatable(node));
  const auto error = must(Buffer<int>::allocate(stream, 1));
  const auto patcher =
      must(patch_node.add_to_graph(graph, {}, one, handle, std::size_t{8}, 2U, error));
  must(graph.add_edge(patcher, node));
  auto executable = must(graph.instantiate());
  CHECK(run(executable) == 2);
  must(executable.set_arg(patcher, 2, 3U));
  CHECK(run(executable) == 3);
  CHECK(must(error.to_vector(stream)).front() == 0);
}

TEST_SUITE_END();
}  // namespace graph_test
