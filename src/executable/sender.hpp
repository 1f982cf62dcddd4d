// Getting an executable's changes to the driver, and launching it.
#pragma once

#include "executable/batcher.hpp"
#include "operation/nested.hpp"

namespace safecu::detail {

/// It sends each change to the instances that need it, by a host update or by a patch. There is a
/// patcher only if some node is device-updatable, and a batcher only while batching is active.
class Sender {
 public:
  /// `native` has been instantiated from its graph as that is now.
  Sender(NativeExecutable& native, NodeTable& table, LaunchOrder& order, const Survey& survey);

  /// Where the driver declines, the host sends all changes. It needs a relaxed scope.
  [[nodiscard]] Result<void> set_up_patching(GraphState& source, const Survey& survey, bool batch);
  /// From now on the host sends all changes.
  void stop_patching(std::string reason);

  const BatchingInfo& info() const { return info_; }
  Instance& plain() { return plain_; }
  const Instance& plain() const { return plain_; }
  bool has_users_nodes() const { return has_users_nodes_; }

  /// Sends the staged changes, and launches or uploads.
  [[nodiscard]] Result<void> submit(Work& work, bool launch);
  /// Whether another launch like the last needs only `plain().launch_again`.
  bool last_launch_repeats() const;
  /// The source graph has lost a node, through which alone the plain instance takes changes.
  void node_removed(NodeIndex index);
  /// Whether no instance can run with all that has been set.
  bool has_lost_change() const { return plain_is_stale_ && !batcher_; }
  /// Sends the staged changes that need the source graph's nodes.
  [[nodiscard]] Result<void> settle();

  // Changes that the driver may refuse, so that it is asked at once. They need a relaxed scope, and
  // leave the node's values in the table to the caller.
  [[nodiscard]] Result<void> send_launch(NodeIndex index, const KernelLaunch& next);
  [[nodiscard]] Result<void> send_node(NodeIndex index, CUgraphNodeParams& params);
  [[nodiscard]] Result<void> send_enabled(NodeIndex index, bool enabled);
  /// Stages a change of the enabled state.
  void stage_enabled(NodeIndex index, bool enabled);
  /// The driver has a memset's real values again, whether or not it is to be disabled.
  void memset_was_set(NodeIndex index);

 private:
  Result<void> start_batching(GraphState& source, const Survey& survey);
  bool owes_plain(NodeIndex index) const;
  Result<void> check_patches();
  Result<void> mind_priority(const Work& work);
  Result<void> send_changes(Instance& instance, Work& work);
  Result<void> send_by_patch(Instance& instance, Work& work);
  Instance::Patchable patchable_in(const Instance& instance) const;

  const ExecutableParts parts_;
  Instance plain_;  // From the source graph, in which the user may have device-updatable nodes.
  std::unique_ptr<Patcher> patcher_;
  std::unique_ptr<Batcher> batcher_;
  BatchingInfo info_;
  const bool has_users_nodes_;
  const bool allocates_;
  bool has_staged_enabled_ = false;
  bool plain_is_stale_ = false;  // A raw call has destroyed a node that it was owed a change to.
};

}  // namespace safecu::detail
