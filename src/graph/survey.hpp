// Questions about a graph as a whole. They need `GraphState::read_all` first, and a scope.
#pragma once

#include "graph/graph_state.hpp"
#include "graph/order.hpp"
#include "operation/nested.hpp"

namespace safecu::detail {

[[nodiscard]] Result<void> check_clonable(const NativeGraph& graph);

[[nodiscard]] Result<Survey> survey_graph(GraphState& state);

/// Fails unless each node that names graph memory runs while that is allocated. The result is
/// empty if the graph has no such memory. The graph must have no cycle.
[[nodiscard]] Result<std::optional<NodeOrder>> check_graph_memory_uses(GraphState& state);

/// "node 3 (kernel axpy)", for messages.
std::string describe_node(GraphState& state, CUgraphNode node);
/// The same for the node at that position in `Graph::nodes()`. `kernel` may be null.
std::string describe_node(std::size_t position, NodeKind kind, const KernelState* kernel);

}  // namespace safecu::detail
