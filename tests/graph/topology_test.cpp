// What a graph knows of its own nodes and edges, and how few driver calls that leaves.
#include <random>
#include <set>
#include <tuple>

#include "graph/graph_state.hpp"
#include "graph/order.hpp"
#include "graph/rig.hpp"
#include "support/allocations.hpp"

namespace {

using namespace graph_test;

using EdgeSet = std::set<std::tuple<GraphNode, GraphNode, EdgeKind>>;

EdgeSet edge_set(const Graph& graph) {
  EdgeSet all;
  for (const GraphEdge& edge : must(graph.edges())) all.emplace(edge.from, edge.to, edge.kind);
  return all;
}

/// Whether a path leads from `from` to `to`, by brute force.
bool has_path(const EdgeSet& edges, GraphNode from, GraphNode to, bool may_begin_early) {
  std::set<GraphNode> reached{from};
  for (std::size_t before = 0; before != reached.size();) {
    before = reached.size();
    for (const auto& [earlier, later, kind] : edges) {
      const bool early = earlier == from && kind == EdgeKind::launch_completion;
      if (reached.contains(earlier) && (may_begin_early || !early)) reached.insert(later);
    }
  }
  return reached.contains(to);
}

/// A graph without a cycle, edited at random, beside a model of its edges.
struct RandomGraph : Rig {
  void edit() {
    const GraphNode to = nodes.empty() ? GraphNode() : nodes[random() % nodes.size()];
    switch (nodes.size() < 3 ? 0 : random() % 8) {
      case 0:
      case 1:
        return add(random() % 2 == 0);
      case 2:
        must(graph.remove_node(to));
        std::erase(nodes, to);
        std::erase_if(edges, [&](const auto& edge) {
          return std::get<0>(edge) == to || std::get<1>(edge) == to;
        });
        return;
      default:
        return toggle_edge();
    }
  }

  void add(bool captured) {
    Nodes after;
    std::ranges::sample(nodes, std::back_inserter(after), static_cast<int>(random() % 7), random);
    if (captured) {
      auto capture = must(GraphCapture::begin(stream, graph, after));
      must(step.launch(stream, one, state, 1U));
      nodes.push_back(must(capture.last_node()));
      must(capture.end());
    } else {
      nodes.push_back(add_step(graph, after, 1));
    }
    for (const GraphNode from : after) edges.emplace(from, nodes.back(), EdgeKind::full);
  }

  void toggle_edge() {
    Nodes ends;  // In the order of `nodes`, which rules out a cycle.
    std::ranges::sample(nodes, std::back_inserter(ends), 2, random);
    const auto joins = [&](const auto& edge) {
      return std::get<0>(edge) == ends[0] && std::get<1>(edge) == ends[1];
    };
    const bool had = std::erase_if(edges, joins) != 0;
    REQUIRE(graph.remove_edge(ends[0], ends[1]).has_value() == had);
    if (had) return;
    const EdgeKind kind = random() % 3 == 0 ? EdgeKind::launch_completion : EdgeKind::full;
    must(graph.add_edge(ends[0], ends[1], kind));
    edges.emplace(ends[0], ends[1], kind);
  }

