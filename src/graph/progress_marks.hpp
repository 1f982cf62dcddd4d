// Making an executable tell which of its nodes is running, for SAFECU_DEBUG=sync.
#pragma once

#include "graph/graph_state.hpp"

namespace safecu::detail {

/// While it lasts, the driver's graph runs its nodes one by one, and before each writes the node's
/// index plus one to a word of pinned memory. That word can still be read after a fault. The
/// `GraphState` knows nothing of the nodes that do this. All here needs a scope.
class ProgressMarks {
 public:
  /// The driver takes no node out of a graph that allocates.
  static bool suit(const NativeGraph& graph) {
    return !graph.has(NodeKind::allocate) && !graph.has(NodeKind::free);
  }

  ProgressMarks() = default;
  ProgressMarks(const ProgressMarks&) = delete;
  ProgressMarks& operator=(const ProgressMarks&) = delete;
  ~ProgressMarks();

  /// Every node must have an index, and the graph no cycle. Call it at most once.
  [[nodiscard]] Result<void> add(NativeGraph& graph, CUdeviceptr word);

 private:
  NativeGraph* graph_ = nullptr;
  std::vector<CUgraphNode> marks_;
};

}  // namespace safecu::detail
