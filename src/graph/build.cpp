// Making graphs and adding nodes.
#include <safecu/graph/unsafe.hpp>

#include "graph/graph_state.hpp"
#include "graph/memory.hpp"

namespace safecu {

using namespace detail;

namespace {

// The CUDA 12.4 headers do not name it.
constexpr int switch_type = 2;
constexpr int first_with_switch = 12080;

template <class MakeSpec>
Result<GraphNode> add_from(Graph& handle, Dependencies dependencies, const char* action,
                           MakeSpec make_spec) {
  return on_graph(handle, action, [&](OpenGraph open) -> Result<GraphNode> {
    NodeSpec spec = SAFECU_TRY(make_spec(open.graph()));
    return open.graph().handle_of(SAFECU_TRY(open.state->add(open.body, dependencies, spec)));
  });
}

Result<ConditionalNode> add_conditional(Graph& handle, Dependencies dependencies,
                                        GraphCondition condition, int type, std::size_t bodies) {
  return on_graph(
      handle, "adding a conditional node", [&](OpenGraph open) -> Result<ConditionalNode> {
        if (type == switch_type || bodies > 1) {
          SAFECU_TRY(require_driver(first_with_switch, "an if-else or switch node"));
        }
        constexpr std::size_t max_cases = 1 << 16;
        if (bodies == 0 || bodies > max_cases) {
          return fail(Errc::out_of_range, "a switch has 1 to ", max_cases, " cases, not ", bodies);
        }
        auto& unused = open.state->unused_conditions;
        const auto found = std::ranges::find(unused, condition.handle);
        if (found == unused.end()) {
          return fail(Errc::invalid_argument,
                      "the condition is of another graph, or steers another node already");
        }
        NodeSpec spec(CU_GRAPH_NODE_TYPE_CONDITIONAL);
        auto& params = spec.params.conditional;
        params.handle = condition.handle;
        std::memcpy(&params.type, &type, sizeof type);
        params.size = static_cast<unsigned>(bodies);
        params.ctx = open.graph().context()->native();
        const NodeIndex index = SAFECU_TRY(open.state->add(open.body, dependencies, spec));
        unused.erase(found);

        ConditionalNode added{open.graph().handle_of(index), {}};
        for (std::size_t i = 0; i < bodies; ++i) {
          const BodyIndex body = open.graph().add_body(params.phGraph_out[i], index);
          added.bodies.push_back(graph_handle(*open.state, body));
        }
        return added;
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
  return graph_handle(*SAFECU_TRY(GraphState::create(context_of(device))));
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
    return fill_spec(graph, target, value, element, nullptr);
  });
}

Result<GraphNode> Graph::add_callback(Dependencies dependencies, Callback callback) {
  return add_from(*this, dependencies, "adding a host node", [&](const NativeGraph& graph) {
    return callback_spec(graph, std::move(callback));
  });
}

Result<GraphNode> Graph::add_child_graph(Dependencies dependencies, const Graph& child) {
  return add_from(*this, dependencies, "adding a child graph node",
                  [&](const NativeGraph& graph) { return child_spec(graph, child); });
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
        SAFECU_TRY(during(open.state->add(open.body, dependencies, spec), size, " bytes"));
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
    lifetime.free = SAFECU_TRY(open.state->add(open.body, dependencies, spec));
    return open.graph().handle_of(lifetime.free);
  });
}

Result<GraphCondition> Graph::create_condition(std::optional<unsigned> default_value) {
  return on_graph(*this, "creating a condition", [&](OpenGraph open) -> Result<GraphCondition> {
    GraphCondition condition;
    SAFECU_TRY(check(api().GraphConditionalHandleCreate(
        &condition.handle, open.native(), open.graph().context()->native(),
        default_value.value_or(0), default_value ? CU_GRAPH_COND_ASSIGN_DEFAULT : 0)));
    open.state->unused_conditions.push_back(condition.handle);
    return condition;
  });
}

Result<ConditionalNode> Graph::add_if(Dependencies dependencies, GraphCondition condition) {
  return add_conditional(*this, dependencies, condition, CU_GRAPH_COND_TYPE_IF, 1);
}

Result<ConditionalNode> Graph::add_if_else(Dependencies dependencies, GraphCondition condition) {
  return add_conditional(*this, dependencies, condition, CU_GRAPH_COND_TYPE_IF, 2);
}

Result<ConditionalNode> Graph::add_while(Dependencies dependencies, GraphCondition condition) {
  return add_conditional(*this, dependencies, condition, CU_GRAPH_COND_TYPE_WHILE, 1);
}

Result<ConditionalNode> Graph::add_switch(Dependencies dependencies, GraphCondition condition,
                                          std::size_t cases) {
  return add_conditional(*this, dependencies, condition, switch_type, cases);
}

Result<Graph> unsafe::borrow_graph(const Device& device, CUgraph graph, KeepAlive keep) {
  return wrap(device, graph, false, std::move(keep));
}

Result<Graph> unsafe::adopt_graph(const Device& device, CUgraph graph, KeepAlive keep) {
  return wrap(device, graph, true, std::move(keep));
}

}  // namespace safecu
