// The values that an executable's next launch must run with, and which of them are new.
#pragma once

#include <safecu/detail/stage.hpp>

#include "graph/graph_state.hpp"

namespace safecu::detail {

/// Above this many bytes, one driver call beats one GPU thread's patches.
inline constexpr std::size_t largest_patch = 256;

/// It never calls the driver. A change is staged here, and sent just before the next launch.
class NodeTable final : public Stage {
 public:
  /// `source` needs `read_all` first.
  NodeTable(const GraphState& source, Holdings::Watcher& watcher);

  std::size_t size() const { return slot_count_; }
  const Operation& operator[](NodeIndex index) const { return operations_[index]; }
  const OperationTable& operations() const { return operations_; }
  /// Where a node runs.
  const GreenState* green(NodeIndex index) const {
    return greens_.empty() ? nullptr : greens_[index];
  }
  /// Only for a kernel node.
  const KernelLaunch& launch(NodeIndex index) const {
    return std::get<KernelLaunch>(operations_[index].action);
  }
  Slot* slots() { return slots_.data(); }
  const Slot& slot(NodeIndex index) const { return slots_[index]; }
  /// Each kernel node's function and shape, as the driver takes them.
  CUDA_KERNEL_NODE_PARAMS* prepared() { return prepared_.data(); }
  /// Room for the pointers to any node's arguments.
  void** pointers() { return pointers_.data(); }

  /// Calls `visit(const Holdings&)` for all that it keeps alive.
  template <class Visit>
  void for_each_holdings(Visit visit) const {
    visit(operations_.holdings());
    for_each_kept(visit);
  }
  /// The same for what no known operation names.
  template <class Visit>
  void for_each_kept(Visit visit) const {
    visit(of_no_node_);
    visit(of_first_graph_);
  }

  /// The fast path takes the nodes of that graph, or none if it is null.
  void allow_fast_path(const NativeGraph* graph) {
    fast_graph_ = graph != nullptr ? graph->id : UINT64_MAX;
  }

  // Changes that are staged.
  void stage_arg(NodeIndex index, const ArgWrite& write);
  void stage_grid(NodeIndex index, const Dim3& grid);
  /// `next` differs from the node's launch in its arguments and grid at most.
  void stage_launch(NodeIndex index, const Operation& next);
  /// `what` has bits of `Slot::staged`. With `new_args`, all arguments are to be sent.
  void stage_change(NodeIndex index, std::uint8_t what);

  // Changes that the driver has taken already.
  Holdings::Removed set(NodeIndex index, const Operation& operation);
  /// Takes all of `source`'s values. Unless it is `paired` with this node by node, nobody knows
  /// which node has which, and only the resources are taken.
  void take_all(const GraphState& source, bool paired);
  /// Holds the buffers in the fields of `old` that its own arguments point into.
  void inherit_fields(const NodeTable& old);
  /// After an update from a graph that is not paired, any kernel may have a cluster size.
  void assume_own_clusters();

  /// The nodes with something staged.
  std::span<NodeIndex> changed() { return {changed_.data(), changed_count_}; }
  bool has_changes() const { return changed_count_ != 0; }
  /// Keeps the first `count` of them. The others' `staged` must be 0.
  void keep_changed(std::size_t count);
  const Range& range(std::uint32_t index) const { return ranges_[index]; }

  /// The bits of `staged` that no patch can serve, and how many changed nodes have one.
  std::uint8_t host_bits() const { return host_bits_; }
  std::size_t host_changes() const { return host_changes_; }
  void add_host_bits(std::uint8_t bits);

 private:
  friend Stage;

  void note_fields(ArgumentEditor& editor) const;
  void refresh(NodeIndex index);
  void refresh_accesses(NodeIndex index);
  void stage_bytes(NodeIndex index, std::uint32_t offset, std::uint32_t size);
  void take_unpaired(const GraphState& source, Holdings& held, std::vector<ResourceAccess>& fields);

  const Context* const context_;
  Holdings::Watcher& watcher_;
  OperationTable operations_;
  Holdings of_no_node_;                          // What the graph keeps, and unpaired nodes name.
  Holdings of_first_graph_;                      // What the graph that it was made from keeps.
  std::vector<ResourceAccess> unpaired_fields_;  // Those accesses that are in fields.
  ArgumentEditor editor_;
  Finder finder_;
  std::vector<CUDA_KERNEL_NODE_PARAMS> prepared_;
  std::vector<void*> pointers_;
  std::vector<const GreenState*> greens_;  // Empty if all are null.
  std::size_t host_changes_ = 0;
  std::uint8_t host_bits_ = host_only;
  bool has_known_values_ = true;
};

}  // namespace safecu::detail
