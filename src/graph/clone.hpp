// Copies of graphs. All here needs a relaxed scope.
#pragma once

#include "graph/graph_state.hpp"

namespace safecu::detail {

/// The nodes of a graph that has become a child, in the driver's order, which its copies keep. The
/// node that has the child holds all that they name.
struct ChildNodes {
  struct Node {
    Operation operation;
    NodeKind kind;
    CUgraphNodeType type;
    GreenState* green;
  };

  /// It needs `read_all` first.
  [[nodiscard]] static Result<ChildNodes> of(GraphState& child);

  std::vector<Node> nodes;
  std::vector<Resource*> kept;
};

/// A copy of the graph in a child graph node.
[[nodiscard]] Result<Ref<GraphState>> clone_child(GraphState& parent, NodeIndex node);

/// A copy of `source` whose nodes have the same indices, and are taken to do `operations`.
[[nodiscard]] Result<Ref<GraphState>> clone_with(const NativeGraph& source,
                                                 const OperationTable& operations);

/// A copy of a graph of which only the driver knows the nodes. It keeps `named`, which is all that
/// they may name.
[[nodiscard]] Result<Ref<GraphState>> clone_unread(const Ref<Context>& context, CUgraph source,
                                                   GreenState* green,
                                                   std::vector<Ref<Resource>> named);

}  // namespace safecu::detail
