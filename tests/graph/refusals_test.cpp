// Mistakes in building and updating graphs, and a driver that keeps failing.
#include "graph/rig.hpp"

namespace graph_test {

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Rig, "nonsense given to a graph is named, and changes nothing") {
  const Nodes nodes = add_chain(graph, {1, 2});
  CHECK(
      fails_with(graph.add_empty({nodes[0], nodes[1], nodes[0]}), Errc::invalid_argument, "twice"));
  CHECK(fails_with(graph.add_edge(nodes[0], nodes[1], test::not_an_enumerator<EdgeKind>()),
                   Errc::invalid_argument, "not an EdgeKind"));
  CHECK(fails_with(chain({3}).find_in_clone(nodes[0]), Errc::invalid_argument, "not a clone"));
  CHECK(fails_with(graph.set_arg_at(nodes[0], 2, 0, 1U), Errc::out_of_range));
  CHECK(fails_with(GraphCapture::begin(stream, test::not_an_enumerator<CaptureMode>()),
                   Errc::invalid_argument, "not a CaptureMode"));
  CHECK(fails_with(GraphCapture::begin(must(unsafe::borrow_stream(device, CU_STREAM_LEGACY))),
                   Errc::not_supported, "legacy"));
  CHECK(run(graph) == steps({1, 2}));
}

TEST_CASE_FIXTURE(Rig, "part of a built-in argument is checked like the whole") {
  const auto names = must(Library::load_file(device, test::kernel_path("names.fatbin")));
  const auto values = must(Buffer<float>::allocate(stream, 1));
  const auto scale = must(names.kernel("ns::scale<float>"));
  const GraphNode node = must(scale.add_to_graph(graph, {}, one, values, 2.0F, 1));
  CHECK(fails_with(graph.set_arg_at(node, 1, 0, 2), Errc::argument_mismatch, "argument 1"));
  CHECK(succeeds(graph.set_arg_at(node, 1, 0, 3.0F)));
}

TEST_CASE_FIXTURE(Rig, "a graph cannot record an event of another device") {
  NEEDS_TWO_DEVICES();
  const auto event = must(Event::create(test::open_device(1)));
  CHECK(fails_with(graph.add_event_record({}, event), Errc::invalid_argument, "another context"));
}

TEST_CASE_FIXTURE(Rig, "graph memory cannot be captured in a conditional body") {
  auto branch = must(graph.add_if({}, must(graph.create_condition(1))));
  auto capture = must(GraphCapture::begin(stream, branch.bodies.at(0)));
  CHECK(fails_with(capture.allocate_graph_memory<unsigned>(stream, 1), Errc::not_supported,
                   "conditional body"));
  must(step.launch(stream, one, state, 1U));
  must(capture.end());
  CHECK(run(graph) == 1);
}

TEST_CASE_FIXTURE(Rig, "an update gives a node graph memory only while its order can be checked") {
  const auto first = must(graph.add_allocate<unsigned>({}, 1));
  const auto second = must(graph.add_allocate<unsigned>({first.node}, 1));
  const GraphNode fill = must(graph.add_fill({second.node}, first.memory, 5));
  const GraphNode refill = must(graph.add_fill({fill}, second.memory, 6));
  const GraphNode use = must(step_buffer.add_to_graph(graph, {refill}, one, state, state));
  const GraphNode last =
      must(graph.add_free({must(graph.add_free({use}, first.memory))}, second.memory));
  must(step_buffer.set_graph_node_params(graph, use, one, state, first.memory));
  auto executable = must(graph.instantiate());
  CHECK(run(executable) == 5);

  must(graph.add_empty({last}));
  CHECK(fails_with(executable.set_arg(use, 1, second.memory), Errc::update_refused, "edited"));
  CHECK(run(executable) == 5);
}

