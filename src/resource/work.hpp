// Queuing work on a stream so that what it names outlives it, in a capture or not.
#pragma once

#include <any>
#include <optional>
#include <span>

#include "resource/stream_state.hpp"

namespace safecu::detail {

/// Where a capture stands on one of its streams.
struct CaptureInfo {
  bool active = false;
  std::uint64_t id = 0;
  CUgraph graph = nullptr;
  std::span<const CUgraphNode> last_nodes;  ///< The driver's, until the next call on the stream.
};

/// Fails with `capture_invalidated` if the driver has given up on the capture. It needs a scope.
[[nodiscard]] Result<CaptureInfo> capture_info(CUstream stream);

/// Collects what the work in one of our own captures names, for its `Graph` to take over.
class CaptureLog final : public Shared {
 public:
  struct Entry {
    CUgraphNode node = nullptr;  ///< Null for what the whole graph keeps.
    std::vector<Hold> holds;
    std::any detail;  ///< What the layer that queued the work knows about it.
  };

  /// Work captured into `graph` comes here until `close`.
  static Ref<CaptureLog> open(CUgraph graph, std::uint64_t graph_id, bool is_body);
  static Ref<CaptureLog> find(CUgraph graph);
  void close();

  std::uint64_t graph_id() const { return graph_id_; }
  bool is_body() const { return is_body_; }
  void add(Entry entry);
  std::vector<Entry> take();

  /// Held from before an operation until it is logged, so that it is logged with its own node.
  std::mutex queuing;

 private:
  CaptureLog(CUgraph graph, std::uint64_t graph_id, bool is_body)
      : graph_(graph), graph_id_(graph_id), is_body_(is_body) {}

  const CUgraph graph_;
  const std::uint64_t graph_id_;
  const bool is_body_;  // Of a conditional node.
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

/// One operation on a stream:
///
///     Work work(stream);
///     SAFECU_TRY(work.begin());
///     SAFECU_TRY(work.retain(resource));
///     SAFECU_TRY(check(api().SomethingAsync(..., work.native())));
///     work.queued();
class Work {
 public:
  explicit Work(StreamState& stream) : stream_(stream) {}

  /// Enters the stream's context and finds out whether it is capturing.
  [[nodiscard]] Result<void> begin() {
    SAFECU_TRY(scope_.enter(context().native()));
    return look();
  }

  /// The same for the calls that `Scope::enter_for` names.
  [[nodiscard]] Result<void> begin_launch() {
    SAFECU_TRY(scope_.enter_for(native(), context().native()));
    return look();
  }

  /// Fails with `invalid_state` and `reason` in a capture.
  [[nodiscard]] Result<void> refuse_capture(const char* reason) const {
    if (capturing()) [[unlikely]]
      return fail(Errc::invalid_state, "the stream is capturing, and ", reason);
    return {};
  }

  /// Keeps `resource` until the work has ended or, in a capture, for the life of its node.
  [[nodiscard]] Result<void> retain(Resource& resource) {
    if (capturing()) [[unlikely]]
      return retain_in_graph(resource);
    return resource.use_on(*timeline_);
  }

  /// Comes after each driver call that queued work, or made a node.
  void queued(std::any detail = {}) {
    if (capturing()) [[unlikely]]
      return log_node(std::move(detail));
    timeline_->after_work();
  }

  /// In one of our captures, has the whole graph keep what was retained.
  void keep_for_graph();

  Scope& scope() { return scope_; }
  CUstream native() const { return stream_.native(); }
  Context& context() const { return *stream_.context(); }
  Timeline& timeline() const { return *timeline_; }
  bool capturing() const { return capture_.active; }
  const CaptureInfo& capture() const { return capture_; }
  /// The id of the `Graph` that this is captured into, or 0.
  std::uint64_t graph_id() const { return log_ ? log_->graph_id() : 0; }
  bool in_conditional_body() const { return log_ && log_->is_body(); }
  /// In one of our captures, what `queued` will log for the node.
  std::vector<Hold>& holds() { return holds_; }

 private:
  Result<void> look() {
    timeline_ = &stream_.timeline();
    at_gate_.emplace(timeline_->gate());
    if (timeline_->may_capture()) {
      CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
      SAFECU_TRY(check(api().StreamIsCapturing(native(), &status)));
      if (status != CU_STREAM_CAPTURE_STATUS_NONE) [[unlikely]]
        return join_capture();
    }
    return timeline_->before_work();
  }
  Result<void> join_capture();
  Result<void> retain_in_graph(Resource& resource);
  void log_node(std::any detail);

  StreamState& stream_;
  Timeline* timeline_ = nullptr;
  CaptureInfo capture_;
  Ref<CaptureLog> log_;  // Null in a capture that other code began.
  std::vector<Hold> holds_;
  std::unique_lock<std::mutex> queuing_;  // These three end before any hold is dropped.
  std::optional<StreamGate::Queuing> at_gate_;
  Scope scope_;
};

}  // namespace safecu::detail
