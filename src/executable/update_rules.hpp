// The updates that the driver would take from an executable, and then get wrong.
#pragma once

#include "executable/instance.hpp"
#include "graph/survey.hpp"

namespace safecu::detail {

/// It knows what instantiation has fixed, and refuses the changes that would need it changed.
class UpdateRules {
 public:
  /// `memory_order` is empty unless `graph` allocates.
  UpdateRules(const NativeGraph& graph, FixedAttributes fixed,
              std::optional<NodeOrder> memory_order)
      : graph_(graph),
        first_structure_(graph.structure),
        fixed_(std::move(fixed)),
        memory_order_(std::move(memory_order)) {}

  /// Whether each of `other`'s nodes stands for the executable's node of the same index.
  bool pairs_with(const NativeGraph& other) const {
    return &other == &graph_ && graph_.structure == first_structure_;
  }

  [[nodiscard]] Result<void> check_graph_memory(NodeIndex index, const Resource& memory) const;
  /// `node` is the one that the executable was made from.
  [[nodiscard]] Result<void> check_launch(CUgraphNode node, const KernelLaunch& old,
                                          const KernelLaunch& next) const;
  /// `old` is null if other code made the node.
  [[nodiscard]] Result<void> check_child(const Nested* old, const Nested& next) const;
  [[nodiscard]] Result<void> check_graph(const Survey& next) const;

  // Each comes after the driver has taken what was checked above.
  void took_launch(const KernelLaunch& old, const KernelLaunch& next);
  void took_child(const Nested* old, const Nested& next);
  /// Returns true if some nodes have gained cluster sizes of their own, and nobody knows which.
  bool took_graph(FixedAttributes next, bool paired);

 private:
  Result<void> check_programmatic(CUgraphNode node) const;

  const NativeGraph& graph_;
  const std::uint64_t first_structure_;
  FixedAttributes fixed_;
  const std::optional<NodeOrder> memory_order_;
  bool paired_ = true;  // False after an update from a graph that it does not pair with.
};

/// Fails unless a kernel, copy or fill node can change to that state.
[[nodiscard]] Result<void> check_enabling(const NativeGraph::Node& node, NodeIndex index,
                                          bool enabled, const NodeTable& table,
                                          const Instance& plain);

/// Why `cuGraphExecUpdate` has refused to take `other` for an executable of that many nodes.
[[nodiscard]] Failure update_failure(const CUgraphExecUpdateResultInfo& info, GraphState& other,
                                     std::size_t node_count);

}  // namespace safecu::detail
