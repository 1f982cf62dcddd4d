#include "graph/order.hpp"

#include <algorithm>
#include <unordered_set>

namespace safecu::detail {

Reach::Reach(const NativeEdges& edges, Direction direction) {
  const bool forward = direction == Direction::forward;
  next_.reserve(edges.from.size());
  for (std::size_t i = 0; i < edges.from.size(); ++i) {
    const bool finds = direction != Direction::backward_to_ends ||
                       edges.data[i].from_port != CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER;
    next_.emplace(forward ? edges.from[i] : edges.to[i],
                  Step{forward ? edges.to[i] : edges.from[i], finds});
  }
}

CUgraphNode Reach::first_missed(std::span<const CUgraphNode> starts,
                                std::span<const CUgraphNode> targets) const {
  std::unordered_set<CUgraphNode> missing(targets.begin(), targets.end());
  std::unordered_set<CUgraphNode> seen(starts.begin(), starts.end());
  std::vector<CUgraphNode> queue(starts.begin(), starts.end());
  for (const CUgraphNode start : starts) missing.erase(start);
  // Breadth first, so that a short-lived allocation in a long graph costs a short search.
  for (std::size_t i = 0; i < queue.size() && !missing.empty(); ++i) {
    for (auto [edge, end] = next_.equal_range(queue[i]); edge != end; ++edge) {
      const Step& step = edge->second;
      if (step.finds) missing.erase(step.node);
      if (seen.insert(step.node).second) queue.push_back(step.node);
    }
  }
  const auto missed =
      std::ranges::find_if(targets, [&](CUgraphNode node) { return missing.contains(node); });
  return missed != targets.end() ? *missed : nullptr;
}

}  // namespace safecu::detail
