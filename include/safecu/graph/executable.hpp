/// \file
/// Graphs that are ready to launch.
#pragma once

#include <safecu/graph/updatable.hpp>
#include <string>

namespace safecu {

/// Options for `Graph::instantiate`.
struct InstantiateOptions {
  /// Sends a step's changes to arguments, grids and enabled states to the GPU in one patch kernel,
  /// where that is cheaper than a driver call for each node. It changes cost, never results, but
  /// rules out `update`. See `ExecutableGraph::batching`.
  bool batch_updates = false;
  /// Lets kernels launch it: see `DeviceGraph`. It can then have only kernel, copy, fill and child
  /// graph nodes, and its updates are not batched.
  bool device_launch = false;
  /// Runs each captured kernel node at the priority of the stream that it was captured on, and not
  /// at that of the stream that launches the graph. A node with a `priority` turns this on.
  bool use_node_priority = false;
};

/// How an executable's changes reach the GPU.
struct BatchingInfo {
  bool active = false;  ///< Whether steps with many changes use the patch kernel.
  std::string reason;   ///< Why, or why not.

  std::uint64_t patch_launches = 0;  ///< Patch kernels launched so far.
  std::uint64_t host_updates = 0;    ///< Driver calls that have updated a node so far.
};

/// What `ExecutableGraph::update_or_reinstantiate` did.
enum class UpdateOutcome {
  updated,         ///< As `update`: nodes still come from the first graph.
  reinstantiated,  ///< As `instantiate`: nodes come from the new graph, and all are enabled.
};

/// A graph that is ready to launch. It keeps its code, buffers, events and callbacks alive. It is
/// updated through the `GraphNode` handles of its `Graph`, which stay valid after that is
/// destroyed.
///
/// Changes to a kernel node's arguments, grid and enabled state are checked at the call and sent
/// with the next `launch` or `upload`, once for each node. Setting what a node already holds costs
/// no driver call.
class SAFECU_API ExecutableGraph : public UpdatableGraph {
 public:
  /// Queues a run, after this executable's earlier runs on any stream. The stream must be of the
  /// graph's device and green context.
  ///
  /// On a capturing stream, it adds a child graph node with a copy of its present values. That is
  /// `not_supported` where `Graph::clone` would be, or if it cannot be sure of those values.
  [[nodiscard]] Result<void> launch(const Stream& stream);

  /// Does the set-up of the next launch now, without running anything. With a `launch_completion`
  /// edge, the first launch does its own.
  [[nodiscard]] Result<void> upload(const Stream& stream);

  /// Graph memory that no node frees, as the last launch leaves it. Streams and other graphs can
  /// use the result like any buffer, and their work follows that launch. `stream` is made to wait
  /// for it now. The next launch frees the memory, so it fails with `invalid_state` until the
  /// result has been dropped by all that hold it, and then follows the work that used it.
  template <class T>
  [[nodiscard]] Result<BufferSlice<T>> memory_after_launch(const Stream& stream,
                                                           const BufferSlice<T>& memory) {
    return detail::Access::make<BufferSlice<T>>(
        SAFECU_DETAIL_TRY(lend_bytes(stream, detail::Access::state(memory))));
  }

  /// Makes a kernel, copy or fill node do nothing, or work again. It keeps its values, and
  /// its place in the order. A cooperative kernel, or a fill of a wide value or of several rows, is
  /// `not_supported`, and a fill whose values came from another graph is `update_refused` until
  /// `set_fill`.
  [[nodiscard]] Result<void> set_enabled(GraphNode node, bool enabled);

  /// Whether the node is enabled, as last set from the host.
  [[nodiscard]] Result<bool> is_enabled(GraphNode node) const;

  /// Takes all values from `graph`, which must have the same topology and cluster sizes. Fails
  /// with `update_refused`, naming the reason and the node, and then runs as before.
  ///
  /// Nodes still come from the first graph. If `graph` is another, `set_arg` and `set_grid` refuse
  /// a node until `set_graph_node_params` has set all of it.
  [[nodiscard]] Result<void> update(const Graph& graph);

  /// Tries `update` and, if that is refused, becomes a new executable of `graph` with the same
  /// options. A new executable's runs are ordered after the old one's by their streams alone. The
  /// driver allows a graph with conditional or memory nodes only one executable, so this cannot
  /// make a new one from the same such graph.
  [[nodiscard]] Result<UpdateOutcome> update_or_reinstantiate(const Graph& graph);

  /// Whether updates use the patch kernel or host calls, and why.
  [[nodiscard]] Result<BatchingInfo> batching() const;

  /// The executable, or null once moved from. From now on every change is sent at once, unbatched,
  /// and none is skipped. `set_arg` and `set_grid` send the node's other values as safecu last set
  /// them. safecu does not see raw launches: declare them with `Stream::keep_alive(executable)`.
  CUgraphExec native_handle() const noexcept;

 private:
  friend detail::Access;
  using UpdatableGraph::UpdatableGraph;
  Result<detail::Bytes> lend_bytes(const Stream& stream, const detail::Bytes& memory);
  detail::Ref<detail::Resource> kept() const;
};

}  // namespace safecu
