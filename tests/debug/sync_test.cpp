// Finding the kernel that faulted. A fault ends its context, so each is in a process of its own.
#include "operation/pointers.hpp"

using namespace safecu;
using namespace test;

namespace {

Verdict passes_with_sync(void (*scenario)()) {
  return run_child(scenario, {"SAFECU_DEBUG=sync"}).passed();
}

/// Three nodes side by side, of which the second launches `middle`.
Graph three_nodes(const Rig& rig, const char* middle) {
  Graph graph = must(Graph::create(rig.device));
  for (const char* name : {"no_parameters", middle, "no_parameters"})
    must(rig.kernel(name).add_to_graph(graph, {}, one_thread));
  return graph;
}

Verdict blames(const Result<void>& result, std::string_view culprit) {
  if (!result && contains(result.error().message(), {"earlier work"}))
    return {false, result.error().message()};
  return fails_with(result, Errc::context_lost, culprit, " faulted");
}

}  // namespace

TEST_SUITE("debug") {
  TEST_CASE("a fault that a later call hears of is called one of earlier work") {
    const auto scenario = [] {
      const Rig rig;
      rig.warm_up();
      must(rig.kernel("fault").launch(rig.stream, one_thread));
      CHECK(fails_with(rig.stream.sync(), Errc::context_lost, "earlier work", "SAFECU_DEBUG=sync"));
      CHECK(fails_with(rig.kernel("no_parameters").launch(rig.stream, one_thread),
                       Errc::context_lost, "earlier work"));
    };
    CHECK(run_child(scenario).passed());
  }

  TEST_CASE("SAFECU_DEBUG=sync names the kernel or the raw work that faulted") {
    CHECK(passes_with_sync([] {
      const Rig rig;
      rig.warm_up();
      CHECK(blames(rig.kernel("fault").launch(rig.stream, one_thread), "kernel fault"));
    }));
    CHECK(passes_with_sync([] {
      const Rig rig;
      const CUfunction fault = must(rig.kernel("fault").function());
      const auto launch = [&](CUstream on) {
        return raw().LaunchKernel(fault, 1, 1, 1, 1, 1, 1, 0, on, nullptr, nullptr);
      };
      const auto then_fail = [&](CUstream on) { return launch(on) == CUDA_SUCCESS ? 1 : 2; };
      CHECK(blames(rig.stream.enqueue(then_fail), "the raw work of enqueue"));
    }));
    CHECK(passes_with_sync([] {
      const Rig rig;
      rig.warm_up();
      const RawContext context;
      must(raw().LaunchKernel(must(rig.kernel("fault").function()), 1, 1, 1, 1, 1, 1, 0,
                              rig.stream.native_handle(), nullptr, nullptr));
      CHECK(fails_with(rig.kernel("no_parameters").launch(rig.stream, one_thread),
                       Errc::context_lost, "earlier work", "raw launch"));
    }));
  }

  TEST_CASE("SAFECU_DEBUG=sync names the node that faulted") {
    CHECK(passes_with_sync([] {
      const Rig rig;
      CHECK(blames(must(three_nodes(rig, "fault").instantiate()).launch(rig.stream),
                   "node 1 (kernel fault)"));
    }));
    CHECK(passes_with_sync([] {
      const Rig rig;
      auto executable = must(three_nodes(rig, "no_parameters").instantiate());
      must(executable.launch(rig.stream));
      must(executable.update(three_nodes(rig, "fault")));
      CHECK(blames(executable.launch(rig.stream), "node 1 (kernel fault)"));
    }));
    CHECK(passes_with_sync([] {
      const Rig rig;
      const Graph graph = three_nodes(rig, "no_parameters");
      auto executable = must(graph.instantiate({.batch_updates = true}));
      must(rig.kernel("fault").set_graph_node_params(executable, must(graph.nodes())[2],
                                                     one_thread));
      CHECK(blames(executable.launch(rig.stream), "node 2 (kernel fault)"));
    }));
    CHECK(passes_with_sync([] {
      const Rig rig;
      Graph graph = three_nodes(rig, "no_parameters");
      auto branch = must(graph.add_if({}, must(graph.create_condition(1))));
      must(branch.bodies[0].add_child_graph({}, three_nodes(rig, "fault")));
      CHECK(blames(must(graph.instantiate()).launch(rig.stream),
                   "node 0 (child_graph) in body 0 of node 3 (conditional), whose kernels are "
                   "fault, no_parameters,"));
    }));
    CHECK(passes_with_sync([] {
      const Rig rig;
      Graph graph = three_nodes(rig, "fault");
      must(graph.add_allocate<int>({}, 1));
      CHECK(blames(must(graph.instantiate()).launch(rig.stream), "cannot tell which"));
    }));
  }

  TEST_CASE("SAFECU_DEBUG=sync leaves graphs, captures and results as they were") {
    CHECK(passes_with_sync([] {
      const Pointers rig;
      const LibraryKernel step = rig.kernel("step_scalar");
      auto capture = must(GraphCapture::begin(rig.stream));
      for (const unsigned value : {1U, 2U})
        must(step.launch(rig.stream, one_thread, rig.state, value));
      const Graph graph = must(capture.end());
      const std::vector<GraphNode> nodes = must(graph.nodes());
      auto executable = must(graph.instantiate());
      must(executable.update(graph));
      graph.native_handle();
      CHECK(must(graph.nodes()) == nodes);
      CHECK(must(graph.edges()) == std::vector<GraphEdge>{{nodes[0], nodes[1]}});
      must(executable.set_arg(nodes[1], 1, 3U));
      must(executable.launch(rig.stream));
      CHECK(must(rig.stream.is_done()));
      CHECK(rig.take() == kernels::step(1, 3));
    }));
  }
}
