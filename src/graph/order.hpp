// Which nodes run before which.
#pragma once

#include "graph/dag.hpp"
#include "graph/native_graph.hpp"

namespace safecu::detail {

/// A copy of a graph's edges, for questions about paths. It has none between bodies.
class NodeOrder {
 public:
  /// Every node must have an index. It needs a scope.
  [[nodiscard]] static Result<NodeOrder> of(NativeGraph& graph);

  bool has_cycle() const { return dag_.has_cycle(); }
  bool has_launch_completion() const { return dag_.size() > starts_.size(); }

  // The rest needs a graph without a cycle. The first two hold if the two nodes are one.
  /// Whether `later` cannot start before `earlier` has.
  bool starts_before(NodeIndex earlier, NodeIndex later) const {
    return dag_.leads_to(starts_[earlier], later);
  }
  /// Whether `later` depends on the end of `earlier`.
  bool ends_before(NodeIndex earlier, NodeIndex later) const {
    return dag_.leads_to(earlier, later);
  }
  /// Every index, in an order in which the nodes could run one by one.
  std::vector<NodeIndex> one_by_one() const;

 private:
  NodeOrder(Dag dag, std::vector<Vertex> starts)
      : dag_(std::move(dag)), starts_(std::move(starts)) {}

  Dag dag_;                     // Each index is the vertex for its node's end.
  std::vector<Vertex> starts_;  // That too, unless a launch_completion edge leaves the node.
};

}  // namespace safecu::detail
