// The state behind an ExecutableGraph.
#pragma once

#include "executable/debugger.hpp"
#include "executable/definition.hpp"
#include "executable/footprint.hpp"
#include "executable/lent_memory.hpp"
#include "executable/sender.hpp"
#include "executable/update_rules.hpp"

namespace safecu::detail {

/// The front of an executable. It checks a change with its `UpdateRules`, and then stages it in its
/// `NodeTable` or, if the driver may refuse it, has its `Sender` send it at once.
class ExecutableState final : public GraphFollower {
 public:
  // These three need a relaxed scope.
  [[nodiscard]] static Result<Ref<ExecutableState>> instantiate(GraphState& source,
                                                                const InstantiateOptions& options);
  [[nodiscard]] Result<Ref<ExecutableState>> reinstantiate(GraphState& other) const;
  [[nodiscard]] Result<void> update(GraphState& other);

  [[nodiscard]] Result<void> set_enabled(const NodeId& node, bool enabled);
  [[nodiscard]] Result<bool> is_enabled(const NodeId& node) const;

  [[nodiscard]] Result<void> submit(StreamState& stream, bool launch);
  /// A launch that is like the last takes a fast path. The driver's call is so short that the cache
  /// lines which `submit` touches would add a twentieth to it.
  [[nodiscard]] Result<void> launch(StreamState& stream) {
    Timeline* last = order_.stream();
    if (!repeatable_ || table_.has_changes() || !may_call_driver() ||
        !order_.is_prepared(stream.timeline()) || !last->needs_no_preparation()) {
      return submit(stream, true);
    }
    const StreamGate::Queuing at_gate(last->gate());
    SAFECU_TRY(sender_.plain().launch_again(last->stream()));
    last->after_work();
    return {};
  }

  [[nodiscard]] Result<Bytes> lend(StreamState& stream, const Bytes& memory) {
    return lent_.lend(stream, memory, *native_, order_);
  }
  /// Sends all changes, and uploads it for kernels to launch. It needs a relaxed scope.
  [[nodiscard]] Result<void> upload_for_device();
  const NodeTable& table() const { return table_; }

  /// Raw calls may launch or change it from now on.
  void expose() noexcept;

  /// `launch` under a debug mode.
  [[nodiscard]] Result<void> launch_watched(const Stream& stream);
  /// Tells the user of the races in the graph that it last took. No lock may be held.
  void report_races() {
    if (debugger_) debugger_->report_races();
  }

  Stage& stage() { return table_; }
  const BatchingInfo& batching() const { return sender_.info(); }
  NativeExecutable& native() const { return *native_; }

 private:
  /// What is known of a graph that may be instantiated, or given to an executable.
  struct Checked {
    Survey survey;
    std::optional<NodeOrder> memory_order;
    GraphFootprint footprint;
  };

  ExecutableState(GraphState& source, Checked& checked, Ref<NativeExecutable> native,
                  const InstantiateOptions& options);
  ~ExecutableState() override;

  // Updatable
  Result<void> keep(std::span<const Ref<Resource>> resources) override;
  Result<NodeIndex> index_of(const NodeId& node) const override;
  Result<const Operation*> read(NodeIndex index) override { return &table_[index]; }
  Result<void> check_graph_memory(NodeIndex index, const Resource& memory) const override;
  Result<void> write_arg(NodeIndex index, const Operation& old, const ArgWrite& write) override;
  Result<void> write_grid(NodeIndex index, const Operation& old, const Dim3& grid) override;
  Result<void> replace_launch(NodeIndex index, Operation& next) override;
  Result<void> replace_node(NodeIndex index, NodeSpec& spec) override;

  // GraphFollower
  Result<void> before_edit() override { return sender_.settle(); }
  void node_removed(NodeIndex index) override;
  void allow_updates(bool allowed) override;

  static Result<Checked> read_and_check(GraphState& graph);
  Result<void> submit_now(Work& work, bool launch);
  Result<void> add_to_capture(StreamState& stream);
  Result<void> check_whole_update(const NativeGraph& other) const;
  Result<NodeIndex> index_for_enabling(const NodeId& node) const;
  void settle_if_exposed() noexcept;

  bool repeatable_ = false;  // The last launch allows the fast path.
  bool exposed_ = false;
  const InstantiateOptions options_;
  const Ref<NativeExecutable> native_;
  LaunchOrder order_;  // The two that follow report to it, until they are destroyed.
  NodeTable table_;
  Holdings kept_;
  Sender sender_;
  UpdateRules rules_;
  GraphFootprint footprint_;
  Definition definition_;
  LentMemory lent_;
  std::unique_ptr<Debugger> debugger_;
};

[[nodiscard]] inline Result<ExecutableState*> executable_of(const ExecutableGraph& handle) {
  return static_cast<ExecutableState*>(SAFECU_TRY(live(Access::state(handle), "ExecutableGraph")));
}

}  // namespace safecu::detail
