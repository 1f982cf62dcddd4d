// Making conditions and conditional nodes. All here needs a relaxed scope.
#pragma once

#include "graph/graph_state.hpp"

namespace safecu::detail {

[[nodiscard]] Result<GraphCondition> create_condition(const NodePlace& place,
                                                      std::optional<unsigned> default_value);

/// Adds a node with that many empty bodies.
[[nodiscard]] Result<NodeIndex> add_conditional(const NodePlace& place, Dependencies dependencies,
                                                GraphCondition condition, ConditionalKind kind,
                                                std::size_t bodies);

/// The public handles of such a node and its bodies.
ConditionalNode conditional_handles(GraphState& state, NodeIndex node);

}  // namespace safecu::detail
