// Which nodes run before which.
#pragma once

#include "graph/native_graph.hpp"

namespace safecu::detail {

/// A copy of a graph's edges, for questions about paths. It keeps each node's deepest predecessor
/// as its parent in a tree, which answers most of them without a search.
class NodeOrder {
 public:
  /// Every node must have an index. It needs a scope.
  [[nodiscard]] static Result<NodeOrder> of(NativeGraph& graph);

  bool has_cycle() const { return has_cycle_; }
  bool has_launch_completion() const { return has_launch_completion_; }

  // These two need a graph without a cycle, and hold if the two nodes are one.
  /// Whether `later` cannot start before `earlier` has.
  bool starts_before(NodeIndex earlier, NodeIndex later) const {
    return search(earlier, later, false);
  }
  /// Whether `later` depends on the end of `earlier`.
  bool ends_before(NodeIndex earlier, NodeIndex later) const {
    return search(earlier, later, nodes_[earlier].has_early_follower);
  }

 private:
  struct Edge {
    NodeIndex from;
    bool launch_completion;
  };
  struct Node {
    std::size_t first_edge = 0;
    std::uint32_t depth = 0;  // The most edges on a path to it.
    std::uint32_t first = 0;  // It and its descendants in the tree have `size` numbers from this.
    std::uint32_t size = 1;
    bool has_early_follower = false;  // A launch_completion edge leaves it.
  };

  std::span<const Edge> edges_of(NodeIndex node) const {
    return {edges_.data() + nodes_[node].first_edge, edges_.data() + nodes_[node + 1].first_edge};
  }
  std::vector<NodeIndex> last_to_first() const;
  void build_tree(std::span<const NodeIndex> backwards);
  bool search(NodeIndex earlier, NodeIndex later, bool needs_full_edge) const;

  std::vector<Node> nodes_;  // One more than the graph has, for the end of the last one's edges.
  std::vector<Edge> edges_;
  bool has_cycle_ = false;
  bool has_launch_completion_ = false;
};

}  // namespace safecu::detail
