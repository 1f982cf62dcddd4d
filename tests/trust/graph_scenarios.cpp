// The scenarios with graphs. Their nodes form chains, so the order of the steps is known.
#include <safecu/graph/unsafe.hpp>

#include "trust/injection.hpp"

namespace trust {

using namespace safecu;
using namespace test;

namespace {

/// A graph, and a word for its nodes to work on.
struct Chain {
  explicit Chain(Rig& on) : rig(on) {}

  GraphNode add(Graph& to, Dependencies after, unsigned value, const LaunchConfig& config = {}) {
    return STEP(scalar.add_to_graph(to, after, config, state, value));
  }

  /// What one launch makes of zero.
  unsigned run(ExecutableGraph& executable) const {
    STEP(state.fill(rig.stream, 0));
    STEP(executable.launch(rig.stream));
    return read(rig.stream, state);
  }

  unsigned run(const Graph& whole) const {
    ExecutableGraph executable = STEP(whole.instantiate());
    return run(executable);
  }

  Rig& rig;
  LibraryKernel scalar = STEP(rig.basic.kernel("step_scalar"));
  LibraryKernel indirect = STEP(rig.basic.kernel("step_buffer"));
  Buffer<unsigned> state = STEP(Buffer<unsigned>::allocate(rig.stream, 1));
  Graph graph = STEP(Graph::create(rig.device));
};

/// Builds a node of each kind, and then changes each in the graph or in an executable.
void node_kinds(Rig& rig, bool in_executable) {
  Chain chain(rig);
  Graph& graph = chain.graph;
  const auto filled = STEP(Buffer<unsigned>::allocate(rig.stream, 1));
  const auto copied = STEP(Buffer<unsigned>::allocate(rig.stream, 1));
  const Event event = STEP(Event::create(rig.device));
  Graph child = STEP(Graph::create(rig.device));
  const GraphNode inner = chain.add(child, {}, 1);
  int calls = 0;

  const GraphNode fill = STEP(graph.add_fill({}, filled, 2));
  const GraphNode copy = STEP(graph.add_copy({fill}, copied, chain.state));
  const GraphNode kernel =
      STEP(chain.indirect.add_to_graph(graph, {copy}, one_thread, chain.state, filled));
  const GraphNode nested = STEP(graph.add_child_graph({kernel}, child));
  const GraphNode host = STEP(graph.add_host_callback({nested}, [&] { calls += 1; }));
  const GraphNode record = STEP(graph.add_event_record({host}, event));
  STEP(graph.add_empty({STEP(graph.add_event_wait({record}, event))}));
  ExecutableGraph executable = STEP(graph.instantiate());
  STEP(executable.upload(rig.stream));

  UpdatableGraph& target = in_executable ? static_cast<UpdatableGraph&>(executable) : graph;
  STEP(target.set_fill(fill, filled, 3));
  STEP(target.set_copy(copy, copied, filled));
  STEP(target.set_arg(kernel, 1, copied));
  STEP(child.set_arg(inner, 1, 4U));
  STEP(target.set_child_graph(nested, child));
  STEP(target.set_host_callback(host, [&] { calls += 10; }));
  STEP(target.set_event(record, STEP(Event::create(rig.device))));
  STEP(target.keep_alive(event));
  CHECK(chain.run(executable) == (in_executable ? steps({3, 4}) : steps({2, 1})));
  CHECK(chain.run(graph) == (in_executable ? steps({2, 1}) : steps({3, 4})));
  CHECK(calls == 11);
}

void editing(Rig& rig) {
  Chain chain(rig);
  Graph& graph = chain.graph;
  const GraphNode first = chain.add(graph, {}, 1);
  const GraphNode second = chain.add(graph, {first}, 2);
  const GraphNode third = chain.add(graph, {second}, 3);
  ExecutableGraph before = STEP(graph.instantiate());
  STEP(before.set_arg(second, 1, 7U));
  STEP(graph.remove_edge(second, third));
  STEP(graph.remove_node(second));
  STEP(graph.add_edge(third, first));
  CHECK(STEP(graph.nodes()).size() == 2);
  CHECK(STEP(graph.edges()) == std::vector<GraphEdge>{{third, first}});
  CHECK(STEP(graph.kind(first)) == NodeKind::kernel);
  CHECK(STEP(graph.find_kernel_nodes("scalar")).size() == 2);
  CHECK(contains(STEP(graph.to_dot()), {"digraph"}));

  Graph clone = STEP(graph.clone());
  STEP(clone.set_arg(STEP(clone.find_in_clone(first)), 1, 5U));
  CHECK(chain.run(clone) == steps({3, 5}));
  CHECK(chain.run(before) == steps({1, 7, 3}));
}

void launch_attributes(Rig& rig) {
  Chain chain(rig);
  const LaunchConfig first{.grid = 3, .cluster = 2, .priority = -1};
  const LaunchConfig second{.grid = 3, .cooperative = true, .priority = -2};
  const GraphNode node = chain.add(chain.graph, {}, 1, first);
  ExecutableGraph executable = STEP(chain.graph.instantiate());
  STEP(chain.scalar.set_graph_node_params(chain.graph, node, second, chain.state, 2U));
  STEP(chain.graph.native_node(node));  // From here on the driver's own values are read.
  CHECK(STEP(chain.graph.kernel_node(node)).config == second);
  CHECK(STEP(chain.graph.nodes()).size() == 1);
  CHECK(chain.run(executable) == 1);
  CHECK(chain.run(chain.graph) == 2);
}

void whole_updates(Rig& rig) {
  Chain chain(rig);
  const GraphNode first = chain.add(chain.graph, {}, 1);
  const GraphNode second = chain.add(chain.graph, {first}, 2);
  ExecutableGraph executable = STEP(chain.graph.instantiate());
  STEP(executable.set_enabled(first, false));
  STEP(chain.graph.set_arg(second, 1, 3U));
  STEP(executable.update(chain.graph));
  CHECK(chain.run(executable) == 3);

  Graph other = STEP(Graph::create(rig.device));
  const GraphNode last = chain.add(other, {chain.add(other, {}, 4)}, 5);
  STEP(executable.update(other));
  STEP(executable.set_enabled(first, true));
  const auto input = word(rig.stream, 6);
  STEP(chain.indirect.set_graph_node_params(executable, second, one_thread, chain.state, input));
  CHECK(chain.run(executable) == steps({4, 6}));

  chain.add(other, {last}, 7);
  CHECK(STEP(executable.update_or_reinstantiate(other)) == UpdateOutcome::reinstantiated);
  STEP(executable.set_arg(last, 1, 8U));
  CHECK(executable.native_handle() != nullptr);
  STEP(executable.set_grid(last, 2));
  CHECK(chain.run(executable) == steps({4, 8, 7}));
}

void graph_memory(Rig& rig) {
  Chain chain(rig);
  Graph& graph = chain.graph;
  const auto freed = STEP(graph.add_allocate<unsigned>({}, 1));
  const auto left = STEP(graph.add_allocate<unsigned>({freed.node}, 1));
  const GraphNode fill = STEP(graph.add_fill({left.node}, freed.memory, 2));
  const GraphNode copy = STEP(graph.add_copy({fill}, left.memory, freed.memory));
  const GraphNode kernel =
      STEP(chain.indirect.add_to_graph(graph, {copy}, one_thread, chain.state, freed.memory));
  STEP(graph.add_free({kernel}, freed.memory));
  ExecutableGraph executable = STEP(graph.instantiate());
  STEP(executable.set_arg(kernel, 1, left.memory));
  CHECK(chain.run(executable) == 2);
}

void conditionals(Rig& rig) {
  Chain chain(rig);
  Graph& graph = chain.graph;
  const Library steering = STEP(Library::load_file(rig.device, kernel_path("graphs.fatbin")));
  const auto remaining = word(rig.stream, 2);
  const GraphCondition again = STEP(graph.create_condition(1));
  const GraphCondition yes = STEP(graph.create_condition(1));
  ConditionalNode loop = STEP(graph.add_while({}, again));
  const GraphNode inner = chain.add(loop.bodies[0], {}, 1);
  const LibraryKernel count_down = STEP(steering.kernel("count_down"));
  STEP(count_down.add_to_graph(loop.bodies[0], {inner}, one_thread, again, remaining));
  ConditionalNode branch = STEP(graph.add_if({loop.node}, yes));
  GraphCapture capture = STEP(GraphCapture::begin(rig.stream, branch.bodies[0]));
  STEP(chain.scalar.launch(rig.stream, one_thread, chain.state, 2U));
  STEP(capture.end());
  if (STEP(driver_version()) >= 12080) {
    const GraphCondition no = STEP(graph.create_condition(0));
    const GraphCondition beyond = STEP(graph.create_condition(2));
    ConditionalNode either = STEP(graph.add_if_else({branch.node}, no));
    ConditionalNode choice = STEP(graph.add_switch({either.node}, beyond, 2));
    chain.add(either.bodies[0], {}, 9);
    chain.add(choice.bodies[1], {}, 9);
  }
  ExecutableGraph executable = STEP(graph.instantiate());
  STEP(executable.set_arg(inner, 1, 3U));
  CHECK(chain.run(executable) == steps({3, 3, 2}));
}

void captures(Rig& rig) {
  Chain chain(rig);
  const Stream side = STEP(Stream::create(rig.device));
  std::optional<Buffer<unsigned>> dropped = word(rig.stream, 0);
  int calls = 0;
  GraphCapture capture = STEP(GraphCapture::begin(rig.stream, CaptureMode::global));
  dropped.reset();
  STEP(chain.scalar.launch(rig.stream, one_thread, chain.state, 1U));
  const GraphNode first = STEP(capture.last_node());
  STEP(side.wait(rig.stream));
  {
    const auto input = word(side, 2);
    const auto scratch = STEP(capture.allocate_graph_memory<unsigned>(side, 1));
    STEP(scratch.copy_from(side, input));
    STEP(chain.indirect.launch(side, one_thread, chain.state, scratch));
    STEP(capture.free_graph_memory(side, scratch));
  }
  STEP(side.launch_host_callback([&] { ++calls; }));
  CHECK(STEP(capture.last_nodes(side)).size() == 1);
  STEP(rig.stream.wait(side));
  STEP(rig.stream.keep_alive(chain.state));
  Graph graph = STEP(capture.end());
  STEP(graph.set_arg(first, 1, 3U));
  drop(rig.basic);
  CHECK(chain.run(graph) == steps({3, 2}));
  CHECK(calls == 1);
}

void hidden_pointers(Rig& rig) {
  Chain chain(rig);
  const Stream side = STEP(Stream::create(rig.device));
  const auto copy = [](CUstream on, unsigned* to, const unsigned* from) {
    return raw().MemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
                             sizeof *to, on);
  };
  Buffer<unsigned> scratch = word(rig.stream, 0);
  const Buffer<unsigned> seven = word(side, 7);
  STEP(rig.stream.wait(side));
  STEP(rig.stream.enqueue(copy, scratch, seven));

