#include "graph/order.hpp"

#include <ranges>
#include <unordered_set>

#include "graph/edges.hpp"

namespace safecu::detail {

Result<NodeOrder> NodeOrder::of(NativeGraph& graph) {
  NodeOrder order;
  order.nodes_.reserve(graph.nodes.size() + 1);
  order.edges_.reserve(graph.nodes.size());
  for (NodeIndex index = 0; index < graph.nodes.size(); ++index) {
    order.nodes_.push_back({order.edges_.size()});
    if (graph.nodes[index].generation == 0) continue;
    for (const NativeGraph::Edge& edge : SAFECU_TRY(edges_into(graph, index))) {
      order.edges_.push_back({edge.from, is_launch_completion(edge.data)});
    }
  }
  order.nodes_.push_back({order.edges_.size()});
  for (const Edge& edge : order.edges_) {
    if (!edge.launch_completion) continue;
    order.nodes_[edge.from].has_early_follower = order.has_launch_completion_ = true;
  }
  const std::vector<NodeIndex> backwards = order.last_to_first();
  order.has_cycle_ = backwards.size() != graph.nodes.size();
  if (!order.has_cycle_) order.build_tree(backwards);
  return order;
}

/// Takes away the nodes that nothing follows, again and again, which leaves only cycles.
std::vector<NodeIndex> NodeOrder::last_to_first() const {
  std::vector<std::uint32_t> followers(nodes_.size() - 1);
  for (const Edge& edge : edges_) ++followers[edge.from];
  std::vector<NodeIndex> taken;
  taken.reserve(followers.size());
  for (NodeIndex node = 0; node < followers.size(); ++node) {
    if (followers[node] == 0) taken.push_back(node);
  }
  for (std::size_t i = 0; i < taken.size(); ++i) {
    for (const Edge& edge : edges_of(taken[i])) {
      if (--followers[edge.from] == 0) taken.push_back(edge.from);
    }
  }
  return taken;
}

void NodeOrder::build_tree(std::span<const NodeIndex> backwards) {
  const auto root = static_cast<NodeIndex>(backwards.size());  // The extra node.
  std::vector<NodeIndex> parents(backwards.size(), root);
  for (const NodeIndex node : std::views::reverse(backwards)) {
    for (const Edge& edge : edges_of(node)) {
      if (nodes_[edge.from].depth < nodes_[node].depth) continue;
      nodes_[node].depth = nodes_[edge.from].depth + 1;
      parents[node] = edge.from;
    }
  }
  for (const NodeIndex node : backwards) nodes_[parents[node]].size += nodes_[node].size;
  std::vector<std::uint32_t> next_number(nodes_.size());
  for (const NodeIndex node : std::views::reverse(backwards)) {
    nodes_[node].first = next_number[parents[node]];
    next_number[parents[node]] += nodes_[node].size;
    next_number[node] = nodes_[node].first + 1;
  }
}

/// With `needs_full_edge`, the path must not leave `earlier` by a launch_completion edge.
bool NodeOrder::search(NodeIndex earlier, NodeIndex later, bool needs_full_edge) const {
  const Node& goal = nodes_[earlier];
  const auto descends = [&](NodeIndex node) {
    return !needs_full_edge && nodes_[node].first - goal.first < goal.size;
  };
  if (earlier == later || descends(later)) return true;
  std::vector<NodeIndex> open{later};
  std::unordered_set<NodeIndex> seen;
  for (std::size_t i = 0; i < open.size(); ++i) {
    for (const Edge& edge : edges_of(open[i])) {
      if (descends(edge.from) || (edge.from == earlier && !edge.launch_completion)) return true;
      if (nodes_[edge.from].depth > goal.depth && seen.insert(edge.from).second) {
        open.push_back(edge.from);
      }
    }
  }
  return false;
}

}  // namespace safecu::detail
