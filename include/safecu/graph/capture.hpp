/// \file
/// Recording a stream's work as a graph.
#pragma once

#include <safecu/graph/graph.hpp>

namespace safecu {

namespace detail {
class CaptureState;
}

/// Which raw calls, such as `cudaMalloc`, invalidate a capture. safecu's own calls never do.
enum class CaptureMode {
  global = CU_STREAM_CAPTURE_MODE_GLOBAL,             ///< Unsafe calls on any thread.
  this_thread = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,  ///< Unsafe calls on the capturing thread.
  relaxed = CU_STREAM_CAPTURE_MODE_RELAXED,           ///< None, and any thread may end it.
};

/// Options for `GraphCapture::begin`.
struct CaptureOptions {
  CaptureMode mode = CaptureMode::relaxed;  ///< Which raw calls invalidate it.
  /// `Buffer::allocate` on the captured stream, with no pool, takes over a buffer that was
  /// allocated there earlier in the capture and has been dropped. That ends at the first fork.
  /// Earlier nodes then overwrite the new buffer at each launch, so allocate the graph's inputs,
  /// constants and state before the capture.
  bool reuse_temporaries = false;
};

/// A capture in progress. Work queued on its stream, by safecu or other code, becomes nodes. Other
/// streams fork from it and join it with `Stream::wait`. Dropped before `end()`, it is discarded
/// and its streams work again.
class SAFECU_API GraphCapture {
 public:
  /// Begins to capture `stream` into a new graph.
  [[nodiscard]] static Result<GraphCapture> begin(const Stream& stream,
                                                  CaptureMode mode = CaptureMode::relaxed);

  /// The same with options. As a template, it leaves `begin(stream, {})` to the other.
  template <class = void>
  [[nodiscard]] static Result<GraphCapture> begin(const Stream& stream,
                                                  const CaptureOptions& options) {
    return begin_with(stream, options);
  }

  /// Begins to capture into an existing graph or conditional body, after `dependencies`. Until the
  /// capture ends, the graph and its executables cannot be changed.
  ///
  /// If the driver invalidates the capture, it destroys that graph. Calls on it then fail with
  /// `capture_invalidated`; its executables still launch, but take no more node updates. The
  /// same follows from dropping a capture that is not relaxed on another thread. Nodes cannot be
  /// taken back out of a graph with allocate nodes, so a discarded capture leaves that unusable.
  [[nodiscard]] static Result<GraphCapture> begin(const Stream& stream, Graph& graph,
                                                  Dependencies dependencies = {},
                                                  CaptureMode mode = CaptureMode::relaxed);

  /// The node of the work last queued on the first stream, to update later. Fails with `not_found`
  /// before there is one, and `ambiguous` right after a join.
  [[nodiscard]] Result<GraphNode> last_node() const;

  /// The same for any stream of this capture.
  [[nodiscard]] Result<GraphNode> last_node(const Stream& stream) const;

  /// All the nodes that the next work on the first stream would follow.
  [[nodiscard]] Result<std::vector<GraphNode>> last_nodes() const;

  /// The same for any stream of this capture.
  [[nodiscard]] Result<std::vector<GraphNode>> last_nodes(const Stream& stream) const;

  /// Captures an allocation of graph memory; see `Graph::add_allocate`.
  template <BufferElement T>
  [[nodiscard]] Result<BufferSlice<T>> allocate_graph_memory(const Stream& stream,
                                                             std::size_t count) {
    return detail::Access::make<BufferSlice<T>>(
        SAFECU_DETAIL_TRY(allocate_bytes(stream, count, sizeof(T))));
  }

  /// Captures the freeing of graph memory; see `Graph::add_free`.
  template <class T>
  [[nodiscard]] Result<void> free_graph_memory(const Stream& stream, const BufferSlice<T>& memory) {
    return free_bytes(stream, detail::Access::state(memory));
  }

  /// Ends the capture and gives its graph; for an existing graph, a second handle to it. Fails
  /// with `capture_invalidated` if a forked stream was not joined or the driver gave up, and the
  /// streams work again either way. Unless relaxed, only the thread that began it can end it.
  [[nodiscard]] Result<Graph> end();

 private:
  friend detail::Access;
  explicit GraphCapture(detail::Ref<detail::CaptureState> state) noexcept
      : state_(std::move(state)) {}
  static Result<GraphCapture> begin_with(const Stream& stream, const CaptureOptions& options);
  Result<detail::Bytes> allocate_bytes(const Stream& stream, std::size_t count,
                                       std::size_t element);
  Result<void> free_bytes(const Stream& stream, const detail::Bytes& memory);

  detail::Owner<detail::CaptureState> state_;
};

}  // namespace safecu
