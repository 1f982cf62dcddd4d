// A native graph's edges, read node by node: listing them all takes the driver quadratic time.
#pragma once

#include "graph/native_graph.hpp"

namespace safecu::detail {

/// The edges that lead to one node. All here needs a scope.
struct InEdges {
  [[nodiscard]] static Result<InEdges> of(CUgraphNode node);

  /// Whether the node may start as soon as a kernel has triggered programmatic launch completion.
  bool has_programmatic() const;

  std::vector<CUgraphNode> from;
  std::vector<CUgraphEdgeData> data;
};

/// The edge that `programmatic_stream_serialization` gives a node from a kernel node.
CUgraphEdgeData programmatic_edge();

/// Makes a node's full edges from kernel nodes programmatic, or its programmatic edges full, and
/// returns those that it had. That is nothing if none had to change.
[[nodiscard]] Result<std::optional<InEdges>> set_programmatic(NativeGraph& graph, NodeIndex node,
                                                              bool programmatic);
/// Takes that back. If it cannot, the graph is damaged.
void restore_edges(NativeGraph& graph, NodeIndex node, const InEdges& before);

/// The edges that the driver mishandles.
struct EdgeHazards {
  [[nodiscard]] static Result<EdgeHazards> of(CUgraph graph);
  void add(const EdgeHazards& other) {
    cycle = cycle || other.cycle;
    launch_completion = launch_completion || other.launch_completion;
  }

  /// Driver 580 instantiates some graphs with one, and then crashes in an update.
  bool cycle = false;
  /// With such an edge, it can crash in an upload that comes before the executable's first launch.
  bool launch_completion = false;
};

}  // namespace safecu::detail
