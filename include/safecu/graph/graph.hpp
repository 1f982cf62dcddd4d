/// \file
/// Building, inspecting and editing graphs.
#pragma once

#include <optional>
#include <safecu/graph/executable.hpp>
#include <safecu/graph/node_info.hpp>
#include <safecu/graph/race.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu {

class LibraryKernel;
struct ConditionalNode;
struct ConditionalNodeInfo;

/// Memory that a graph allocates while it runs. Only nodes of that graph and of its children can
/// name it, and `instantiate` checks that each runs after `node` and before the node that frees it.
template <DeviceValue T>
struct GraphAllocation {
  GraphNode node;         ///< The node that allocates it.
  BufferSlice<T> memory;  ///< The memory.
};

/// Work and its order, to be instantiated. It keeps alive the code, buffers, events and callbacks
/// that its nodes name. Kernel nodes come from `LibraryKernel::add_to_graph` or a `GraphCapture`.
///
/// The body of a conditional node is a `Graph` too. It is part of the outermost graph, which alone
/// can be instantiated, and whose executables take the body's nodes.
class SAFECU_API Graph : public UpdatableGraph {
 public:
  /// An empty graph whose nodes run on `device`.
  [[nodiscard]] static Result<Graph> create(const Device& device);

  /// An empty graph whose nodes run on a part of a device, and that only its streams can launch.
  [[nodiscard]] static Result<Graph> create_on(const GreenContext& part);

  /// Adds a node that only joins its dependencies.
  [[nodiscard]] Result<GraphNode> add_empty(Dependencies dependencies);

  /// Adds a copy between two slices or buffers of the same size, which must not be empty.
  template <class T, detail::SameElement<T> U>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<GraphNode> add_copy(Dependencies dependencies, const BufferSlice<T>& target,
                                           const BufferSlice<U>& source) {
    return add_copy_bytes(dependencies, detail::Access::state(target),
                          detail::Access::state(source), sizeof(T));
  }

  /// Adds a fill. If the value repeats 1, 2 or 4 bytes, as zero does, the node is one memset and
  /// takes only such values later. Otherwise it is a child graph to the driver, which takes any
  /// value but cannot be disabled.
  template <class T>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<GraphNode> add_fill(Dependencies dependencies, const BufferSlice<T>& target,
                                           const std::type_identity_t<T>& value) {
    return add_fill_bytes(dependencies, detail::Access::state(target), &value, sizeof(T));
  }

  /// Adds a copy between views, as `StridedView::copy_from` makes it. The node's kind is `kernel`.
  template <class T, detail::SameElement<T> U>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<GraphNode> add_copy(Dependencies dependencies, const StridedView<T>& target,
                                           const StridedView<U>& source) {
    return add_strided(dependencies,
                       {&detail::Access::state(target), &detail::Access::state(source)});
  }

  /// Adds a fill of a view, as `StridedView::fill` makes it. The node's kind is `kernel`.
  template <class T>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<GraphNode> add_fill(Dependencies dependencies, const StridedView<T>& target,
                                           const std::type_identity_t<T>& value) {
    return add_strided(dependencies, {&detail::Access::state(target), nullptr, &value});
  }

  /// Adds a node that does what `wait_value` does on a stream.
  template <StreamWord T>
  [[nodiscard]] Result<GraphNode> add_wait_value(
      Dependencies dependencies, const BufferSlice<T>& word, std::remove_const_t<T> value,
      ValueCondition condition = ValueCondition::at_least) {
    return add_value(dependencies, {word, value, condition});
  }

  /// Adds a node that does what `write_value` does on a stream.
  template <StreamWord T>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<GraphNode> add_write_value(Dependencies dependencies,
                                                  const BufferSlice<T>& word,
                                                  std::type_identity_t<T> value) {
    return add_value(dependencies, {word, value});
  }

  /// Adds a call to the host, under the rules of `Stream::launch_host_callback`. Clones and
  /// executables share the one callable.
  template <HostCallable F>
  [[nodiscard]] Result<GraphNode> add_host_callback(Dependencies dependencies, F&& callback) {
    return add_callback(dependencies, detail::erase(std::forward<F>(callback)));
  }

  /// Adds a copy of `child`, which must be one that `clone` accepts. Child graphs and conditional
  /// bodies nest at most 256 deep.
  [[nodiscard]] Result<GraphNode> add_child_graph(Dependencies dependencies, const Graph& child);

  /// Adds a node that records `event`.
  [[nodiscard]] Result<GraphNode> add_event_record(Dependencies dependencies, const Event& event);

