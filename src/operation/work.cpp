#include "operation/work.hpp"

namespace safecu::detail {

Result<CaptureInfo> capture_info(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;  // Not asking for them fails if one is programmatic.
  std::size_t count = 0;
  SAFECU_TRY(check(api().StreamGetCaptureInfo(stream, &status, &id, &graph, &nodes, &edges, &count),
                   "reading a stream's capture"));
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    return Failure(Status(Errc::capture_invalidated,
                          "an earlier call has invalidated the stream's capture; end or drop it",
                          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
  }
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CaptureInfo{};
  return CaptureInfo{true, id, graph, {nodes, count}};
}

/// False if there is none, or another thread has ended its capture meanwhile.
bool Work::take_recorder(Ref<Recorder> recorder) {
  if (!recorder) return false;
  std::unique_lock lock(recorder->mutex);
  if (!recorder->is_open()) return false;
  recording_ = std::move(lock);
  recorder_ = std::move(recorder);
  return true;
}

Result<void> Work::join_capture() {
  SAFECU_TRY(scope_.enter(context().native()));  // A launch may not have done so.
  capture_ = SAFECU_TRY(capture_info(native()));
  timeline_->note_capture(capture_.id);
  if (capture_.active) take_recorder(Recorder::of(capture_.graph));
  return {};
}

Result<void> Work::begin_kernel() {
  timeline_ = &stream_.timeline();
  if (!timeline_->may_capture() || timeline_->is_open_to_others()) return begin_launch();
  SAFECU_TRY(scope_.enter(context().native()));
  at_gate_.emplace(timeline_->gate());
  if (!take_recorder(Recorder::begun_on(*timeline_))) return look();
  capture_.active = true;
  return {};
}

Result<void> Work::check_capture() const {
  const Result<CaptureInfo> info = capture_info(native());
  if (info || info.error().code() != Errc::capture_invalidated) return {};
  return Failure(info.error());
}

Result<int> Work::priority() const {
  if (recorder_ && recorder_->target.origin == timeline_) return recorder_->target.origin_priority;
  int priority = 0;
  SAFECU_TRY(check(api().StreamGetPriority(native(), &priority), "reading a priority"));
  return priority;
}

Result<void> Work::keep_for_graph(Resource& resource) {
  if (recorder_) {
    recorder_->keep(resource);
    return {};
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context().native()));
  SAFECU_TRY(give_to_graph(capture_.graph, {hold(resource)}));
  return {};
}

Result<void> Work::retain(const Operation& operation) {
  for (const ResourceAccess& access : operation.accesses) SAFECU_TRY(retain(resource_of(access)));
  return {};
}

Result<void> Work::queue(Operation&& operation) {
  SAFECU_TRY(check(queue_operation(operation, native())));
  queued(std::move(operation));
  return {};
}

void Work::queued(Operation&& operation) {
  if (!recorder_) return queued();
  // The node is the one that the stream's next work would follow.
  const auto info = capture_info(native());
  const bool known = info && info->last_nodes.size() == 1;
  recorder_->record(known ? info->last_nodes.front() : nullptr, std::move(operation));
}

}  // namespace safecu::detail
