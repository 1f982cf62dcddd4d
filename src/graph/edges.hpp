// Reading and changing a graph's edges. All here needs a scope.
#pragma once

#include <optional>

#include "graph/native_graph.hpp"

namespace safecu::detail {

/// The driver's edges into one node. Listing all of a graph's at once takes it quadratic time.
struct InEdges {
  [[nodiscard]] static Result<InEdges> of(CUgraphNode node);

  /// Whether the node may start as soon as a kernel has triggered programmatic launch completion.
  bool has_programmatic() const;

  std::vector<CUgraphNode> from;
  std::vector<CUgraphEdgeData> data;
};

/// The edges into a node, until the graph next changes. It asks the driver only about a node that
/// came from a capture, once, or if other code can reach the graph.
[[nodiscard]] Result<std::span<const NativeGraph::Edge>> edges_into(NativeGraph& graph,
                                                                    NodeIndex node);

[[nodiscard]] CUresult add_edge(NativeGraph& graph, NodeIndex from, NodeIndex to,
                                const CUgraphEdgeData& data);
/// Fails with `not_found` if there is none. The value is the driver's answer.
[[nodiscard]] Result<CUresult> remove_edge(NativeGraph& graph, NodeIndex from, NodeIndex to);

/// Whether the later node only waits for the earlier one's blocks to begin.
inline bool is_launch_completion(const CUgraphEdgeData& edge) {
  return edge.from_port == CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER;
}

/// The edge that `programmatic_stream_serialization` gives a node from a kernel node.
CUgraphEdgeData programmatic_edge();

/// Makes a node's full edges from kernel nodes programmatic, or its programmatic edges full, and
/// returns those that it had. That is nothing if none had to change.
[[nodiscard]] Result<std::optional<InEdges>> set_programmatic(NativeGraph& graph, NodeIndex node,
                                                              bool programmatic);
/// Takes that back. If it cannot, the graph is damaged.
void restore_edges(NativeGraph& graph, NodeIndex node, const InEdges& before);

}  // namespace safecu::detail
