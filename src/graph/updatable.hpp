// The node updates of a graph or an executable: checked here, applied by each in its own way.
#pragma once

#include <safecu/graph/graph.hpp>

#include "graph/replaced_holds.hpp"

namespace safecu::detail {

class Updatable : public Stage {
 public:
  NativeGraph& graph() const { return *graph_; }

  /// Sets a whole argument, and names the action in its failures.
  [[nodiscard]] virtual Result<void> set_arg(const NodeId& node, std::size_t index, const Arg& arg);
  [[nodiscard]] Result<void> set_field(const NodeId& node, const ArgPlace& place, const Arg& arg);
  [[nodiscard]] Result<void> set_grid(const NodeId& node, const Dim3& grid);
  [[nodiscard]] Result<void> set_kernel(const NodeId& node, KernelState& kernel,
                                        const LaunchConfig& config, std::span<const Arg> args);
  [[nodiscard]] Result<void> set_node(const NodeId& node, NodeSpec& spec);
  [[nodiscard]] virtual Result<void> keep(std::vector<Hold> holds) = 0;

  /// The index of a node that can be updated now.
  [[nodiscard]] virtual Result<NodeIndex> index_of(const NodeId& node) const;
  [[nodiscard]] Result<NodeIndex> index_of_kind(const NodeId& node, NodeKind kind) const;

  /// For each node, by index.
  std::vector<Content> contents;

 protected:
  explicit Updatable(Ref<NativeGraph> graph) : graph_(std::move(graph)) {}

  /// Brings a kernel node's `call` up to date. Its kernel stays null if its values are unknown.
  [[nodiscard]] virtual Result<void> read_kernel(NodeIndex index) = 0;
  /// Fails unless the node may name `resource`, which is memory of this graph.
  [[nodiscard]] virtual Result<void> check_graph_memory(NodeIndex index,
                                                        const Resource& resource) const = 0;

  // The changes, once checked.
  [[nodiscard]] virtual Result<void> write_arg(NodeIndex index, const ArgWrite& write) = 0;
  [[nodiscard]] virtual Result<void> write_grid(NodeIndex index, const Dim3& grid) = 0;
  /// `owner` is null if the node launches that kernel already.
  [[nodiscard]] virtual Result<void> write_call(NodeIndex index, const Call& call,
                                                Ref<CodeOwner> owner) = 0;
  [[nodiscard]] virtual Result<void> write_node(NodeIndex index, NodeSpec& spec) = 0;

  /// Gives a kernel node the content `next_`, which then has the old one, unless it fails.
  [[nodiscard]] virtual Result<void> replace_kernel(NodeIndex index) = 0;
  /// The three kinds of write by way of `replace_kernel`.
  [[nodiscard]] Result<void> replace_arg(NodeIndex index, const ArgWrite& write);
  [[nodiscard]] Result<void> replace_grid(NodeIndex index, const Dim3& grid);
  [[nodiscard]] Result<void> replace_call(NodeIndex index, const Call& call, Ref<CodeOwner> owner);

  // These hold nothing between calls, and are members so that their memory is used again.
  Content next_;
  ReplacedHolds replaced_;

 private:
  Result<NodeIndex> known_kernel(const NodeId& node);
  Result<void> checked_write(NodeIndex index, std::size_t param, std::optional<std::size_t> field,
                             const Arg& arg);
  Result<void> finish_replacing(NodeIndex index);

  const Ref<NativeGraph> graph_;
};

[[nodiscard]] inline Result<Updatable*> state_of(const UpdatableGraph& graph) {
  return live(Access::state(graph), "graph");
}

[[nodiscard]] Result<GraphNode> add_kernel_node(Graph& graph, Dependencies dependencies,
                                                KernelState& kernel, const LaunchConfig& config,
                                                std::span<const Arg> args);

}  // namespace safecu::detail