  std::mt19937 random{3};
  Nodes nodes;
  EdgeSet edges;
};

/// The driver calls that `work` makes.
template <class Work>
std::uint64_t calls_of(Work work, std::string_view name = "") {
  const test::CallCounter calls(name);
  work();
  return calls.count();
}

}  // namespace

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(RandomGraph, "a graph's own edges are the driver's after random edits") {
    for (int i = 0; i < 400; ++i) {
      edit();
      if (i % 10 == 0) REQUIRE(edge_set(graph) == edges);
    }
    CHECK(edges.size() > 20);
    CHECK(edge_set(graph) == edges);
    graph.native_handle();  // From now on, the driver is asked.
    CHECK(edge_set(graph) == edges);
  }

  TEST_CASE_FIXTURE(RandomGraph, "the order of two nodes is what a search of all paths gives") {
    for (int round = 0; round < 8; ++round) {
      for (int i = 0; i < 15; ++i) edit();
      detail::Scope scope;
      const auto order = must(detail::NodeOrder::of(must(detail::open(graph, scope)).graph()));
      REQUIRE_FALSE(order.has_cycle());
      for (const GraphNode from : nodes) {
        for (const GraphNode to : nodes) {
          const auto earlier = detail::Access::state(from).index;
          const auto later = detail::Access::state(to).index;
          REQUIRE(order.starts_before(earlier, later) == has_path(edges, from, to, true));
          REQUIRE(order.ends_before(earlier, later) == has_path(edges, from, to, false));
        }
      }
    }
  }

  TEST_CASE_FIXTURE(Rig, "a graph does not ask the driver about the edges that it made") {
    SIMULATED_ONLY();
    const Nodes nodes = add_chain(graph, Words(50, 1));
    const auto use = [&] {
      CHECK(must(graph.edges()).size() == 49);
      must(graph.remove_edge(nodes[20], nodes[21]));
      must(graph.add_edge(nodes[20], nodes[21]));
      must(must(graph.instantiate()).update(graph));
    };
    CHECK(calls_of(use, "cuGraphNodeGetDependencies") == 0);
    CHECK(calls_of(use, "cuGraphKernelNodeGetParams") == 0);
  }

  TEST_CASE_FIXTURE(Rig, "an edit takes as many driver calls in a large graph as in a small one") {
    SIMULATED_ONLY();
    const auto calls_at = [&](std::size_t size, bool exposed) {
      Graph large = must(Graph::create(device));
      const Nodes nodes = add_chain(large, Words(size, 1));
      if (exposed) large.native_handle();
      return calls_of([&] {
        must(large.remove_edge(nodes[3], nodes[4]));
        must(large.add_edge(nodes[2], nodes[4]));
        must(large.remove_node(nodes[3]));
        add_step(large, {nodes.back()}, 2);
      });
    };
    CHECK(calls_at(100, false) == calls_at(10, false));
    CHECK(calls_at(100, true) == calls_at(10, true));
  }

  TEST_CASE_FIXTURE(Rig, "a capture into a graph does not read the nodes that were there") {
    SIMULATED_ONLY();
    Nodes last;
    const auto segment = [&] {
      auto capture = must(GraphCapture::begin(stream, graph, last));
      must(step.launch(stream, one, state, 1U));
      must(state.fill(stream, 2));
      last = must(capture.last_nodes());
      must(capture.end());
    };
    segment();
    const std::uint64_t second = calls_of(segment);
    for (int i = 0; i < 20; ++i) segment();
    CHECK(calls_of(segment) == second);
    CHECK(must(graph.edges()).size() == 45);
  }

  TEST_CASE_FIXTURE(Rig, "an update from a capture reads no node back") {
    SIMULATED_ONLY();
    const auto capture_steps = [&](unsigned count) {
      auto capture = must(GraphCapture::begin(stream));
      for (unsigned i = 0; i < count; ++i) must(step.launch(stream, one, state, i));
      return must(capture.end());
    };
    const auto calls_at = [&](unsigned count) {
      auto executable = must(capture_steps(count).instantiate());
      const Graph next = capture_steps(count);
      return calls_of([&] { must(executable.update(next)); });
    };
    CHECK(calls_at(100) == calls_at(10));
  }

  TEST_CASE_FIXTURE(Rig, "an update asks the driver nothing about the order of graph memory") {
    SIMULATED_ONLY();
    auto capture = must(GraphCapture::begin(stream));
    const auto first = must(capture.allocate_graph_memory<unsigned>(stream, 1));
    const auto second = must(capture.allocate_graph_memory<unsigned>(stream, 1));
    must(step.launch(stream, one, first, 1U));
    const GraphNode between = must(capture.last_node());
    must(capture.free_graph_memory(stream, first));
    must(step.launch(stream, one, second, 1U));
    const GraphNode after = must(capture.last_node());
    must(capture.free_graph_memory(stream, second));
    auto executable = must(must(capture.end()).instantiate());

    const test::CallCounter calls;
    CHECK(succeeds(executable.set_arg(between, 0, second)));
    CHECK(fails_with(executable.set_arg(after, 0, first), Errc::invalid_argument, "frees it"));
    CHECK(calls.count() == 0);
  }

  TEST_CASE_FIXTURE(Rig, "a plain launch becomes the same node on the fast and the checked path") {
    const LaunchConfig config{.grid = {2, 3}, .block = {4, 2}, .shared_bytes = 16};
    const auto mixed = must(library.kernel("echo_mixed"));
    const auto out = must(Buffer<kernels::Mixed>::allocate(stream, 1));
    const auto make = [&](auto place) {
      return place('q', 0.5, short{-3}, kernels::Triple{1, 2.0F, 'z'}, state, true, out);
    };
    // A graph's first node takes the checked path, as the graph does not hold the code yet.
    Nodes nodes;
    for (int i = 0; i < 2; ++i) {
      nodes.push_back(must(make(
          [&](const auto&... args) { return mixed.add_to_graph(graph, {}, config, args...); })));
    }
    auto capture = must(GraphCapture::begin(stream, graph));
    must(make([&](const auto&... args) { return mixed.launch(stream, config, args...); }));
    nodes.push_back(must(capture.last_node()));
    must(capture.end());
    const KernelNodeInfo checked = must(graph.kernel_node(nodes.front()));
    for (int pass = 0; pass < 2; ++pass) {
      for (const GraphNode node : nodes) {
        const KernelNodeInfo info = must(graph.kernel_node(node));
        CHECK(info.config == config);
        // The struct's padding is not compared.
        for (const std::size_t i : {0, 1, 2, 4, 5, 6})
          CHECK(info.arguments[i] == checked.arguments[i]);
      }
      graph.native_handle();  // The second pass reads what the driver has.
    }
  }

  TEST_CASE_FIXTURE(Rig, "adding a node leaves another stream's global capture intact") {
    const auto frames = must(Library::load_file(device, test::kernel_path("frames.fatbin")));
    const auto with_frame = must(frames.kernel("frame_16000"));
    // From then on the graph holds the code, and nodes take the fast path.
    must(must(frames.kernel("frame_1000")).add_to_graph(graph, {}, one, state, 1U));
    auto capture = must(GraphCapture::begin(other, CaptureMode::global));
    for (int i = 0; i < 3000; ++i) must(with_frame.add_to_graph(graph, {}, one, state, 1U));
    CHECK(succeeds(capture.end()));
  }

  TEST_CASE_FIXTURE(Rig, "building and capturing allocate far less than once a node") {
    const auto build = [&] {
      Graph made = must(Graph::create(device));
      GraphNode last = add_step(made, {}, 1);
      for (int i = 0; i < 500; ++i) last = add_step(made, {last}, 1);
      auto capture = must(GraphCapture::begin(stream));
      for (int i = 0; i < 500; ++i) must(step.launch(stream, one, state, 1U));
      must(capture.end());
    };
    SIMULATED_ONLY();
    build();
    const test::AllocationCounter counter;
    build();
    const std::uint64_t allocations = counter.count();
    CHECK(allocations < 100);
  }

  TEST_CASE_FIXTURE(Rig, "a conditional node goes with the nodes that are in its bodies now") {
    const auto add_if = [&](Graph& to) {
      return must(to.add_if({}, must(to.create_condition(1))));
    };
    ConditionalNode outer = add_if(graph);
    ConditionalNode inner = add_if(outer.bodies[0]);
    const GraphNode deep = add_step(inner.bodies[0], {}, 1);
    must(outer.bodies[0].remove_node(add_step(outer.bodies[0], {}, 2)));
    const GraphNode outside = add_step(graph, {}, 3);  // It has the removed node's index.
    must(graph.remove_node(outer.node));
    CHECK(fails_with(graph.kind(deep), Errc::not_found));
    CHECK(fails_with(graph.kind(inner.node), Errc::not_found));
    CHECK(must(graph.nodes()) == Nodes{outside});
  }

  TEST_CASE_FIXTURE(Rig, "set_fill names the kind of a node that is no fill, whatever the value") {
    const auto wide = must(Buffer<double>::allocate(stream, 2));
    CHECK(fails_with(graph.set_fill(add_step(graph, {}, 1), wide, 0.1), Errc::invalid_argument,
                     "kind is kernel"));
  }

  TEST_CASE_FIXTURE(Rig, "only a batched executable has a second CUgraphExec") {
    SIMULATED_ONLY();
    add_chain(graph, Words(30, 1));
    const auto plain = must(graph.instantiate());
    CHECK(test::driver().live(test::Object::executable) == 1);
    CHECK(test::driver().live(test::Object::graph) == 1);
    const auto batching = must(graph.instantiate(batched));
    CHECK(test::driver().live(test::Object::executable) == 3);
  }

  TEST_CASE_FIXTURE(Rig, "a replaced buffer waits only for the stream of the last launch") {
    SIMULATED_ONLY();
    const auto calls_at = [&](int stream_count) {
      Graph reader = must(Graph::create(device));
      const GraphNode node = must(step_buffer.add_to_graph(reader, {}, one, state, word(1)));
      auto executable = must(reader.instantiate());
      std::vector<Stream> streams;
      while (std::ssize(streams) < stream_count) {
        must(executable.launch(streams.emplace_back(must(Stream::create(device)))));
      }
      must(device.sync());
      must(executable.set_arg(node, 1, word(2)));
      must(executable.launch(stream));
      const auto fresh = word(3);
      return calls_of([&] { must(executable.set_arg(node, 1, fresh)); });
    };
    CHECK(calls_at(40) == calls_at(4));
  }
}
