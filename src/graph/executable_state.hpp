// The state behind an ExecutableGraph.
#pragma once

#include "graph/patcher.hpp"
#include "graph/updatable.hpp"

namespace safecu::detail {

class GraphState;

/// The `CUgraphExec`. It notes the streams of its launches once for all that its nodes name, and
/// hands them on to each resource that the executable lets go.
class NativeExecutable final : public Resource {
 public:
  explicit NativeExecutable(Ref<NativeGraph> graph)
      : Resource(graph->context()), graph_(std::move(graph)) {}

  CUgraphExec handle = nullptr;
  /// The private copy that it was made from, with its kernel nodes marked for patching, or null.
  Ref<NativeGraph> clone;
  /// The code that it was made with, which the driver may look at in an update.
  std::vector<Ref<Resource>> code;
  /// What its last launch left allocated.
  std::vector<CUdeviceptr> left_allocated;
  bool launched = false;
  /// Whether it has nodes for which the driver frees device memory, and so waits for all kernels.
  bool heavy = false;

 private:
  CUresult release() noexcept override;
  bool release_blocks() const noexcept override { return heavy && handle != nullptr; }

  const Ref<NativeGraph> graph_;
};

/// `contents` are the values that the next launch must run with. Changes to kernel nodes are staged
/// there, and sent just before that launch: by one driver call for each node, or by one patch.
class ExecutableState final : public Updatable {
 public:
  ExecutableState(Ref<NativeGraph> graph, const InstantiateOptions& options);

  // instantiate.cpp; these need a relaxed scope.
  [[nodiscard]] static Result<Ref<ExecutableState>> instantiate(GraphState& source,
                                                                const InstantiateOptions& options);
  [[nodiscard]] Result<void> update(GraphState& other);
  [[nodiscard]] Result<Ref<ExecutableState>> reinstantiate(GraphState& other) const;

  // staging.cpp
  [[nodiscard]] Result<void> set_arg(const NodeId& node, std::size_t index,
                                     const Arg& arg) override;
  [[nodiscard]] Result<void> set_enabled(const NodeId& node, bool enabled);
  [[nodiscard]] Result<bool> is_enabled(const NodeId& node) const;
  [[nodiscard]] Result<void> keep(std::vector<Hold> holds) override;
  [[nodiscard]] Result<NodeIndex> index_of(const NodeId& node) const override;
  void node_removed(NodeIndex index);
  void allow_updates(bool allowed);

  // sending.cpp
  [[nodiscard]] Result<void> submit(StreamState& stream, bool launch);
  /// Sends the staged changes that need the source graph's nodes.
  [[nodiscard]] Result<void> settle();
  /// Raw calls may launch or change it from now on.
  void expose() noexcept;

  const Batching& batching() const { return batching_; }
  const Ref<NativeExecutable>& native() const { return native_; }

 private:
  /// A run of staged argument bytes; a node's runs form a list through `ranges_`.
  struct Range {
    std::uint16_t offset = 0;
    std::uint16_t size = 0;
    std::uint32_t next = no_node;
  };

  // The bits of Slot::staged.
  static constexpr std::uint8_t listed = 1;  // It is in changed_.
  static constexpr std::uint8_t new_args = 2;
  static constexpr std::uint8_t new_grid = 4;
  static constexpr std::uint8_t new_enabled = 8;
  static constexpr std::uint8_t host_only = 16;  // The change is not for the patch kernel.

  /// All that setting a scalar and building its patch touch, in one cache line.
  struct alignas(64) Slot {
    std::uint32_t generation = 0;    // 0 if the node cannot be updated.
    std::uint16_t quick_params = 0;  // The parameter count, or 0 to rule out the quick way.
    std::uint8_t staged = 0;
    const ParamSpec* specs = nullptr;
    std::byte* bytes = nullptr;
    std::uint64_t held_params = 0;  // A bit for each argument with a hold; 63 for all later ones.
    Range range;
    CUgraphDeviceNode device_node = nullptr;
    CUgraphNode native = nullptr;  // In the graph that the executable was made from.
    bool enabled = true;
    bool host_enabled = true;  // What the driver's host copy says.
    // A patch has changed these, so the host copy, which any host update sends whole, is stale.
    bool patched_params = false;
    bool patched_enabled = false;
    bool users_patch = false;  // The user's kernels may have changed anything.
  };
  static_assert(sizeof(Slot) == 64);

  ~ExecutableState() override;

  // instantiate.cpp
  Result<void> create_native(CUgraph graph, GraphState& source);
  Result<void> create_batched(GraphState& source);
  Result<void> check_update(const GraphState& other) const;
  void take_contents(const GraphState& source, bool paired);

  // staging.cpp
  Result<void> read_kernel(NodeIndex /*index*/) override { return {}; }
  Result<void> check_graph_memory(NodeIndex index, const Resource& resource) const override;
  Result<void> write_arg(NodeIndex index, const ArgWrite& write) override;
  Result<void> write_grid(NodeIndex index, const Dim3& grid) override;
  Result<void> write_call(NodeIndex index, const Call& call, Ref<CodeOwner> owner) override;
  Result<void> write_node(NodeIndex index, NodeSpec spec) override;
  Result<void> replace_kernel(NodeIndex index) override;
  Result<NodeIndex> switchable(const NodeId& node) const;
  Result<void> set_address(const NodeId& node, std::size_t index, const Arg& arg);
  template <class Word>
  Result<void> set_word(NodeIndex index, ParamSpec spec, const void* value);
  void stage(NodeIndex index, std::uint8_t what);
  void stage_for_host(NodeIndex index);
  void stage_range(NodeIndex index, Range range);
  void add_range(Slot& slot, Range range);
  void refresh_slot(NodeIndex index);
  void acquire(Resource& resource);
  void acquire(const Content& content);
  void let_go(Resource& resource);
  void let_go(const Content& content);
  void wait_before_launch(const Fence& fence);

  // sending.cpp
  Result<void> check_patches();
  void stop_patching(std::string reason);
  void switch_to(Timeline& timeline);
  Result<void> send_changes(Work& work);
  template <class Wanted>
  Result<void> send_by_host(Wanted wanted);
  Result<void> send_node(NodeIndex index, bool with_params);
  Result<void> send_enabled(Slot& slot, bool enabled);
  Result<void> send_by_patch(Work& work);
  void add_patches(NodeIndex index);
  Result<void> upload(Work& work);

  // The graph's id while changes may be staged, else one that no node has.
  std::uint64_t quick_graph_;
  std::vector<Slot> slots_;
  std::vector<NodeIndex> changed_;  // The first changed_count_; it has room for every node.
  std::size_t changed_count_ = 0;
  std::vector<Range> ranges_;

  const InstantiateOptions options_;
  const Ref<NativeExecutable> native_;
  std::unique_ptr<Patcher> patcher_;  // Null unless some node can be patched.
  Batching batching_;
  FixedAttributes fixed_;
  std::uint64_t first_structure_ = 0;  // The source's at instantiation.
  bool paired_ = true;                 // False after an update from another graph.

  std::vector<Content> unpaired_;  // What it holds for no known node.
  std::vector<Hold> kept_;

  Ref<Timeline> last_stream_;
  std::vector<Fence> waits_;  // What the next launch must follow.
  bool has_host_visible_ = false;
  bool has_users_nodes_ = false;
  bool exposed_ = false;
  bool unfollowed_patch_ = false;  // A patch was queued, and the launch after it failed.
  bool host_updated_ = true;       // Since the last upload.
  bool switched_stream_ = false;   // Likewise.
};

}  // namespace safecu::detail