  /// Adds a node that waits for `event`.
  [[nodiscard]] Result<GraphNode> add_event_wait(Dependencies dependencies, const Event& event);

  /// Adds a node that allocates `count` elements for each run. A graph with one cannot be cloned
  /// or nested, lose nodes or edges, or have two executables at a time.
  template <BufferElement T>
  [[nodiscard]] Result<GraphAllocation<T>> add_allocate(Dependencies dependencies,
                                                        std::size_t count) {
    auto added = SAFECU_DETAIL_TRY(add_allocate_bytes(dependencies, count, sizeof(T)));
    auto memory = SAFECU_DETAIL_TRY(added.memory.template as<T>());
    return GraphAllocation<T>{added.node, std::move(memory)};
  }

  /// Adds a node that frees the graph allocation which `memory` lies in. Without one, it is freed
  /// by the next launch or with the executable; see `ExecutableGraph::memory_after_launch`.
  template <class T>
  [[nodiscard]] Result<GraphNode> add_free(Dependencies dependencies,
                                           const BufferSlice<T>& memory) {
    return add_free_bytes(dependencies, detail::Access::state(memory));
  }

  /// Makes the condition for one conditional node of this graph. Each run starts with
  /// `default_value` in it; with none, a kernel must set it first.
  [[nodiscard]] Result<GraphCondition> create_condition(std::optional<unsigned> default_value = 0U);

  /// Adds a node whose one body runs if `condition` is not zero. Bodies can hold kernel, copy,
  /// fill, empty, child graph and conditional nodes. A graph with a conditional node cannot be
  /// cloned or nested, or have two executables at a time.
  [[nodiscard]] Result<ConditionalNode> add_if(Dependencies dependencies, GraphCondition condition);

  /// Adds a node that runs body 0 if `condition` is not zero, else body 1. Needs CUDA 12.8.
  [[nodiscard]] Result<ConditionalNode> add_if_else(Dependencies dependencies,
                                                    GraphCondition condition);

  /// Adds a node whose one body runs again and again while `condition` is not zero.
  [[nodiscard]] Result<ConditionalNode> add_while(Dependencies dependencies,
                                                  GraphCondition condition);

  /// Adds a node that runs the body whose index is `condition`, if any. Needs CUDA 12.8.
  [[nodiscard]] Result<ConditionalNode> add_switch(Dependencies dependencies,
                                                   GraphCondition condition, std::size_t cases);

  /// The nodes in the driver's order, those that other code added included, those in bodies not.
  [[nodiscard]] Result<std::vector<GraphNode>> nodes() const;

  /// The edges between `nodes()`.
  [[nodiscard]] Result<std::vector<GraphEdge>> edges() const;

  /// What a node does.
  [[nodiscard]] Result<NodeKind> kind(GraphNode node) const;

  /// A copy of a kernel node's name, launch and arguments.
  [[nodiscard]] Result<KernelNodeInfo> kernel_node(GraphNode node) const;

  /// A kernel node's kernel. It lasts while its library has an owner, such as this graph.
  [[nodiscard]] Result<LibraryKernel> kernel(GraphNode node) const;

  /// What a copy node copies. One that copies several rows or an array is `not_supported`.
  [[nodiscard]] Result<CopyNodeInfo> copy_node(GraphNode node) const;

  /// What a fill node fills.
  [[nodiscard]] Result<FillNodeInfo> fill_node(GraphNode node) const;

  /// The memory of an allocate or free node.
  [[nodiscard]] Result<MemoryNodeInfo> memory_node(GraphNode node) const;

  /// A copy of a child graph node's graph, which `set_child_graph` can put back.
  [[nodiscard]] Result<Graph> child_graph(GraphNode node) const;

  /// What a value node waits for or writes. This and the next three are `not_supported` for a node
  /// that other code made.
  [[nodiscard]] Result<ValueNodeInfo> value_node(GraphNode node) const;

  /// A second handle to the event of an event record or event wait node.
  [[nodiscard]] Result<Event> event(GraphNode node) const;

  /// A host node's callable.
  [[nodiscard]] Result<NodeCallback> host_callback(GraphNode node) const;

  /// A conditional node's kind, condition and bodies.
  [[nodiscard]] Result<ConditionalNodeInfo> conditional_node(GraphNode node) const;

  /// Those of `nodes()` that launch a kernel with `text` in its mangled or demangled name.
  [[nodiscard]] Result<std::vector<GraphNode>> find_kernel_nodes(std::string_view text) const;

