#include "graph/conditional.hpp"

namespace safecu::detail {

Result<GraphCondition> create_condition(const NodePlace& place,
                                        std::optional<unsigned> default_value) {
  const NativeGraph& graph = place.state->graph();
  GraphCondition condition;
  SAFECU_TRY(check(api().GraphConditionalHandleCreate(
      &condition.handle, graph.bodies[place.body].native,
      context_for_node(*graph.context(), place.green), default_value.value_or(0),
      default_value ? CU_GRAPH_COND_ASSIGN_DEFAULT : 0)));
  place.state->unused_conditions.push_back(condition.handle);
  return condition;
}

Result<NodeIndex> add_conditional(const NodePlace& place, Dependencies dependencies,
                                  GraphCondition condition, ConditionalKind kind,
                                  std::size_t bodies) {
  if (kind == ConditionalKind::switch_case || bodies > 1) {
    SAFECU_TRY(require_driver(12080, "an if-else or switch node"));
  }
  constexpr std::size_t max_cases = 1 << 16;
  if (bodies == 0 || bodies > max_cases) {
    return fail(Errc::out_of_range, "a switch has 1 to ", max_cases, " cases, not ", bodies);
  }
  auto& unused = place.state->unused_conditions;
  const auto found = std::ranges::find(unused, condition.handle);
  if (found == unused.end()) {
    return fail(Errc::invalid_argument,
                "the condition is of another graph, or steers another node already");
  }
  NativeGraph& graph = place.state->graph();
  NodeSpec spec(CU_GRAPH_NODE_TYPE_CONDITIONAL);
  auto& params = spec.params.conditional;
  params.handle = condition.handle;
  std::memcpy(&params.type, &kind, sizeof kind);  // The CUDA 12.4 headers do not name a switch.
  params.size = static_cast<unsigned>(bodies);
  params.ctx = context_for_node(*graph.context(), place.green);
  const NodeIndex index = SAFECU_TRY(place.state->add(place, dependencies, spec));
  unused.erase(found);
  for (const CUgraph body : std::span(params.phGraph_out, bodies)) {
    graph.add_body(body, index, condition, kind);
  }
  return index;
}

ConditionalNode conditional_handles(GraphState& state, NodeIndex node) {
  ConditionalNode handles{state.graph().handle_of(node), {}};
  for (const BodyIndex body : state.graph().bodies_of(node)) {
    handles.bodies.push_back(graph_handle(state, body));
  }
  return handles;
}

}  // namespace safecu::detail
