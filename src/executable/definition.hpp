// Making a graph of an executable again, so that a capture can take it as a child.
#pragma once

#include <set>

#include "executable/node_table.hpp"

namespace safecu::detail {

/// The driver captures no launch of an executable, and cannot give back its graph. So this holds
/// the graph that the executable last took its values from, and knows what has changed since.
class Definition {
 public:
  /// `paired` says whether that graph's nodes have the executable's indices. The result is the last
  /// graph, to be dropped once the caller's state is whole.
  [[nodiscard]] Ref<NativeGraph> took(NativeGraph& graph, bool paired);
  /// The executable has been given other values for a node.
  void node_was_set(NodeIndex index, CUgraphNodeType type);
  void executable_exposed() { is_exposed_ = true; }

  /// A graph that does what the executable would now. It needs a relaxed scope.
  [[nodiscard]] Result<Ref<GraphState>> to_graph(const NodeTable& table,
                                                 const Holdings& kept) const;

 private:
  Result<void> check_known(const NodeTable& table) const;
  Result<void> write_values(GraphState& copy) const;

  Ref<NativeGraph> graph_;  // Only null if there is an obstacle.
  const char* obstacle_ = nullptr;
  std::uint64_t version_ = 0;  // The graph's, then.
  bool paired_ = true;
  bool is_exposed_ = false;
  std::set<NodeIndex> set_nodes_;  // Those that are no kernel nodes.
};

}  // namespace safecu::detail