  GraphCapture capture = STEP(GraphCapture::begin(rig.stream));
  const LibraryKernel in_struct = STEP(rig.basic.kernel("step_indirect"));
  STEP(in_struct.launch(rig.stream, one_thread,
                        uses(kernels::Indirect{scratch.data(), 1}, seven.as_const())));
  STEP(rig.stream.enqueue(copy, chain.state, scratch.as_const()));
  drop(scratch);
  const Graph graph = STEP(capture.end());
  CHECK(STEP(graph.races()).empty());
  CHECK(chain.run(graph) == steps({7, 1}));
}

void discarded_captures(Rig& rig) {
  Chain chain(rig);
  const Stream side = STEP(Stream::create(rig.device));
  const GraphNode first = chain.add(chain.graph, {}, 1);
  for (const bool existing : {false, true}) {
    GraphCapture capture = STEP(existing ? GraphCapture::begin(rig.stream, chain.graph, {first})
                                         : GraphCapture::begin(rig.stream));
    STEP(side.wait(rig.stream));
    STEP(chain.scalar.launch(side, one_thread, chain.state, 9U));
    drop(capture);
    STEP(collect());  // Tries again if the drop has failed.
  }
  GraphCapture capture = STEP(GraphCapture::begin(rig.stream, chain.graph, {first}));
  STEP(chain.scalar.launch(rig.stream, one_thread, chain.state, 2U));
  CHECK(chain.run(STEP(capture.end())) == steps({1, 2}));
}

void graphs_of_others(Rig& rig) {
  Chain chain(rig);
  const Entered entered(rig.device);
  const CUstream stream = rig.stream.native_handle();
  CUgraph native = nullptr;
  STEP(raw().StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  STEP(chain.indirect.launch(rig.stream, one_thread, chain.state, word(rig.stream, 1)));
  STEP(raw().StreamEndCapture(stream, &native));
  const Graph owner = STEP(unsafe::adopt_graph(rig.device, native));
  {
    Graph borrowed = STEP(unsafe::borrow_graph(rig.device, native));
    const GraphNode found = STEP(borrowed.find_kernel_nodes("step_buffer")).at(0);
    const GraphNode added = chain.add(borrowed, {found}, 2);
    STEP(borrowed.set_arg(added, 1, 3U));
    STEP(borrowed.keep_alive(chain.state));
  }
  CHECK(chain.run(owner) == steps({1, 3}));
}

void batched(Rig& rig, unsigned nodes) {
  Chain chain(rig);
  const Stream side = STEP(Stream::create(rig.device));
  std::vector<GraphNode> all{chain.add(chain.graph, {}, 0)};
  while (all.size() < nodes) all.push_back(chain.add(chain.graph, {all.back()}, 0));
  ExecutableGraph executable = STEP(chain.graph.instantiate({.batch_updates = true}));
  STEP(chain.state.fill(rig.stream, 0));
  STEP(side.wait(rig.stream));

  // Steps by patch, on two streams, of which the third changes only scalars. Then one by the host.
  unsigned expected = 0;
  for (unsigned round = 1; round <= 4; ++round) {
    const bool last_runs = round == 2 || round == 3;
    for (unsigned i = 0; i < nodes; ++i) {
      const unsigned value = i + std::min(round, 3U);
      STEP(executable.set_arg(all[i], 1, value));
      if (round == 1) STEP(executable.set_grid(all[i], 2));
      if (i + 1 != nodes || last_runs) expected = kernels::step(expected, value);
    }
    STEP(executable.set_enabled(all.back(), last_runs));
    STEP(executable.launch(round == 1 ? side : rig.stream));
  }
  CHECK(STEP(executable.batching()).patch_launches >= 3);
  drop(executable);
  CHECK(read(rig.stream, chain.state) == expected);
}

void device_updatable(Rig& rig) {
  Chain chain(rig);
  const GraphNode node = chain.add(chain.graph, {}, 1);
  CHECK(STEP(chain.graph.make_device_updatable(node)).handle != nullptr);
  ExecutableGraph executable = STEP(chain.graph.instantiate());
  STEP(executable.set_arg(node, 1, 2U));
  CHECK(chain.run(executable) == 2);
  STEP(chain.scalar.set_graph_node_params(executable, node, one_thread, chain.state, 3U));
  CHECK(chain.run(executable) == 3);
}

constexpr auto with_graphs = std::to_array<Scenario>({
    {"node kinds in a graph", [](Rig& rig) { node_kinds(rig, false); }},
    {"node kinds in an executable", [](Rig& rig) { node_kinds(rig, true); }},
    {"editing", editing},
    {"launch attributes", launch_attributes},
    {"whole updates", whole_updates},
    {"graph memory", graph_memory},
    {"conditionals", conditionals},
    {"captures", captures},
    {"hidden pointers", hidden_pointers},
    {"discarded captures", discarded_captures},
    {"graphs of others", graphs_of_others},
    {"batched", [](Rig& rig) { batched(rig, 20); }},
    {"device-updatable", device_updatable},
});

}  // namespace

std::span<const Scenario> graph_scenarios() { return with_graphs; }

}  // namespace trust
