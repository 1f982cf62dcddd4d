#include "graph/order.hpp"

#include <numeric>

#include "graph/edges.hpp"

namespace safecu::detail {

Result<NodeOrder> NodeOrder::of(NativeGraph& graph) {
  std::vector<Arc> full;
  std::vector<Arc> early;
  full.reserve(graph.nodes.size());
  for (NodeIndex index = 0; index < graph.nodes.size(); ++index) {
    if (graph.nodes[index].generation == 0) continue;
    for (const NativeGraph::Edge& edge : SAFECU_TRY(edges_into(graph, index))) {
      (is_launch_completion(edge.data) ? early : full).push_back({edge.from, index});
    }
  }
  std::vector<Vertex> starts(graph.nodes.size());
  std::iota(starts.begin(), starts.end(), 0);
  auto count = static_cast<Vertex>(starts.size());
  std::vector<Arc> within;
  for (const Arc& arc : early) {
    if (starts[arc.from] == arc.from) within.push_back({starts[arc.from] = count++, arc.from});
  }
  for (const Arc& arc : early) full.push_back({starts[arc.from], arc.to});
  for (Arc& arc : full) arc.to = starts[arc.to];
  full.insert(full.end(), within.begin(), within.end());
  return NodeOrder(Dag(count, full), std::move(starts));
}

std::vector<NodeIndex> NodeOrder::one_by_one() const {
  // By their starts, as a node's end may come after the start of one that follows it early.
  std::vector<NodeIndex> nodes(starts_.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  std::ranges::sort(nodes, {}, [&](NodeIndex node) { return dag_.rank(starts_[node]); });
  return nodes;
}

}  // namespace safecu::detail
