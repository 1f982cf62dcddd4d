// The scenarios in which graphs lie within captures, kernels or green contexts.
#include "trust/injection.hpp"

namespace trust {

using namespace safecu;
using namespace test;

namespace {

struct Counter {
  explicit Counter(Rig& on) : rig(on) {}

  Result<void> add(const Stream& on, unsigned value) const {
    return kernel.launch(on, one_thread, state, value);
  }

  unsigned run(ExecutableGraph& executable, const Stream& on) const {
    STEP(state.fill(on, 0));
    STEP(executable.launch(on));
    return read(on, state);
  }

  Rig& rig;
  LibraryKernel kernel = STEP(rig.basic.kernel("step_scalar"));
  Buffer<unsigned> state = STEP(Buffer<unsigned>::allocate(rig.stream, 1));
};

void control_in_a_capture(Rig& rig) {
  const Counter counter(rig);
  const Stream& stream = rig.stream;
  Graph child = STEP(Graph::create(rig.device));
  const GraphNode first =
      STEP(counter.kernel.add_to_graph(child, {}, one_thread, counter.state, 2U));
  STEP(counter.kernel.add_to_graph(child, {first}, one_thread, counter.state, 3U));
  ExecutableGraph component = STEP(child.instantiate());
  STEP(component.set_enabled(first, false));
  const Event event = STEP(Event::create(rig.device));
  // A failure may spoil the capture, so all of it is made again.
  const auto capture_all = [&]() -> Result<Graph> {
    auto capture = SAFECU_TRY(GraphCapture::begin(stream));
    const auto always = SAFECU_TRY(GraphCapture::create_condition(stream, 1));
    SAFECU_TRY(GraphCapture::add_if(stream, always,
                                    [&](const Stream& body) { return counter.add(body, 1); }));
    SAFECU_TRY(GraphCapture::add_child_graph(stream, child));
    SAFECU_TRY(stream.record_external(event));
    SAFECU_TRY(component.launch(stream));
    return capture.end();
  };
  ExecutableGraph whole = STEP(STEP(capture_all()).instantiate());
  CHECK(counter.run(whole, stream) == steps({1, 2, 3, 3}));
}

void getters_and_lent_memory(Rig& rig) {
  const Counter counter(rig);
  Graph child = STEP(Graph::create(rig.device));
  STEP(counter.kernel.add_to_graph(child, {}, one_thread, counter.state, 2U));
  Graph graph = STEP(Graph::create(rig.device));
  const auto kept = STEP(graph.add_allocate<unsigned>({}, 1));
  const auto freed = STEP(graph.add_allocate<unsigned>({}, 1));
  const GraphNode freeing = STEP(graph.add_free({freed.node}, freed.memory));
  const GraphNode nested = STEP(graph.add_child_graph({kept.node}, child));
  STEP(graph.add_copy({nested}, kept.memory, counter.state));
  CHECK(STEP(graph.memory_node(freeing)).address == freed.memory.native_handle());
  CHECK(STEP(STEP(graph.child_graph(nested)).nodes()).size() == 1);
  ExecutableGraph executable = STEP(graph.instantiate());
  const Stream other = STEP(Stream::create(rig.device));
  for (int round = 0; round < 2; ++round) {
    CHECK(counter.run(executable, rig.stream) == 2);
    CHECK(read(other, STEP(executable.memory_after_launch(other, kept.memory))) == 2);
  }
  STEP(reset_graph_memory_peaks(rig.device));
  CHECK(STEP(graph_memory_statistics(rig.device)).reserved_bytes != 0);
}

void device_graph(Rig& rig) {
  const Counter counter(rig);
  const Library code = STEP(Library::load_file(rig.device, kernel_path("parts.fatbin")));
  const auto error = STEP(Buffer<int>::allocate(rig.stream, 1));
  Graph graph = STEP(Graph::create(rig.device));
  const GraphNode node =
      STEP(counter.kernel.add_to_graph(graph, {}, one_thread, counter.state, 2U));
  ExecutableGraph inner = STEP(graph.instantiate({.device_launch = true}));
  STEP(inner.set_arg(node, 1, 3U));
  const DeviceGraph argument = STEP(DeviceGraph::create(std::move(inner)));
  STEP(STEP(code.kernel("launch_graph")).add_to_graph(graph, {node}, one_thread, argument, error));
  ExecutableGraph outer = STEP(graph.instantiate());
  CHECK(counter.run(outer, rig.stream) == 2);
}

void green_contexts(Rig& rig) {
  if (STEP(driver_version()) < 12050) return;
  const Counter counter(rig);
  const auto parts = STEP(GreenContext::split(rig.device, {8}));
  const Stream stream = STEP(Stream::create_on(parts[0]));
  Graph graph = STEP(Graph::create_on(parts[0]));
  const GraphNode node =
      STEP(counter.kernel.add_to_graph(graph, {}, one_thread, counter.state, 1U));
  ExecutableGraph executable = STEP(graph.instantiate());
  STEP(executable.set_arg(node, 1, 2U));
  CHECK(counter.run(executable, stream) == 2);
}

constexpr auto with_nesting = std::to_array<Scenario>({
    {"control in a capture", control_in_a_capture},
    {"getters and lent memory", getters_and_lent_memory},
    {"a device graph", device_graph},
    {"green contexts", green_contexts},
});

}  // namespace

std::span<const Scenario> nesting_scenarios() { return with_nesting; }

}  // namespace trust
