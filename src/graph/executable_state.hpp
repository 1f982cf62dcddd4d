// The state behind an ExecutableGraph.
#pragma once

#include "graph/native_executable.hpp"
#include "graph/patcher.hpp"
#include "graph/updatable.hpp"

namespace safecu::detail {

class GraphState;

/// `contents` are the values that the next launch must run with. Changes to kernel nodes are staged
/// there, and sent just before that launch: by one driver call for each node, or by one patch.
///
/// A host update of a node that is marked for patching costs eight times the usual, and a marked
/// graph runs longer. So batching keeps two native executables, launches the one that suits the
/// step, and notes what the other has missed.
class ExecutableState final : public Updatable {
 public:
  ExecutableState(Ref<NativeGraph> source, const InstantiateOptions& options);

  // instantiate.cpp; these need a relaxed scope.
  [[nodiscard]] static Result<Ref<ExecutableState>> instantiate(GraphState& source,
                                                                const InstantiateOptions& options);
  [[nodiscard]] Result<void> update(GraphState& other);
  [[nodiscard]] Result<Ref<ExecutableState>> reinstantiate(GraphState& other) const;

  // staging.cpp
  [[nodiscard]] Result<void> set_arg(const NodeId& node, std::size_t index,
                                     const Arg& arg) override;
  [[nodiscard]] Result<void> keep(std::vector<Hold> holds) override;
  [[nodiscard]] Result<NodeIndex> index_of(const NodeId& node) const override;
  void node_removed(NodeIndex index);
  void allow_updates(bool allowed);

  // switching.cpp
  [[nodiscard]] Result<void> set_enabled(const NodeId& node, bool enabled);
  [[nodiscard]] Result<bool> is_enabled(const NodeId& node) const;

  // sending.cpp
  [[nodiscard]] Result<void> submit(StreamState& stream, bool launch);
  /// Whether all that `submit` would do for a launch is `repeat_launch`. The driver's call is so
  /// short that the cache lines which `submit` touches would add a twentieth to it.
  bool can_repeat_launch(StreamState& stream) const {
    return repeatable_ && changed_count_ == 0 && waits_.empty() && may_call_driver() &&
           last_stream_.get() == &stream.timeline() && last_stream_->needs_no_preparation();
  }
  [[nodiscard]] Result<void> repeat_launch() {
    const StreamGate::Queuing at_gate(last_stream_->gate());
    SAFECU_TRY(check(api().GraphLaunch(plain_.handle, last_stream_->stream())));
    last_stream_->after_work();
    ++plain_.loads;
    return {};
  }
  /// Sends the staged changes that need the source graph's nodes.
  [[nodiscard]] Result<void> settle();
  /// Raw calls may launch or change it from now on.
  void expose() noexcept;

  const BatchingInfo& batching() const { return batching_; }
  const Ref<NativeExecutable>& native() const { return native_; }

 private:
  /// One native executable, and what it has been told.
  struct Copy {
    struct Node {
      std::uint8_t missed = 0;  // The bits of `staged` that went to the other copy only.
      bool enabled = true;      // What the driver's host copy says.
      // A patch has changed these, so the host copy, which any host update sends whole, is stale.
      bool patched_params = false;
      bool patched_enabled = false;
      bool params_due = false;       // Disabling it has dropped an update.
      std::uint16_t updated_at = 0;  // The value of `loads` at its last host update.

      bool patched() const { return patched_params || patched_enabled; }
    };

    void miss(NodeIndex index, std::uint8_t what) {
      if (told[index].missed == 0) behind.push_back(index);
      told[index].missed |= what | listed;
    }

    /// It errs toward true once in 65,536 loads, which costs one needless call.
    bool has_unloaded_update(NodeIndex index) const {
      return told[index].updated_at == loads || all_updated_at == loads;
    }

    CUgraphExec handle = nullptr;
    std::vector<CUgraphNode> nodes;  // In the graph that it was made from; null once removed.
    std::vector<Node> told;
    std::vector<NodeIndex> behind;  // The nodes with something missed.
    bool needs_upload = true;       // It has had host updates since the last.
    std::uint16_t loads = 1;        // Counts its uploads and launches.
    std::uint16_t all_updated_at = 0;
  };

  struct Fill {
    CUDA_MEMSET_NODE_PARAMS_v2 params{};
    bool known = true;  // If not, they are those from before an update from another graph.
  };
  using Fills = std::unordered_map<NodeIndex, Fill>;

  ~ExecutableState() override;

  // instantiate.cpp
  Result<CUgraphExec> create_native(CUgraph from, GraphState& source);
  Result<void> set_up_patching(GraphState& source, std::size_t users_nodes);
  Result<void> create_marked(GraphState& source);
  Result<void> check_update(const GraphState& other) const;
  void take_contents(const GraphState& source, bool paired);

