// Making graphs and adding nodes.
#include <safecu/graph/unsafe.hpp>

#include "graph/conditional.hpp"
#include "graph/memory.hpp"

namespace safecu {

using namespace detail;

namespace {

template <class MakeSpec>
Result<GraphNode> add_from(Graph& handle, Dependencies dependencies, const char* action,
                           MakeSpec make_spec) {
  return on_graph(handle, action, [&](OpenGraph open) -> Result<GraphNode> {
    NodeSpec spec = SAFECU_TRY(make_spec(open.graph()));
    return open.graph().handle_of(SAFECU_TRY(open.state->add(open.place(), dependencies, spec)));
  });
}

Result<ConditionalNode> add_bodies(Graph& handle, Dependencies dependencies,
                                   GraphCondition condition, ConditionalKind kind,
                                   std::size_t bodies) {
  return on_graph(handle, "adding a conditional node", [&](OpenGraph open) {
    return add_conditional(open.place(), dependencies, condition, kind, bodies)
        .map([&](NodeIndex node) { return conditional_handles(*open.state, node); });
  });
}

Result<Graph> wrap(const Device& device, CUgraph graph, bool owned, KeepAlive keep) {
  SAFECU_TRY(may_call_driver());
  if (graph == nullptr) return fail(Errc::invalid_argument, "wrapping a graph: it is null");
  const auto state =
      make_ref<GraphState>(make_ref<NativeGraph>(context_of(device), graph, owned, keep));
  state->expose();
  if (keep.use_count() != 0) state->add_kept(hold_object(std::move(keep)));
  return graph_handle(*state);
}

}  // namespace

Result<Graph> Graph::create(const Device& device) {
  return graph_handle(*SAFECU_TRY(GraphState::create(context_of(device), {})));
}

Result<Graph> Graph::create_on(const GreenContext& part) {
  const Ref<GreenState> green = Access::state(part);
  return graph_handle(*SAFECU_TRY(GraphState::create(green->context(), green)));
}

Result<GraphNode> Graph::add_empty(Dependencies dependencies) {
  return add_from(*this, dependencies, "adding an empty node", [](const NativeGraph& /*graph*/) {
    return Result<NodeSpec>(tl::in_place, CU_GRAPH_NODE_TYPE_EMPTY);
  });
}

Result<GraphNode> Graph::add_copy_bytes(Dependencies dependencies, const Bytes& target,
                                        const Bytes& source, std::size_t element) {
  return add_from(*this, dependencies, "adding a copy node", [&](const NativeGraph& graph) {
    return copy_spec(graph, target, source, element);
  });
}

Result<GraphNode> Graph::add_value(Dependencies dependencies, const ValueRequest& request) {
  return add_from(*this, dependencies, "adding a value node",
                  [&](const NativeGraph& graph) { return value_spec(graph, request); });
}

Result<GraphNode> Graph::add_fill_bytes(Dependencies dependencies, const Bytes& target,
                                        const void* value, std::size_t element) {
  return add_from(*this, dependencies, "adding a fill node", [&](const NativeGraph& graph) {
    return fill_spec(graph, target, value, element, graph.bodies[body_].green, nullptr);
  });
}

Result<GraphNode> Graph::add_callback(Dependencies dependencies, Callback callback) {
  return add_from(*this, dependencies, "adding a host node", [&](const NativeGraph& graph) {
    return callback_spec(graph, std::move(callback));
  });
}

Result<GraphNode> Graph::add_child_graph(Dependencies dependencies, const Graph& child) {
  return add_from(*this, dependencies, "adding a child graph node", [&](const NativeGraph& graph) {
    return child_spec(graph.id, graph.bodies[body_].green, child);
  });
}

Result<GraphNode> Graph::add_event_record(Dependencies dependencies, const Event& event) {
  return add_from(*this, dependencies, "adding an event record node",
                  [&](const NativeGraph& graph) { return event_spec(graph, event, true); });
}

Result<GraphNode> Graph::add_event_wait(Dependencies dependencies, const Event& event) {
  return add_from(*this, dependencies, "adding an event wait node",
                  [&](const NativeGraph& graph) { return event_spec(graph, event, false); });
}

Result<GraphAllocation<std::byte>> Graph::add_allocate_bytes(Dependencies dependencies,
                                                             std::size_t count,
                                                             std::size_t element) {
  using Added = GraphAllocation<std::byte>;
  return on_graph(*this, "adding an allocate node", [&](OpenGraph open) -> Result<Added> {
    const std::size_t size = SAFECU_TRY(graph_memory_size(*open.graph().context(), count, element));
    NodeSpec spec(CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    auto& params = spec.params.alloc;
    params.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    params.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    params.poolProps.location.id = open.graph().context()->ordinal();
    params.bytesize = size;
    const NodeIndex index =
        SAFECU_TRY(during(open.state->add(open.place(), dependencies, spec), size, " bytes"));
    return Added{open.graph().handle_of(index),
                 Access::make<BufferSlice<std::byte>>(
                     add_graph_memory(open.graph(), index, params.dptr, size))};
  });
}

Result<GraphNode> Graph::add_free_bytes(Dependencies dependencies, const Bytes& memory) {
  return on_graph(*this, "adding a free node", [&](OpenGraph open) -> Result<GraphNode> {
    NativeGraph::Lifetime& lifetime = *SAFECU_TRY(unfreed_memory(open.graph(), memory));
    NodeSpec spec(CU_GRAPH_NODE_TYPE_MEM_FREE);
    spec.params.free.dptr = memory.allocation->memory().address;
    // So that its order is checked too.
    spec.operation.accesses.push_back(whole_access(*memory.allocation));
    lifetime.free = SAFECU_TRY(open.state->add(open.place(), dependencies, spec));
    return open.graph().handle_of(lifetime.free);
  });
}

Result<GraphCondition> Graph::create_condition(std::optional<unsigned> default_value) {
  return on_graph(*this, "creating a condition", [&](OpenGraph open) {
    return detail::create_condition(open.place(), default_value);
  });
}

Result<ConditionalNode> Graph::add_if(Dependencies dependencies, GraphCondition condition) {
  return add_bodies(*this, dependencies, condition, ConditionalKind::if_else, 1);
}

Result<ConditionalNode> Graph::add_if_else(Dependencies dependencies, GraphCondition condition) {
  return add_bodies(*this, dependencies, condition, ConditionalKind::if_else, 2);
}

Result<ConditionalNode> Graph::add_while(Dependencies dependencies, GraphCondition condition) {
  return add_bodies(*this, dependencies, condition, ConditionalKind::while_loop, 1);
}

Result<ConditionalNode> Graph::add_switch(Dependencies dependencies, GraphCondition condition,
                                          std::size_t cases) {
  return add_bodies(*this, dependencies, condition, ConditionalKind::switch_case, cases);
}

Result<Graph> unsafe::borrow_graph(const Device& device, CUgraph graph, KeepAlive keep) {
  return wrap(device, graph, false, std::move(keep));
}

Result<Graph> unsafe::adopt_graph(const Device& device, CUgraph graph, KeepAlive keep) {
  return wrap(device, graph, true, std::move(keep));
}

}  // namespace safecu
