// Launching an executable from a capture, a replay's body or a kernel.
#include "graph/rig.hpp"

namespace graph_test {
namespace {

struct Caller : Rig {
  /// A graph that launches `component` between two steps.
  Result<Graph> capture_around(ExecutableGraph& component) const {
    auto capture = must(GraphCapture::begin(stream));
    must(step.launch(stream, one, state, 100U));
    const Result<void> launched = component.launch(stream);
    must(step.launch(stream, one, state, 200U));
    Graph whole = must(capture.end());
    if (!launched) CHECK(run(whole) == steps({100, 200}));
    SAFECU_TRY(Result<void>(launched));
    return whole;
  }

  Graph captured_steps(const Words& values) const {
    auto capture = must(GraphCapture::begin(other));
    for (const unsigned value : values) {
      const auto input = must(Buffer<unsigned>::allocate(other, 1));
      must(input.fill(other, value));
      must(step_buffer.launch(other, one, state, input));
    }
    return must(capture.end());
  }
};

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Caller, "an executable joins a capture with its present values") {
  for (const bool batch : {false, true}) {
    const std::size_t before = buffers();
    Graph source = must(Graph::create(device));
    const auto input = word(0);
    const Nodes nodes = add_chain(source, {1, 2, 3, 4});
    const GraphNode fill = must(source.add_fill({nodes.back()}, input, 5));
    const GraphNode last = must(step_buffer.add_to_graph(source, {fill}, one, state, input));
    must(step_buffer.add_to_graph(source, {last}, one, state, input));
    auto component = must(source.instantiate({.batch_updates = batch}));
    drop(source);
    must(component.set_arg(nodes[0], 1, 7U));
    must(component.set_enabled(nodes[1], false));
    must(component.set_enabled(nodes[2], false));
    must(component.set_fill(fill, input, 8));
    must(component.set_arg(last, 1, word(9)));
    Graph whole = must(capture_around(component));
    must(component.set_arg(nodes[0], 1, 6U));
    CHECK(run(component) == steps({6, 4, 9, 8}));
    drop(component);
    CHECK(buffers() == before + 2);
    CHECK(run(whole) == steps({100, 7, 4, 9, 8, 200}));
    drop(whole);
    CHECK(buffers() == before + 1);
  }
}

TEST_CASE_FIXTURE(Caller, "an executable that was updated from a new capture joins a capture") {
  auto component = must(captured_steps({1, 2}).instantiate());
  must(component.update(captured_steps({3, 4})));
  auto outer = must(must(capture_around(component)).instantiate());
  must(component.update(captured_steps({5, 6})));
  must(collect());
  CHECK(run(outer) == steps({100, 3, 4, 200}));
  must(outer.update(must(capture_around(component))));
  drop(component);
  drop(library);
  must(collect());
  CHECK(run(outer) == steps({100, 5, 6, 200}));
}

TEST_CASE_FIXTURE(Caller, "an executable whose values are in doubt stays out of a capture") {
  const Nodes nodes = add_chain(graph, {1, 2});
  const GraphNode child = must(graph.add_child_graph({nodes[1]}, chain({3})));
  auto component = must(graph.instantiate());
  const auto refused = [&](const char* reason) {
    return fails_with(capture_around(component), Errc::not_supported, reason);
  };
  must(graph.set_child_graph(child, chain({4})));
  CHECK(refused("has been changed"));
  must(component.update(graph));
  CHECK(run(must(capture_around(component))) == steps({100, 1, 2, 4, 200}));
  must(component.set_child_graph(child, chain({5})));
  CHECK(refused("child graph"));
  must(component.update(must(graph.clone())));
  must(component.set_enabled(nodes[0], false));
  CHECK(refused("disabled"));
  must(component.set_enabled(nodes[0], true));
  must(step.set_graph_node_params(component, nodes[0], one, state, 6U));
  CHECK(refused("has been set"));
  must(component.update(graph));
  CHECK(component.native_handle() != nullptr);
  CHECK(refused("raw calls"));

  Graph looping = must(Graph::create(device));
  must(looping.add_if({}, must(looping.create_condition())));
  component = must(looping.instantiate());
  CHECK(refused("conditional"));
}

TEST_CASE_FIXTURE(Caller, "launching an executable in a replay's body splits the step") {
  auto component = must(chain({2}).instantiate());
  auto replay = must(Replay::create(device));
  for (unsigned round = 0; round < 4; ++round) {
    if (round == 2) static_cast<void>(stream.native_handle());  // The body is then in a capture.
    must(replay.run(stream, [&]() -> Result<void> {
      SAFECU_TRY(step.launch(stream, one, state, round));
      SAFECU_TRY(component.launch(stream));
      CHECK(fails_with(GraphCapture::create_condition(stream), Errc::invalid_state));
      return step.launch(stream, one, state, 3U);
    }));
    CHECK(take() == steps({round, 2, 3}));
    CHECK(test::contains(must(replay.statistics()).reason, {"split", "executable"}));
  }
}

TEST_CASE_FIXTURE(Caller, "a kernel launches a graph, which lives as long as that kernel may run") {
  const auto code = must(Library::load_file(device, test::kernel_path("parts.fatbin")));
  const auto error = must(Buffer<int>::allocate(stream, 1));
  const std::size_t before = buffers();
  const GraphNode node = must(step_buffer.add_to_graph(graph, {}, one, state, word(1)));
  auto inner = must(graph.instantiate({.batch_updates = true, .device_launch = true}));
  CHECK(test::contains(must(inner.batching()).reason, {"device_launch"}));
  CHECK(run(inner) == 1);
  must(inner.set_arg(node, 1, word(2)));
  drop(graph);

  Graph outer = must(Graph::create(device));
  must(must(code.kernel("launch_graph"))
           .add_to_graph(outer, {}, one, must(DeviceGraph::create(std::move(inner))), error));
  add_step(outer, {}, 0);
  CHECK(must(outer.races()).size() == 1);
  must(outer.remove_node(must(outer.find_kernel_nodes("step")).at(0)));
  auto executable = must(outer.instantiate());
  drop(outer);
  CHECK(buffers() == before + 1);
  must(executable.launch(stream));
  must(executable.launch(stream));
  drop(executable);
  CHECK(must(error.to_vector(stream)).at(0) == 0);
  if (!test::simulated()) CHECK(take() == steps({2, 2}));
  CHECK(buffers() == before);
}

TEST_CASE_FIXTURE(Caller, "device_launch refuses what a kernel cannot launch") {
  constexpr InstantiateOptions for_device{.device_launch = true};
  CHECK(fails_with(graph.instantiate(for_device), Errc::not_supported, "empty graph"));
  add_step(graph, {}, 1);
  auto plain = must(graph.instantiate());
  CHECK(fails_with(DeviceGraph::create(std::move(plain)), Errc::invalid_argument, "device_launch"));
  CHECK(run(plain) == 1);  // NOLINT(bugprone-use-after-move)
  must(graph.add_host_callback({}, [] {}));
  CHECK(fails_with(graph.instantiate(for_device), Errc::not_supported, "host_callback"));
}

TEST_CASE_FIXTURE(Caller, "a device graph is no argument on another device") {
  NEEDS_TWO_DEVICES();
  const auto code = must(Library::load_file(device, test::kernel_path("parts.fatbin")));
  const auto inner =
      must(DeviceGraph::create(must(chain({1}).instantiate({.device_launch = true}))));
  Graph far = must(Graph::create(test::open_device(1)));
  CHECK(fails_with(must(code.kernel("hold_graph")).add_to_graph(far, {}, one, inner),
                   Errc::invalid_argument, "device 0"));
}

TEST_CASE_FIXTURE(Caller, "use_node_priority fixes the priorities of captured nodes") {
  const auto urgent = must(Stream::create(device, {.priority = -1}));
  auto capture = must(GraphCapture::begin(urgent));
  must(step.launch(urgent, one, state, 1U));
  const GraphNode node = must(capture.last_node());
  const Graph captured = must(capture.end());
  auto executable = must(captured.instantiate({.use_node_priority = true}));
  auto plain = must(captured.instantiate());
  must(executable.set_config(node, {.priority = -1}));
  CHECK(fails_with(plain.set_config(node, {.priority = -1}), Errc::update_refused));
  CHECK(fails_with(executable.update(chain({2})), Errc::update_refused));
  must(plain.update(chain({2})));
  CHECK(run(executable) == 1);
}

TEST_SUITE_END();

}  // namespace graph_test
