/// \file
/// Recording a stream's work as a graph.
#pragma once

#include <safecu/graph/graph.hpp>

namespace safecu {

namespace detail {
class CaptureState;

/// A callable that queues the work of a conditional node's body, given that body's index.
struct BodyFiller {
  const void* callable;
  Result<void> (*call)(const void* callable, const Stream& stream, std::size_t index);
};

template <class F, class... Args>
Result<void> call_body(F& body, const Args&... args) {
  if constexpr (std::is_void_v<std::invoke_result_t<F&, const Args&...>>) {
    body(args...);
    return {};
  } else {
    return body(args...);
  }
}
}  // namespace detail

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

  /// The same for any stream of this capture, or of a conditional body in it.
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

  /// Makes the condition for one conditional node of the capture that `stream` is in, whoever began
  /// it; see `Graph::create_condition`. Like the calls that follow, it fails with `invalid_state`
  /// unless the stream is capturing.
  [[nodiscard]] static Result<GraphCondition> create_condition(
      const Stream& stream, std::optional<unsigned> default_value = 0U);

  /// Adds a loop to the capture that `stream` is in, after the stream's work so far and before its
  /// later work. It calls `body(const Stream&)` once, to queue the loop's work on the stream that
  /// it is given. That returns nothing or a `Result<void>`, and what it throws passes through.
  ///
  ///     cu::GraphCapture::add_while(stream, again, [&](const cu::Stream& loop) {
  ///       return iterate.launch(loop, config, again, x);
  ///     });
  ///
  /// The driver cannot take a node back out of a capture. So if a body fails, so does `end()`, and
  /// a graph that other code is capturing cannot be instantiated.
  template <std::invocable<const Stream&> F>
  [[nodiscard]] static Result<void> add_while(const Stream& stream, GraphCondition condition,
                                              F&& body) {
    return add_bodies(stream, condition, ConditionalKind::while_loop, 1,
                      [&](const Stream& on, std::size_t) { return detail::call_body(body, on); });
  }

  /// The same for a body that runs once if `condition` is not zero.
  template <std::invocable<const Stream&> F>
  [[nodiscard]] static Result<void> add_if(const Stream& stream, GraphCondition condition,
                                           F&& body) {
    return add_bodies(stream, condition, ConditionalKind::if_else, 1,
                      [&](const Stream& on, std::size_t) { return detail::call_body(body, on); });
  }

  /// The same with a second body, which runs if it is zero. Needs CUDA 12.8.
  template <std::invocable<const Stream&> Then, std::invocable<const Stream&> Else>
  [[nodiscard]] static Result<void> add_if_else(const Stream& stream, GraphCondition condition,
                                                Then&& then, Else&& otherwise) {
    return add_bodies(
        stream, condition, ConditionalKind::if_else, 2, [&](const Stream& on, std::size_t index) {
          return index == 0 ? detail::call_body(then, on) : detail::call_body(otherwise, on);
        });
  }

  /// The same for a switch. It calls `body(const Stream&, index)` for each case. Needs CUDA 12.8.
  template <std::invocable<const Stream&, std::size_t> F>
  [[nodiscard]] static Result<void> add_switch(const Stream& stream, GraphCondition condition,
                                               std::size_t cases, F&& body) {
    return add_bodies(
        stream, condition, ConditionalKind::switch_case, cases,
        [&](const Stream& on, std::size_t index) { return detail::call_body(body, on, index); });
  }

  /// Adds a copy of `child` to the capture that `stream` is in, in the stream's order; see
  /// `Graph::add_child_graph`.
  [[nodiscard]] static Result<void> add_child_graph(const Stream& stream, const Graph& child);

  /// Ends the capture and gives its graph; for an existing graph, a second handle to it. Fails
  /// with `capture_invalidated` if a forked stream was not joined or the driver gave up, and the
  /// streams work again either way. Unless relaxed, only the thread that began it can end it.
  [[nodiscard]] Result<Graph> end();

 private:
  friend detail::Access;
  explicit GraphCapture(detail::Ref<detail::CaptureState> state) noexcept
      : state_(std::move(state)) {}
  static Result<GraphCapture> begin_with(const Stream& stream, const CaptureOptions& options);
  template <class Fill>
  static Result<void> add_bodies(const Stream& stream, GraphCondition condition,
                                 ConditionalKind kind, std::size_t bodies, const Fill& fill) {
    const auto call = [](const void* callable, const Stream& on, std::size_t index) {
      return (*static_cast<const Fill*>(callable))(on, index);
    };
    return add_conditional(stream, condition, kind, bodies, {&fill, call});
  }
  static Result<void> add_conditional(const Stream& stream, GraphCondition condition,
                                      ConditionalKind kind, std::size_t bodies,
                                      const detail::BodyFiller& filler);
  Result<detail::Bytes> allocate_bytes(const Stream& stream, std::size_t count,
                                       std::size_t element);
  Result<void> free_bytes(const Stream& stream, const detail::Bytes& memory);

  detail::Owner<detail::CaptureState> state_;
};

}  // namespace safecu