  /// Each pair of nodes that no path orders and that touch a byte which one of them writes, up to
  /// 1,000 pairs. Child graphs and conditional bodies are included. It fails for a body, and for a
  /// graph with a cycle.
  [[nodiscard]] Result<std::vector<Race>> races() const;

  /// Names the outermost graph and its executables in messages, races and DOT output. See
  /// `BufferSlice::set_name`.
  [[nodiscard]] Result<void> set_name(std::string_view name);

  /// The graph in Graphviz's DOT language, with a note on each named buffer that its nodes use.
  [[nodiscard]] Result<std::string> to_dot(const DotOptions& options = {}) const;

  /// Makes `to` run after `from`. A cycle is refused by `instantiate`.
  [[nodiscard]] Result<void> add_edge(GraphNode from, GraphNode to, EdgeKind kind = EdgeKind::full);

  /// Removes an edge of any kind. Fails with `not_found` if there is none.
  [[nodiscard]] Result<void> remove_edge(GraphNode from, GraphNode to);

  /// Removes a node with its edges. Executables go on running it, but can no longer update it.
  /// A conditional node leaves its condition behind, over which `instantiate` may fail.
  [[nodiscard]] Result<void> remove_node(GraphNode node);

  /// An independent copy. Fails with `not_supported` for a graph with allocate, free, conditional
  /// or device-updatable nodes.
  [[nodiscard]] Result<Graph> clone() const;

  /// This clone's node for `original`, a node of the graph that it was cloned from.
  [[nodiscard]] Result<GraphNode> find_in_clone(GraphNode original) const;

  /// Lets the user's kernels patch a kernel node, for good. The node cannot be removed, and the
  /// graph can be instantiated once and takes no part in `update`. `set_arg`, `set_grid` and
  /// `set_enabled` on that executable are never skipped for this node, and leave what kernels
  /// have written to its other values. After `set_graph_node_params`, call `upload` before a
  /// kernel patches the node again.
  [[nodiscard]] Result<DeviceNode> make_device_updatable(GraphNode node);

  /// An executable of the graph as it is now.
  [[nodiscard]] Result<ExecutableGraph> instantiate(const InstantiateOptions& options = {}) const;

  /// The graph, or null once moved from. From now on safecu reads kernel nodes back from the
  /// driver before it uses their values, and raw clones and executables of it keep what its nodes
  /// name alive. Prefer `remove_node` to destroying a node through it. After that, call `nodes()`
  /// on the graph or body that had the node; an executable that can no longer send it a change that
  /// was set refuses to launch.
  CUgraph native_handle() const noexcept;

  /// The driver's handle of a node, with the same effect as `native_handle()`.
  [[nodiscard]] Result<CUgraphNode> native_node(GraphNode node) const;

 private:
  friend detail::Access;
  Graph(detail::Ref<detail::Updatable> state, std::uint32_t body) noexcept
      : UpdatableGraph(std::move(state)), body_(body) {}

  Result<GraphNode> add_copy_bytes(Dependencies dependencies, const detail::Bytes& target,
                                   const detail::Bytes& source, std::size_t element);
  Result<GraphNode> add_fill_bytes(Dependencies dependencies, const detail::Bytes& target,
                                   const void* value, std::size_t element);
  Result<GraphNode> add_strided(Dependencies dependencies, const detail::StridedRequest& request);
  Result<GraphNode> add_value(Dependencies dependencies, const detail::ValueRequest& request);
  Result<GraphNode> add_callback(Dependencies dependencies, detail::Callback callback);
  Result<GraphAllocation<std::byte>> add_allocate_bytes(Dependencies dependencies,
                                                        std::size_t count, std::size_t element);
  Result<GraphNode> add_free_bytes(Dependencies dependencies, const detail::Bytes& memory);

  std::uint32_t body_;  // 0 for the outermost graph.
};

/// A conditional node and its bodies, to be filled by adding nodes or by a `GraphCapture`.
struct ConditionalNode {
  GraphNode node;             ///< The node.
  std::vector<Graph> bodies;  ///< Its bodies, empty at first. Dropping these loses nothing.
};

/// What a conditional node does.
struct ConditionalNodeInfo {
  ConditionalKind kind = ConditionalKind::if_else;  ///< How it runs its bodies.
  GraphCondition condition{};                       ///< What steers it.
  std::vector<Graph> bodies{};                      ///< Its bodies themselves, which can be edited.
};

}  // namespace safecu
