#include "trust/graph_calls.hpp"

#include <array>

namespace trust {

using namespace safecu;
using test::must;

namespace {

using Ground = Playground;
using Nodes = std::vector<GraphNode>;
using Slice = BufferSlice<unsigned>;

constexpr std::size_t words = 60;  // Whole `Dims`, and whole doubles.
constexpr std::size_t most_child_nodes = 10;

Result<void> nothing_to_do() { return tl::unexpected(Status(Errc::not_found, "nothing to do")); }

template <class T>
Result<void> outcome(const Result<T>& result) {
  if (result) return {};
  return tl::unexpected(result.error());
}

GraphNode any_node(Ground& g, const Nodes& nodes) {
  return nodes.empty() ? GraphNode() : g.any(nodes);
}

Nodes some_nodes(Ground& g, const Nodes& nodes) {
  if (!nodes.empty() && g.below(2) == 0) return {nodes.back()};
  Nodes some(nodes.empty() ? 0 : g.below(3));
  for (GraphNode& node : some) node = g.any(nodes);
  return some;
}

LaunchConfig any_config(Ground& g) {
  LaunchConfig config{.grid = 2 * (1 + g.below(2)), .block = 1 + g.below(2)};
  if (g.below(8) == 0) config.shared_bytes = g.below(2) == 0 ? 64 : 50'000;
  if (g.below(8) == 0) config.cluster = 2 * (1 + g.below(2));
  if (g.below(8) == 0) config.priority = -static_cast<int>(g.below(2));
  config.cooperative = g.below(8) == 0;
  config.programmatic_stream_serialization = g.below(5) == 0;
  return config;
}

/// Calls `use(kernel, config, arguments...)`.
template <class Use>
auto with_any_launch(Ground& g, Use use) {
  const LaunchConfig config = any_config(g);
  const Slice& slice = g.any(g.slices);
  const unsigned kernel = g.below(8);
  if (kernel == 0) return use(g.kernels.bounded, config, slice);
  if (kernel == 1) return use(g.kernels.own_cluster, config, slice);
  return use(g.kernels.scalar, config, slice, 1U);
}

/// Calls `use(slice, value)` with a value that is one memset, or one that is not.
template <class Use>
auto with_any_fill(Ground& g, Use use) {
  const Slice& slice = g.any(g.slices);
  return g.below(3) == 0 ? use(must(slice.as<double>()), 0.1) : use(slice, 1U);
}

/// Calls `add(Graph&, dependencies)`, and remembers the node.
template <class Add>
Result<void> add_node(Ground& g, Add add) {
  auto& [graph, nodes] = g.any(g.graphs);
  const Nodes after = some_nodes(g, nodes);
  const GraphNode node = SAFECU_TRY(add(graph, after));
  nodes.push_back(node);
  return {};
}

/// Calls `change(UpdatableGraph&, node)` on a graph or an executable.
template <class Change>
Result<void> set_node(Ground& g, Change change) {
  if (g.executables.empty() || g.below(3) == 0) {
    auto& [graph, nodes] = g.any(g.graphs);
    return change(graph, any_node(g, nodes));
  }
  auto& slot = g.any(g.executables);
  return change(slot.executable, any_node(g, slot.nodes));
}

template <class Use>
Result<void> on_executable(Ground& g, Use use) {
  return g.executables.empty() ? nothing_to_do() : outcome(use(g.any(g.executables)));
}

template <class Use>
Result<void> on_graph(Ground& g, Use use) {
  auto& [graph, nodes] = g.any(g.graphs);
  return outcome(use(graph, any_node(g, nodes), any_node(g, nodes)));
}

template <class Use>
Result<void> on_capture(Ground& g, Use use) {
  return g.capture ? outcome(use(*g.capture)) : nothing_to_do();
}

Result<void> replace_graph(Ground& g, Result<Graph> made) {
  Graph graph = SAFECU_TRY(std::move(made));
  Nodes nodes = graph.nodes().value_or(Nodes());
  g.any(g.graphs) = {std::move(graph), std::move(nodes)};
  return {};
}

/// Nesting a large graph again and again would double it each time.
const Graph* small_graph(Ground& g) {
  const auto& slot = g.any(g.graphs);
  return slot.nodes.size() <= most_child_nodes ? &slot.graph : nullptr;
}

Result<void> add_conditional(Ground& g) {
  std::optional<Graph> body;
  SAFECU_TRY(add_node(g, [&](Graph& graph, const Nodes& after) -> Result<GraphNode> {
    const unsigned kind = g.below(4);
    // A loop must end whatever happens to its body.
    const auto condition = SAFECU_TRY(graph.create_condition(kind == 0 ? 0 : g.below(3)));
    auto added = SAFECU_TRY(kind == 0   ? graph.add_while(after, condition)
                            : kind == 1 ? graph.add_if(after, condition)
                            : kind == 2 ? graph.add_if_else(after, condition)
                                        : graph.add_switch(after, condition, 3));
    body = std::move(g.any(added.bodies));
    return added.node;
  }));
  if (body && g.graphs.size() < 5) g.graphs.push_back({std::move(*body), {}});
  return {};
}

Result<void> add_with_field(Ground& g) {
  return add_node(g, [&](Graph& graph, const Nodes& after) -> Result<GraphNode> {
    const kernels::Indirect target{nullptr, 1};
    const GraphNode node = SAFECU_TRY(g.kernels.indirect.add_to_graph(graph, after, {}, target));
    must(graph.set_arg(node, 0, &kernels::Indirect::state, g.slices[0]));  // Never graph memory.
    static_cast<void>(graph.set_arg(node, 0, &kernels::Indirect::state, g.any(g.slices)));
    return node;
  });
}

Result<TensorMap> any_tensor_map(Ground& g) {
  const auto floats = must(g.any(g.slices).as<float>());
  return TensorMap::create(must(StridedView<float>::create(floats, {3, 16})), {.box_dim = {8, 16}});
}

void replace_slice(Ground& g, const Slice& slice) {
  g.slices[1 + g.below(g.slices.size() - 1)] = slice;
}

Result<void> instantiate(Ground& g) {
  if (g.executables.size() == 3 || (!g.executables.empty() && g.below(2) == 0)) {
    g.executables.erase(g.executables.begin());
  }
  const std::size_t source = g.below(g.graphs.size());
  const auto& [graph, nodes] = g.graphs[source];
  auto executable = SAFECU_TRY(graph.instantiate({.batch_updates = g.below(3) == 0,
                                                  .device_launch = g.below(8) == 0,
                                                  .use_node_priority = g.below(8) == 0}));
  g.executables.push_back({std::move(executable), nodes, source});
  return {};
}

Result<void> begin_capture(Ground& g) {
  if (g.capture) return nothing_to_do();
  const auto mode = static_cast<CaptureMode>(g.below(3));
  auto& [graph, nodes] = g.any(g.graphs);
  const Nodes after = some_nodes(g, nodes);
  const Stream& stream = g.any(g.streams);
  g.capture = SAFECU_TRY(g.below(2) == 0 ? GraphCapture::begin(stream, mode)
                                         : GraphCapture::begin(stream, graph, after, mode));
  return {};
}

Result<void> end_capture(Ground& g) {
  if (!g.capture) return nothing_to_do();
  GraphCapture capture = std::move(*g.capture);
  g.capture.reset();
  return g.below(5) == 0 ? Result<void>() : replace_graph(g, capture.end());
}

/// A conditional in a running capture. Its body makes a few calls of any kind, mostly on its
/// stream.
Result<void> capture_conditional(Ground& g) {
  const Stream& stream = g.streams[g.below(2)];
  if (g.streams.size() > 4) return nothing_to_do();
  const auto body = [&](const Stream& on) {
    g.streams.push_back(must(unsafe::borrow_stream(g.rig.device, on.native_handle())));
    for (unsigned left = g.below(6); left > 0; --left) {
      static_cast<void>(graph_calls()[g.below(graph_calls().size())].make(g));
    }
    g.streams.pop_back();
  };
  const bool loops = g.below(2) == 0;
  const auto condition = SAFECU_TRY(GraphCapture::create_condition(stream, loops ? 0 : 1));
  return loops ? GraphCapture::add_while(stream, condition, body)
               : GraphCapture::add_if(stream, condition, body);
}

/// Has a graph hold a device graph, through a kernel that does not launch it: two launches of one
/// at a time are undefined.
Result<void> make_device_graph(Ground& g) {
  if (g.executables.empty()) return nothing_to_do();
  const DeviceGraph made =
      SAFECU_TRY(DeviceGraph::create(std::move(g.executables.back().executable)));
  g.executables.pop_back();
  return add_node(g, [&](Graph& graph, const Nodes& after) {
    return g.kernels.holder.add_to_graph(graph, after, {}, made);
  });
}

/// Changes enough nodes at once for the patch kernel.
Result<void> batch_of_changes(Ground& g) {
  auto& [graph, nodes] = g.any(g.graphs);
  for (int i = 0; i < 24 && nodes.size() < 40; ++i) {
    const Nodes after = some_nodes(g, nodes);
    const GraphNode node =
        SAFECU_TRY(g.kernels.scalar.add_to_graph(graph, after, {}, g.slices[0], 1U));
    nodes.push_back(node);
  }
  for (auto& slot : g.executables) {
    for (const GraphNode node : slot.nodes)
      static_cast<void>(slot.executable.set_arg(node, 1, g.below(9)));
  }
  return {};
}

// clang-format off
#define CALL(name, weight, ...) \
  GraphCall{name, weight, []([[maybe_unused]] Ground& g) -> Result<void> { return __VA_ARGS__; }}
#define ADD(name, weight, ...) \
  CALL(name, weight, add_node(g, [&](Graph& graph, const Nodes& after) -> Result<GraphNode> { \
    return __VA_ARGS__; }))
#define SET(name, ...) \
  CALL(name, 1, set_node(g, [&](UpdatableGraph& target, [[maybe_unused]] GraphNode node) { \
    return __VA_ARGS__; }))
#define EDIT(name, weight, ...) \
  CALL(name, weight, on_graph(g, [&](Graph& graph, [[maybe_unused]] GraphNode node, \
                                     [[maybe_unused]] GraphNode other) { return __VA_ARGS__; }))
#define RUN(name, weight, ...) \
  CALL(name, weight, on_executable(g, [&](Ground::ExecutableSlot& slot) { return __VA_ARGS__; }))

const std::array all_calls{
    ADD("add_kernel", 6, with_any_launch(g, [&](const auto& kernel, const auto&... launch) {
      return kernel.add_to_graph(graph, after, launch...); })),
    ADD("add_empty", 1, graph.add_empty(after)),
    ADD("add_copy", 1, graph.add_copy(after, g.any(g.slices), g.any(g.slices))),
    ADD("add_fill", 1, with_any_fill(g, [&](const auto& slice, auto value) {
      return graph.add_fill(after, slice, value); })),
    ADD("add_host_callback", 1, graph.add_host_callback(after, [] {})),
    ADD("add_child_graph", 1, [&] {
      const Graph* child = small_graph(g);
      return child != nullptr ? graph.add_child_graph(after, *child) : graph.add_empty(after); }()),
    ADD("add_event_record", 0.5, graph.add_event_record(after, g.any(g.events))),
    ADD("add_event_wait", 0.5, graph.add_event_wait(after, g.any(g.events))),
    ADD("add_allocate", 0.3, graph.add_allocate<unsigned>(after, words).map([&](const auto& added) {
      replace_slice(g, added.memory);
      return added.node; })),
    ADD("add_free", 0.5, graph.add_free(after, g.any(g.slices))),
    ADD("add_with_tensor_map", 0.5, any_tensor_map(g).and_then([&](const TensorMap& map) {
      return g.kernels.store_tile.add_to_graph(graph, after, {}, map, 0, 0, 1.0F); })),
    CALL("add_conditional", 1, add_conditional(g)),
    CALL("add_with_field", 0.5, add_with_field(g)),
    CALL("batch_of_changes", 0.3, batch_of_changes(g)),

    EDIT("add_edge", 4, graph.add_edge(std::min(node, other), std::max(node, other),
                                       static_cast<EdgeKind>(g.below(3)))),
    EDIT("add_any_edge", 0.3, graph.add_edge(node, other)),
    EDIT("remove_edge", 1, graph.remove_edge(node, other)),
    EDIT("remove_node", 0.5, graph.remove_node(node)),
    EDIT("make_device_updatable", 0.3, graph.make_device_updatable(node)),
    EDIT("kernel_node", 0.3, graph.kernel_node(node)),
    EDIT("native_node", 0.2, graph.native_node(node)),
    EDIT("edges", 0.2, graph.edges()),
    EDIT("find_kernel_nodes", 0.2, graph.find_kernel_nodes("step")),
    EDIT("to_dot", 0.1, graph.to_dot({.verbose = g.below(2) == 0})),
    EDIT("fill_node", 0.3, graph.fill_node(node)),
    EDIT("copy_node", 0.3, graph.copy_node(node)),
    EDIT("child_graph", 1, replace_graph(g, graph.child_graph(node))),
    EDIT("event", 0.5, graph.event(node).map([&](Event event) { g.any(g.events) = std::move(event); })),
    EDIT("host_callback", 0.5, graph.host_callback(node).and_then([&](const NodeCallback& callback) {
      return graph.set_host_callback(other, callback); })),
    CALL("clone", 0.5, replace_graph(g, g.any(g.graphs).graph.clone())),
    CALL("create", 0.3, replace_graph(g, Graph::create(g.rig.device))),

    SET("set_arg", target.set_arg(node, 0, g.any(g.slices))),
    SET("set_tensor_map", any_tensor_map(g).and_then([&](const TensorMap& map) {
      return target.set_arg(node, 0, map); })),
    SET("set_grid", target.set_grid(node, 1 + g.below(4))),
    SET("set_config", target.set_config(node, any_config(g))),
    SET("set_graph_node_params", with_any_launch(g, [&](const auto& kernel, const auto&... launch) {
      return kernel.set_graph_node_params(target, node, launch...); })),
    SET("set_copy", target.set_copy(node, g.any(g.slices), g.any(g.slices))),
    SET("set_fill", with_any_fill(g, [&](const auto& slice, auto value) {
      return target.set_fill(node, slice, value); })),
    SET("set_host_callback", target.set_host_callback(node, [] {})),
    SET("set_event", target.set_event(node, g.any(g.events))),
    SET("set_child_graph", [&] {
      const Graph* child = small_graph(g);
      return child != nullptr ? target.set_child_graph(node, *child) : nothing_to_do(); }()),
    SET("keep_alive", g.executables.empty() ? target.keep_alive(g.any(g.slices))
                                            : target.keep_alive(g.any(g.executables).executable)),

    CALL("instantiate", 4, instantiate(g)),
    RUN("launch", 5, slot.executable.launch(g.any(g.streams))),
    RUN("upload", 2, slot.executable.upload(g.any(g.streams))),
    RUN("set_enabled", 3, slot.executable.set_enabled(any_node(g, slot.nodes), g.below(2) == 0)),
    RUN("update", 2, slot.executable.update(g.graphs[slot.source].graph)),
    RUN("update_or_reinstantiate", 1, slot.executable.update_or_reinstantiate(g.any(g.graphs).graph)),
    RUN("memory_after_launch", 2, slot.executable.memory_after_launch(g.any(g.streams), g.any(g.slices))
        .map([&](const Slice& slice) { replace_slice(g, slice); })),
    CALL("make_device_graph", 0.5, make_device_graph(g)),
    RUN("native_handle", 0.2, Result<CUgraphExec>(slot.executable.native_handle())),

    CALL("begin_capture", 1, begin_capture(g)),
    CALL("end_capture", 2, end_capture(g)),
    CALL("last_node", 0.3, on_capture(g, [](const GraphCapture& capture) { return capture.last_node(); })),
    CALL("allocate_graph_memory", 0.5, on_capture(g, [&](GraphCapture& capture) {
      return capture.allocate_graph_memory<unsigned>(g.any(g.streams), words)
          .map([&](const Slice& slice) { replace_slice(g, slice); }); })),
    CALL("free_graph_memory", 1, on_capture(g, [&](GraphCapture& capture) {
      return capture.free_graph_memory(g.any(g.streams), g.any(g.slices)); })),
    CALL("capture_conditional", 1.5, capture_conditional(g)),
    CALL("capture_child_graph", 0.5, [&] {
      const Graph* child = small_graph(g);
      return child != nullptr ? GraphCapture::add_child_graph(g.any(g.streams), *child) : nothing_to_do(); }()),
    CALL("record_external", 0.3, g.any(g.streams).record_external(g.any(g.events))),
    CALL("wait_external", 0.3, g.any(g.streams).wait_external(g.any(g.events))),
    CALL("launch_kernel", 3, with_any_launch(g, [&](const auto& kernel, const auto&... launch) {
      return kernel.launch(g.any(g.streams), launch...); })),
    CALL("fill", 1, with_any_fill(g, [&](const auto& slice, auto value) {
      return slice.fill(g.any(g.streams), value); })),
    CALL("copy", 0.5, g.any(g.slices).copy_from(g.any(g.streams), g.any(g.slices))),
    CALL("launch_host_callback", 0.3, g.any(g.streams).launch_host_callback([] {})),
    CALL("wait_for_stream", 1, g.any(g.streams).wait(g.any(g.streams))),
    CALL("record", 0.5, g.any(g.streams).record(g.any(g.events))),
    CALL("wait_for_event", 0.5, g.any(g.streams).wait(g.any(g.events))),
    CALL("allocate", 1, Buffer<unsigned>::allocate(g.any(g.streams), words).map([&](const Slice& slice) {
      replace_slice(g, slice); })),
    CALL("sync", 0.5, g.any(g.streams).sync()),
    CALL("collect", 0.3, collect()),
    CALL("trim_graph_memory", 0.1, trim_graph_memory(g.rig.device)),
};
// clang-format on

Kernel<> kernel_of(const Library& library, std::string_view name) {
  return must(library.kernel<>(name));
}

}  // namespace

CallKernels::CallKernels(const test::Rig& rig)
    : scalar(kernel_of(rig.basic, "step_scalar")),
      bounded(kernel_of(rig.basic, "bounded")),
      own_cluster(kernel_of(rig.load("clusters.fatbin"), "fixed_cluster")),
      indirect(kernel_of(rig.basic, "step_indirect")),
      holder(kernel_of(rig.load("parts.fatbin"), "hold_graph")),
      store_tile(kernel_of(rig.load("tma.fatbin"), "store_tile")) {
  if (must(driver_version()) >= 12050) parts = must(GreenContext::split(rig.device, {16}));
}

Playground::Playground(const test::Rig& on, const CallKernels& code, std::uint64_t seed)
    : rig(on), kernels(code), random(seed) {
  streams.reserve(5);  // A body adds its stream while a call refers to another.
  const bool is_split = !kernels.parts.empty() && below(4) == 0;
  const auto on_part = [&] { return is_split && below(4) != 0; };
  for (const int priority : {0, -static_cast<int>(below(2))}) {
    streams.push_back(must(on_part() ? Stream::create_on(kernels.parts[0], {.priority = priority})
                                     : Stream::create(rig.device, {.priority = priority})));
    events.push_back(must(Event::create(rig.device)));
    slices.emplace_back(must(Buffer<unsigned>::allocate(rig.stream, words)));
  }
  slices.emplace_back(must(Buffer<unsigned>::allocate_plain(rig.device, words)));
  slices.emplace_back(must(PinnedBuffer<unsigned>::allocate(rig.device, words)));
  for (unsigned left = 1 + below(3); left > 0; --left) {
    graphs.push_back(
        {must(on_part() ? Graph::create_on(kernels.parts[0]) : Graph::create(rig.device)), {}});
  }
}

std::span<const GraphCall> graph_calls() { return all_calls; }

}  // namespace trust
