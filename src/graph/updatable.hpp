// The node updates of a graph or an executable: checked here, applied by each in its own way.
#pragma once

#include "graph/node_spec.hpp"
#include "operation/argument_editor.hpp"

namespace safecu::detail {

class Updatable : public Shared {
 public:
  NativeGraph& graph() const { return *graph_; }

  /// Sets a whole argument, or the part of it at `field`.
  [[nodiscard]] Result<void> set_arg(const NodeId& node, std::size_t index,
                                     const std::optional<ArgField>& field, const Arg& arg);
  [[nodiscard]] Result<void> set_grid(const NodeId& node, const Dim3& grid);
  [[nodiscard]] Result<void> set_config(const NodeId& node, const LaunchConfig& config);
  [[nodiscard]] Result<void> set_kernel(const NodeId& node, KernelState& kernel,
                                        const LaunchConfig& config, std::span<const Arg> args);
  [[nodiscard]] Result<void> set_node(const NodeId& node, NodeSpec& spec);
  [[nodiscard]] virtual Result<void> keep(std::span<const Ref<Resource>> resources) = 0;

  /// The index of a node that can be updated now.
  [[nodiscard]] virtual Result<NodeIndex> index_of(const NodeId& node) const;
  [[nodiscard]] Result<NodeIndex> index_of_kind(const NodeId& node, NodeKind kind) const;
  /// What a node does now. That of a kernel node is a `KernelLaunch`.
  [[nodiscard]] virtual Result<const Operation*> read(NodeIndex index) = 0;

 protected:
  explicit Updatable(Ref<NativeGraph> graph) : graph_(std::move(graph)), finder_(graph_->id) {}

  /// Fails unless the node may name `memory`, which this graph allocates.
  [[nodiscard]] virtual Result<void> check_graph_memory(NodeIndex index,
                                                        const Resource& memory) const = 0;

  // The changes, once checked. By default, the first two copy `old` and call `replace_launch`.
  [[nodiscard]] virtual Result<void> write_arg(NodeIndex index, const Operation& old,
                                               const ArgWrite& write);
  [[nodiscard]] virtual Result<void> write_grid(NodeIndex index, const Operation& old,
                                                const Dim3& grid);
  [[nodiscard]] virtual Result<void> replace_launch(NodeIndex index, Operation& next) = 0;
  [[nodiscard]] virtual Result<void> replace_node(NodeIndex index, NodeSpec& spec) = 0;

 private:
  Result<const Operation*> read_known_launch(const NodeId& node);
  Result<void> check_graph_memory_of(NodeIndex index, const Operation& operation) const;
  Result<void> replace_with_next(NodeIndex index);

  const Ref<NativeGraph> graph_;
  // These mean nothing between calls, and are members so that their memory is used again.
  Operation next_;
  ArgumentEditor editor_;
  Finder finder_;
};

/// Something that was made from a graph, is updated through its nodes, and must hear of edits.
class GraphFollower : public Updatable {
 public:
  /// Its last chance to use the nodes that the edit removes.
  [[nodiscard]] virtual Result<void> before_edit() = 0;
  virtual void node_removed(NodeIndex index) = 0;
  /// Whether the graph's nodes may be used now.
  virtual void allow_updates(bool allowed) = 0;

 protected:
  using Updatable::Updatable;
};

[[nodiscard]] inline Result<Updatable*> state_of(const UpdatableGraph& graph) {
  return live(Access::state(graph), "graph");
}

/// The piece of a message that gives the name of a graph, or of an executable's.
inline auto name_of(const UpdatableGraph& graph, const char* before = " ") {
  return [&graph, before] {
    const Ref<Updatable>& state = Access::state(graph);
    return state ? state->graph().quoted_name(before) : std::string();
  };
}

[[nodiscard]] inline Result<Ref<Updatable>> held(const UpdatableGraph& graph) {
  return held(Access::state(graph), "graph");
}

}  // namespace safecu::detail
