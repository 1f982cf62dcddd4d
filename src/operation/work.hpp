// Queuing work on a stream so that what it names outlives it, in a capture or not.
#pragma once

#include <optional>
#include <span>

#include "operation/finder.hpp"
#include "operation/recorder.hpp"
#include "operation/step_recorder.hpp"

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

/// The node that the stream's last captured call made, or null if that is not known.
inline CUgraphNode last_captured_node(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  const CUresult result =
      api().StreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count);
  const bool is_known =
      result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE && count == 1;
  return is_known ? *nodes : nullptr;
}

/// One call's use of a stream:
///
///     Work work(stream);
///     SAFECU_TRY(work.begin_deferrable());
///     SAFECU_TRY(work.submit(std::move(operation)));
///
/// What can be no node calls `begin`, `refuse_capture`, `retain`, the driver and `queued` itself.
class Work {
 public:
  explicit Work(StreamState& stream) : stream_(stream) {}

  /// Enters the stream's context and finds out whether it is capturing. It splits the step of a
  /// replay there: see `Deferral::send` for `cause`.
  [[nodiscard]] Result<void> begin(const char* cause) {
    SAFECU_TRY(scope_.enter(context().native()));
    return look(cause);
  }

  /// The same for the calls that `Scope::enter_for` names.
  [[nodiscard]] Result<void> begin_launch(const char* cause) {
    SAFECU_TRY(scope_.enter_for(native(), context().native()));
    return look(cause);
  }

  /// These two are for what a replay's body can hold back. If it will, `step()` is not null.
  [[nodiscard]] Result<void> begin_deferrable() {
    SAFECU_TRY(scope_.enter(context().native()));
    return look_or_defer();
  }
  [[nodiscard]] Result<void> begin_deferrable_launch() {
    SAFECU_TRY(scope_.enter_for(native(), context().native()));
    return look_or_defer();
  }

  /// Fails with `invalid_state` and `reason` in a capture.
  [[nodiscard]] Result<void> refuse_capture(const char* reason) const {
    if (capturing()) [[unlikely]]
      return fail(Errc::invalid_state, "the stream is capturing, and ", reason);
    return {};
  }

  /// Keeps `resource` until the work has ended or, in a capture that other code began, for the life
  /// of the graph. Our own captures keep what `queued` gives them.
  [[nodiscard]] Result<void> retain(Resource& resource) {
    if (capturing()) [[unlikely]]
      return recorder_ != nullptr ? Result<void>() : keep_for_graph(resource);
    return resource.use_on(*timeline_);
  }
  [[nodiscard]] Result<void> retain(const Operation& operation);
  /// The same for all that an argument at `offset` reaches. `finder` must outlast this.
  [[nodiscard]] Result<void> retain(const Arg& arg, std::size_t offset, Finder& finder);
  /// The same for a resource that may be named by coincidence, and so be of any context.
  [[nodiscard]] Result<void> retain_found(Resource& resource);
  /// Queues a copy, a memset or a host call whose resources have been retained.
  [[nodiscard]] Result<void> queue(Operation&& operation);
  /// Both of those.
  [[nodiscard]] Result<void> submit(Operation&& operation) {
    SAFECU_TRY(retain(operation));
    return queue(std::move(operation));
  }

  /// Comes after each driver call that queued work, outside our own captures.
  void queued() {
    if (!capturing()) [[likely]]
      timeline_->after_work();
  }
  /// The same anywhere.
  void queued(Operation&& operation);

  /// In a capture, has the whole graph keep `resource`.
  [[nodiscard]] Result<void> keep_for_graph(Resource& resource);
  /// Comes before recording an event.
  void allow_forks() {
    if (recorder_ != nullptr) recorder_->allow_forks();
  }

  Scope& scope() { return scope_; }
  CUstream native() const { return stream_.native(); }
  Context& context() const { return *stream_.context(); }
  GreenState* green() const { return stream_.green().get(); }
  Timeline& timeline() const { return *timeline_; }
  bool capturing() const { return capture_.active; }
  const CaptureInfo& capture() const { return capture_; }
  /// The id of the `Graph` that this is captured into, or 0.
  std::uint64_t graph_id() const { return recorder_ != nullptr ? recorder_->target.graph_id : 0; }
  /// Null unless the capture is ours. Its lock is held.
  Recorder* recorder() const { return recorder_; }
  /// Null unless the work goes to a replay. No lock is held.
  StepRecorder* step() const { return step_; }
  bool in_conditional_body() const { return recorder_ != nullptr && recorder_->target.is_body; }
  /// The stream's.
  [[nodiscard]] Result<int> priority() const;

 private:
  Result<void> look(const char* cause) {
    timeline_ = &stream_.timeline();
    at_gate_.emplace(timeline_->gate());  // No replay begins a capture while a call is there.
    if (timeline_->deferral().is_open() || native() == CU_STREAM_LEGACY ||
        timeline_->may_share_body()) [[unlikely]] {
      at_gate_.reset();
      SAFECU_TRY(split_.add(*timeline_, cause));
      at_gate_.emplace(timeline_->gate());
    }
    if (timeline_->may_capture()) {
      CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
      SAFECU_TRY(check(api().StreamIsCapturing(native(), &status)));
      if (status != CU_STREAM_CAPTURE_STATUS_NONE) [[unlikely]]
        return join_capture();
    }
    return timeline_->before_work();
  }
  Result<void> look_or_defer();
  Result<void> join_capture();

  StreamState& stream_;
  Timeline* timeline_ = nullptr;
  CaptureInfo capture_;
  Recorder* recorder_ = nullptr;  // Null in a capture that other code began.
  StepRecorder* step_ = nullptr;
  Split split_;
  std::unique_lock<std::mutex> recording_;
  std::optional<StreamGate::Queuing> at_gate_;
  Scope scope_;
};

}  // namespace safecu::detail