  // staging.cpp
  Result<void> read_kernel(NodeIndex /*index*/) override { return {}; }
  Result<void> check_graph_memory(NodeIndex index, const Resource& resource) const override;
  Result<void> write_arg(NodeIndex index, const ArgWrite& write) override;
  Result<void> write_grid(NodeIndex index, const Dim3& grid) override;
  Result<void> write_call(NodeIndex index, const Call& call, Ref<CodeOwner> owner) override;
  Result<void> write_node(NodeIndex index, NodeSpec& spec) override;
  Result<void> replace_kernel(NodeIndex index) override;
  Result<void> check_programmatic(NodeIndex index, const LaunchConfig& config) const;
  void stage_arg(NodeIndex index, const ArgWrite& write);
  void finish_staging(NodeIndex index);
  bool try_swap_address(const NodeId& node, std::size_t index, const Arg& arg);
  void stage_change(NodeIndex index, std::uint8_t what);
  void list_awaited_events();
  void refresh_slot(NodeIndex index);
  void acquire(Resource& resource);
  void acquire(const Content& content);
  void let_go(Resource& resource);
  void let_go(const Content& content);
  void wait_before_launch(const Fence& fence);

  // switching.cpp
  Result<Fills> read_fills() const;
  /// The driver's copies have the fill's real values, whether or not it is to be disabled.
  void fill_was_set(NodeIndex index);
  Result<void> prepare_fill_switch(const Fill& fill);
  bool must_upload_to_disable(const Copy& copy, NodeIndex index) const;
  Result<void> mind_priority(const Work& work);
  Result<NodeIndex> switchable(const NodeId& node) const;
  Result<void> check_can_disable(NodeIndex index) const;
  Result<void> switch_now(NodeIndex index, bool enabled);
  Result<void> send_switch(Copy& copy, NodeIndex index);
  Result<void> send_enabled(Copy& copy, NodeIndex index, bool enabled);

  // sending.cpp
  void settle_if_exposed() noexcept;
  void switch_to(Timeline& timeline);
  Result<Copy*> choose_copy();
  bool marked_pays();
  bool host_would_meet_patch() const;
  void aim_at(Copy& copy);
  Result<void> send_changes(Copy& copy, Work& work);
  Result<void> send_by_host(Copy& copy);
  Result<void> send_usual(const NodeIndex*& next, const NodeIndex* end);
  Result<void> send_node(Copy& copy, NodeIndex index, bool with_params);
  Result<void> send_params(Copy& copy, NodeIndex index);
  Result<void> upload(Copy& copy, Work& work);
  bool may_upload() const { return !survey_.hazards.launch_completion || native_->launched; }

  // patching.cpp
  Result<void> send_by_patch(Copy& copy, Work& work);
  Result<bool> try_usual_patches(Work& work);
  Result<void> launch_patches(Copy& copy, Work& work);
  void add_patches(Copy& copy, NodeIndex index);
  Result<void> check_patches();
  void stop_patching(std::string reason);

  Copy plain_;                    // From the source graph, in which the user may have marked nodes.
  Copy marked_;                   // In use while batching is active.
  Copy* last_copy_ = &plain_;     // The one last launched or uploaded.
  std::size_t host_changes_ = 0;  // How many of the staged changes no patch can make.
  std::size_t regret_ = 0;        // What the plain copy would have saved lately, in host updates.

  std::uint8_t host_bits_ = host_only;  // The bits of `staged` that call for a host update.
  std::vector<void*> pointers_;         // Room for any node's arguments, as the driver takes them.
  /// Each kernel node's function and shape, as the driver takes them.
  std::vector<CUDA_KERNEL_NODE_PARAMS> prepared_;

  const InstantiateOptions options_;
  const Ref<NativeExecutable> native_;
  std::unique_ptr<Patcher> patcher_;  // Null unless some node can be patched.
  BatchingInfo batching_;
  Survey survey_;
  GraphFootprint footprint_;
  std::uint64_t first_structure_ = 0;  // The source's at instantiation.
  bool paired_ = true;                 // False after an update from another graph.

  std::vector<Content> unpaired_;  // What it holds for no known node.
  std::vector<Hold> kept_;
  Fills fills_;
  std::vector<const EventState*> awaited_events_;

  Ref<Timeline> last_stream_;
  Fence last_patch_;
  std::vector<Fence> waits_;  // What the next launch must follow.
  bool repeatable_ = false;   // Another launch like the last needs only the driver's call.
  bool has_host_visible_ = false;
  bool has_switched_ = false;
  bool has_users_nodes_ = false;
  bool allocates_ = false;
  bool several_contexts_ = false;  // A capture has forked to another device.
  bool exposed_ = false;
  bool unfollowed_patch_ = false;  // A patch was queued, and the launch after it failed.
  bool stream_follows_ = true;     // The stream is known to follow all earlier launches.
};

}  // namespace safecu::detail
