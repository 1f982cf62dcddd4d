// One CUgraphExec, what it has been sent, and the ways around the driver's faults.
#pragma once

#include <safecu/graph/executable.hpp>

#include "executable/launch_order.hpp"
#include "executable/node_table.hpp"
#include "executable/patcher.hpp"

namespace safecu::detail {

/// What the instances of one executable share.
struct ExecutableParts {
  NativeExecutable& native;
  NodeTable& table;
  LaunchOrder& order;
  BatchingInfo& info;
};

/// Its host updates work around these faults, which show on an H100 with driver 580:
///
/// - A disabled memset of a few bytes no longer orders the nodes after it behind those before it,
///   and the launch may fault. So a memset is never disabled, but aimed at scratch memory.
/// - Disabling a node drops any update of it that no launch or upload has taken yet. Enabled again,
///   it runs with its old values, even with its old kernel's arguments for its new kernel. An
///   upload before disabling it prevents that, and so does sending the values again afterwards.
/// - A patch is silently lost under an upload that is still to come.
/// - With a launch_completion edge, an upload before the first launch can crash.
///
/// What calls the driver needs a relaxed scope, unless it says otherwise.
class Instance {
 public:
  /// What the driver knows of one node.
  struct Sent {
    bool enabled = true;  ///< What its host copy says.
    /// A patch has changed these, so the host copy, which any host update sends whole, is stale.
    bool patched_params = false;
    bool patched_enabled = false;
    bool params_due = false;       ///< Disabling it has dropped an update.
    std::uint16_t updated_at = 0;  ///< The value of `loads_` at its last host update.

    bool patched() const { return patched_params || patched_enabled; }
  };
  /// Which nodes' changes `send_by_host` leaves to the patch kernel.
  enum class Patchable { none, users_nodes, all };

  /// `nodes` are those of the graph that `handle` was made from, by index.
  Instance(const ExecutableParts& parts, CUgraphExec handle, std::vector<CUgraphNode> nodes,
           bool has_launch_completion);

  CUgraphExec handle() const { return handle_; }
  /// Null once it has been removed.
  CUgraphNode node(NodeIndex index) const { return nodes_[index]; }
  void node_removed(NodeIndex index) { nodes_[index] = nullptr; }
  Sent* sent() { return sent_.data(); }
  const Sent& sent(NodeIndex index) const { return sent_[index]; }

  bool may_upload() const { return may_upload_; }
  /// Whether it has had host updates since the last upload.
  bool needs_upload() const { return needs_upload_; }
  /// It errs toward true once in 65,536 loads, which costs one needless call.
  bool has_unloaded_update(NodeIndex index) const {
    return sent_[index].updated_at == loads_ || all_updated_at_ == loads_;
  }
  /// Whether a patch may still be running, which a host update of its nodes would wait for.
  [[nodiscard]] Result<bool> has_running_patch() const;

  [[nodiscard]] Result<void> upload(Work& work);
  [[nodiscard]] Result<void> launch(Work& work);
  /// Only the driver's call, for a launch that is like the last. It needs no scope.
  [[nodiscard]] Result<void> launch_again(CUstream stream) {
    SAFECU_TRY(check(api().GraphLaunch(handle_, stream)));
    ++loads_;
    return {};
  }

  /// Uploads on the work's stream if a staged change needs that, so that the host need not wait.
  [[nodiscard]] Result<void> upload_before_disabling(Work& work);
  /// Sends the staged changes that no patch can serve, and leaves the others. It needs no scope.
  [[nodiscard]] Result<void> send_by_host(Patchable patchable);
  /// Sends a node's staged changes now. If `next` is not null, that is the launch to send.
  [[nodiscard]] Result<void> send_now(NodeIndex index, const KernelLaunch* next);
  /// Sets a node that is no kernel node.
  [[nodiscard]] CUresult send_params(NodeIndex index, CUgraphNodeParams& params);
  /// Queues the patches that `patcher` has been given.
  [[nodiscard]] Result<void> send_patches(Patcher& patcher, Work& work);
  /// Comes after `cuGraphExecUpdate`.
  void all_updated() { all_updated_at_ = loads_; }

 private:
  Result<void> send_params_only(const NodeIndex*& next, const NodeIndex* end);
  Result<void> send_node(NodeIndex index, const KernelLaunch* next);
  Result<void> send_launch(NodeIndex index, const KernelLaunch& launch);
  Result<void> send_enabled_state(NodeIndex index);
  Result<void> send_enabled(NodeIndex index, bool enabled);
  bool must_upload_to_disable(NodeIndex index) const;

  const CUgraphExec handle_;
  std::uint16_t loads_ = 1;  // Counts its uploads and launches.
  std::uint16_t all_updated_at_ = 0;
  bool needs_upload_ = true;
  bool may_upload_;
  const ExecutableParts parts_;
  std::vector<CUgraphNode> nodes_;
  std::vector<Sent> sent_;
  Fence last_patch_;
};

}  // namespace safecu::detail
