// Graphs over which the real driver would crash, or lose the context.
#include <semaphore>
#include <thread>

#include "graph/rig.hpp"

using namespace graph_test;

namespace {

/// Two steps, joined by a launch_completion edge and through a copy node, which it returns.
GraphNode add_early_start(Rig& rig, Graph& graph) {
  const GraphNode first = rig.add_step(graph, {}, 1);
  const GraphNode copy = must(graph.add_copy({first}, rig.word(0), rig.state));
  must(graph.add_edge(first, rig.add_step(graph, {copy}, 2), EdgeKind::launch_completion));
  return copy;
}

}  // namespace

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(Rig, "each of a node's edges keeps its own kind when the node's flag changes") {
    SKIP_UNLESS(has_clusters(), "needs programmatic dependent launch");
    const GraphNode first = add_step(graph, {}, 1);
    const GraphNode fill = must(graph.add_fill({}, word(0), 1));
    const GraphNode last = add_step(graph, {first, fill}, 2);
    for (const bool early : {true, false}) {
      must(graph.set_config(last, {.programmatic_stream_serialization = early}));
      const EdgeKind kind = early ? EdgeKind::programmatic : EdgeKind::full;
      CHECK(must(graph.edges()) == std::vector<GraphEdge>{{first, last, kind}, {fill, last}});
    }
  }

  TEST_CASE_FIXTURE(Rig, "a graph with a conditional node runs while a copy of its child exists") {
    const GraphNode node = must(graph.add_child_graph({}, chain({1})));
    const Graph copy = must(graph.child_graph(node));
    must(graph.set_child_graph(must(graph.add_child_graph({node}, copy)), copy));
    must(graph.add_if({}, must(graph.create_condition())));
    CHECK(run(graph) == steps({1, 1}));
  }

  TEST_CASE_FIXTURE(Rig, "a graph with a launch_completion edge is not uploaded before a launch") {
    SKIP_UNLESS(has_clusters(), "needs programmatic dependent launch");
    Graph child = must(Graph::create(device));
    add_early_start(*this, child);
    SUBCASE("in the graph") { graph = must(child.clone()); }
    SUBCASE("in a child") { must(graph.add_child_graph({}, child)); }
    SUBCASE("in a body") {
      add_early_start(*this, must(graph.add_if({}, must(graph.create_condition(1)))).bodies[0]);
    }
    must(graph.add_fill({}, word(0), 1));
    auto executable = must(graph.instantiate(batched));
    CHECK_FALSE(must(executable.batching()).active);
    for (int launch = 0; launch < 2; ++launch) {
      must(executable.upload(other));
      CHECK(run(executable) == steps({1, 2}));
    }
  }

  TEST_CASE_FIXTURE(Rig, "what needs an upload of such a graph is refused") {
    SKIP_UNLESS(has_clusters(), "needs programmatic dependent launch");
    const GraphNode copy = add_early_start(*this, graph);
    auto executable = must(graph.instantiate());
    const auto copied = word(0);
    must(executable.set_copy(copy, copied, state));
    CHECK(
        fails_with(executable.set_enabled(copy, false), Errc::update_refused, "launch_completion"));
    CHECK(run(executable) == steps({1, 2}));
    CHECK(must(copied.to_vector(stream))[0] == 1);
    CHECK(succeeds(executable.set_enabled(copy, false)));

    must(graph.make_device_updatable(add_step(graph, {}, 3)));
    CHECK(fails_with(graph.instantiate(), Errc::not_supported, "launch_completion"));
  }

  TEST_CASE_FIXTURE(Rig, "a cooperative node cannot be disabled") {
    const GraphNode node = must(step.add_to_graph(graph, {}, {.cooperative = true}, state, 1U));
    for (const bool batch : {false, true}) {
      auto executable = must(graph.instantiate({.batch_updates = batch}));
      CHECK(fails_with(executable.set_enabled(node, false), Errc::not_supported, "cooperative"));
      CHECK(succeeds(executable.set_enabled(node, true)));
      CHECK(run(executable) == 1);
    }
  }

  // The driver instantiates this one, and crashes when it is updated from it.
  TEST_CASE_FIXTURE(Rig, "a cycle of nodes that do no work is refused beside a conditional node") {
    const Graph nothing = must(Graph::create(device));
    must(graph.add_if({}, must(graph.create_condition(1))));
    const GraphNode start = must(graph.add_empty({add_step(graph, {}, 1)}));
    const GraphNode end = must(graph.add_child_graph({start}, nothing));
    auto executable = must(graph.instantiate());
    must(graph.add_edge(end, start));
    CHECK(fails_with(executable.update(graph), Errc::invalid_argument, "cycle"));
    CHECK(run(executable) == 1);
    drop(executable);
    CHECK(fails_with(graph.instantiate(), Errc::invalid_argument, "cycle"));
  }

  TEST_CASE_FIXTURE(Rig, "a cycle in a child graph is refused") {
    Graph child = must(Graph::create(device));
    const GraphNode start = must(child.add_empty({}));
    const GraphNode end = must(child.add_empty({start}));
    const GraphNode node = must(graph.add_child_graph({}, child));
    auto executable = must(graph.instantiate());
    must(child.add_edge(end, start));
    CHECK(fails_with(executable.set_child_graph(node, child), Errc::invalid_argument, "cycle"));
  }

  TEST_CASE_FIXTURE(Rig, "bodies and child graphs nest 256 deep together, and no deeper") {
    Graph child = chain({7});
    for (int depth = 1; depth < 56; ++depth) {
      Graph outer = must(Graph::create(device));
      must(outer.add_child_graph({}, child));
      child = std::move(outer);
    }
    Graph body = std::move(must(graph.add_if({}, must(graph.create_condition(1)))).bodies[0]);
    const auto deeper = [&] { return body.add_if({}, must(body.create_condition(1))); };
    for (int depth = 1; depth < 200; ++depth) body = std::move(must(deeper()).bodies[0]);
    must(body.add_child_graph({}, child));
    body = std::move(must(deeper()).bodies[0]);
    CHECK(fails_with(body.add_child_graph({}, child), Errc::out_of_range, "257", "256"));
    for (int depth = 201; depth < 256; ++depth) body = std::move(must(deeper()).bodies[0]);
    CHECK(run(graph) == 7);
    CHECK(fails_with(deeper(), Errc::out_of_range, "257", "256"));
  }

  TEST_CASE_FIXTURE(Rig, "no update touches the nodes of a graph that a capture has destroyed") {
    const GraphNode fill = must(graph.add_fill({}, state, 1));
    Graph second = must(Graph::create(device));
    must(second.add_fill({}, state, 2));
    auto enabled = must(graph.instantiate());
    auto disabled = must(graph.instantiate());
    must(disabled.set_enabled(fill, false));
    auto capture = must(GraphCapture::begin(stream, graph));
    invalidate(stream);
    CHECK(fails_with(capture.end(), Errc::capture_invalidated));

    CHECK(fails_with(disabled.update(second), Errc::update_refused, "destroyed"));
    CHECK(run(disabled) == 0);
    must(enabled.update(second));
    CHECK(run(enabled) == 2);
  }

  // Driver 595 makes such calls after a kernel's fault. Here the test makes them in its place.
  TEST_CASE_FIXTURE(Rig, "a late call of a host callback finds it whole, or does nothing") {
    test::Watch watch;
    int calls = 0;
    std::binary_semaphore begun(0);
    std::binary_semaphore may_end(0);
    const GraphNode node = must(graph.add_host_callback({}, [&, kept = watch.token()] {
      ++calls;
      begun.release();
      may_end.acquire();
    }));
    test::Watch idle;
    must(graph.add_host_callback({}, [kept = idle.token()] {}));
    const test::RawContext context;
    CUDA_HOST_NODE_PARAMS host{};
    must(raw().GraphHostNodeGetParams(must(graph.native_node(node)), &host));

    std::thread late(host.fn, host.userData);
    begun.acquire();
    drop(graph);
    CHECK(eventually([&] { return !idle.alive(); }));
    CHECK(watch.alive());
    may_end.release();
    late.join();
    CHECK(eventually([&] { return !watch.alive(); }));

    Graph next = must(Graph::create(device));
    must(next.add_host_callback({}, [&] { ++calls; }));
    may_end.release();
    host.fn(host.userData);
    CHECK(calls == 1);
  }

  TEST_CASE_FIXTURE(Rig, "a capture into a body survives a host callback, which it refuses") {
    auto branch = must(graph.add_if({}, must(graph.create_condition(1))));
    auto capture = must(GraphCapture::begin(stream, branch.bodies[0]));
    CHECK(fails_with(stream.launch_host_callback([] {}), Errc::not_supported, "conditional body"));
    must(step.launch(stream, one, state, 3U));
    must(capture.end());
    CHECK(run(graph) == 3);
  }

  TEST_CASE_FIXTURE(Rig, "a graph that waits for an event of a running capture is not launched") {
    const Event event = must(Event::create(device));
    Graph waiting = must(Graph::create(device));
    add_step(waiting, {must(waiting.add_event_wait({}, event))}, 4);
    SUBCASE("in the graph") { graph = must(waiting.clone()); }
    SUBCASE("in a child") { must(graph.add_child_graph({}, waiting)); }
    auto executable = must(graph.instantiate());
    CHECK(run(executable) == 4);
    auto capture = must(GraphCapture::begin(other));
    must(other.record(event));
    CHECK(fails_with(executable.launch(stream), Errc::invalid_state, "running capture"));
    must(capture.end());
    CHECK(run(executable) == 4);
  }

  TEST_CASE_FIXTURE(Rig, "without the PTX compiler, the host sends all updates") {
    SIMULATED_ONLY();
    const Nodes nodes = add_chain(graph, Words(30, 0));
    test::driver().keep_failing("cuLibraryLoadData", CUDA_ERROR_JIT_COMPILATION_DISABLED);
    SUBCASE("batched") {}
    SUBCASE("device-updatable") { must(graph.make_device_updatable(nodes[0])); }
    auto executable = must(graph.instantiate(batched));
    test::driver().stop_failing();
    for (const GraphNode node : nodes) must(executable.set_arg(node, 1, 2U));
    CHECK(run(executable) == steps(Words(30, 2)));
    CHECK(must(executable.batching()).patch_launches == 0);
  }
}