TEST_CASE_FIXTURE(Rig, "a graph that leaves memory allocated takes no part in an update") {
  auto executable = must(chain({1}).instantiate());
  must(graph.add_allocate<unsigned>({}, 1));
  CHECK(fails_with(executable.update(graph), Errc::update_refused, "does not free"));
  CHECK(run(executable) == 1);
}

TEST_CASE_FIXTURE(Rig, "a graph with priorities is updated only from one with the same edges") {
  const auto build = [&](bool joined) {
    auto made = must(Graph::create(device));
    const GraphNode first = must(step.add_to_graph(made, {}, {.priority = -1}, state, 1U));
    add_step(made, joined ? Nodes{first} : Nodes{}, 2);
    return made;
  };
  auto executable = must(build(true).instantiate());
  CHECK(
      fails_with(executable.update(build(false)), Errc::update_refused, "clusters or priorities"));
  CHECK(run(executable) == steps({1, 2}));
}

TEST_CASE_FIXTURE(Rig, "an update that makes a node cooperative is refused") {
  auto executable = must(chain({1}).instantiate());
  must(step.add_to_graph(graph, {}, {.cooperative = true}, state, 2U));
  CHECK(fails_with(executable.update(graph), Errc::update_refused, "step_scalar"));
  CHECK(run(executable) == 1);
}

TEST_CASE_FIXTURE(Rig, "an update that the driver refuses for no known reason is still refused") {
  SIMULATED_ONLY();
  auto executable = must(chain({1}).instantiate());
  test::driver().fail_call("cuGraphExecUpdate", CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  CHECK(
      fails_with(executable.update(chain({2})), Errc::update_refused, "cannot update such a node"));
  CHECK(run(executable) == 1);
}

TEST_CASE_FIXTURE(Rig, "a graph whose failed change cannot be taken back is unusable") {
  SIMULATED_ONLY();
  test::Hook hook;
  test::driver().keep_failing("cuGraphDestroyNode", CUDA_ERROR_UNKNOWN);
  SUBCASE("a half-made node") {
    test::driver().keep_failing("cuGraphKernelNodeSetAttribute", CUDA_ERROR_UNKNOWN);
    CHECK(
        fails_with(step.add_to_graph(graph, {}, {.priority = -1}, state, 1U), Errc::driver_error));
  }
  SUBCASE("a discarded capture") {
    const auto capture = must(GraphCapture::begin(stream, graph));
    must(step.launch(stream, one, state, 1U));
  }
  test::driver().stop_failing();
  CHECK(hook.take().size() == 1);
  CHECK(fails_with(graph.instantiate(), Errc::invalid_state, "unusable"));
}

TEST_CASE_FIXTURE(Rig, "batching ends if only the patchable copy refuses an update") {
  SIMULATED_ONLY();
  test::Hook hook;
  const GraphNode fill = must(graph.add_fill({}, state, 1));
  add_step(graph, {fill}, 2);
  auto executable = must(graph.instantiate(batched));
  test::driver().fail_call("cuGraphExecNodeSetParams", CUDA_ERROR_UNKNOWN, 2);
  must(executable.set_fill(fill, state, 3));
  CHECK(hook.take().size() == 1);
  CHECK(!must(executable.batching()).active);
  CHECK(run(executable) == steps({3, 2}));
}

TEST_CASE_FIXTURE(Rig, "changes that cannot reach a native handle go out with the next launch") {
  SIMULATED_ONLY();
  test::Hook hook;
  const GraphNode node = add_step(graph, {}, 1);
  auto executable = must(graph.instantiate());
  must(executable.set_arg(node, 1, 2U));
  test::driver().keep_failing("cuGraphExecKernelNodeSetParams", CUDA_ERROR_UNKNOWN);
  CHECK(executable.native_handle() != nullptr);
  test::driver().stop_failing();
  CHECK(hook.take().size() == 1);
  CHECK(run(executable) == 2);
}

TEST_SUITE_END();
}  // namespace graph_test
