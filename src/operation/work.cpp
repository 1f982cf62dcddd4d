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

Result<void> Work::look_or_defer() {
  timeline_ = &stream_.timeline();
  StepRecorder* step = StepRecorder::on(*timeline_);
  if (step == nullptr || SAFECU_TRY(timeline_->is_in_users_capture())) {
    return look("another thread's work on its stream");
  }
  step_ = step;
  return {};
}

Result<void> Work::join_capture() {
  SAFECU_TRY(scope_.enter(context().native()));  // A launch may not have done so.
  capture_ = SAFECU_TRY(capture_info(native()));
  timeline_->note_capture(capture_.id);
  const Ref<Recorder> recorder = capture_.active ? Recorder::of(capture_.graph) : Ref<Recorder>();
  if (!recorder) return {};
  std::unique_lock lock = recorder->lock();
  if (!recorder->is_open()) return {};  // Another thread has ended its capture meanwhile.
  recording_ = std::move(lock);
  recorder_ = recorder.get();
  return {};
}

Result<int> Work::priority() const {
  if (recorder_ != nullptr && recorder_->target.origin.get() == timeline_)
    return recorder_->target.origin_priority;
  int priority = 0;
  SAFECU_TRY(check(api().StreamGetPriority(native(), &priority), "reading a priority"));
  return priority;
}

Result<void> Work::keep_for_graph(Resource& resource) {
  if (recorder_ != nullptr) {
    recorder_->keep(resource);
    return {};
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context().native()));
  std::vector<Ref<Resource>> kept{hold(resource)};
  if (green() != nullptr) kept.push_back(hold(*green()));
  SAFECU_TRY(give_to_graph(capture_.graph, std::move(kept)));
  return {};
}

Result<void> Work::retain(const Operation& operation) {
  for (const ResourceAccess& access : operation.accesses) SAFECU_TRY(retain(resource_of(access)));
  return {};
}

Result<void> Work::retain(const Arg& arg, std::size_t offset, Finder& finder) {
  if (arg.resource != nullptr) SAFECU_TRY(retain(*resource_of(arg)));
  for (const Reached& reached : arg.reached) SAFECU_TRY(retain(*reached.bytes.allocation));
  const std::size_t before = finder.held().size();
  {
    AddressIndex::Reader reader;
    for_each_find(reader, arg, offset, [&](Allocation& found, std::uint64_t /*word*/) {
      if (finder.may_use(found) && (capturing() || !found.ready_on(*timeline_)))
        finder.hold_found(found);
    });
  }
  for (Resource* found : finder.held().subspan(before)) SAFECU_TRY(retain_found(*found));
  return {};
}

Result<void> Work::retain_found(Resource& resource) {
  Result<void> retained = retain(resource);
  if (retained || capturing() || check_reach(resource, context(), 0)) return retained;
  resource.note_use(
      *timeline_);  // What has gone wrong on another device is not this work's matter.
  return {};
}

Result<void> Work::queue(Operation&& operation) {
  if (step_ != nullptr) return step_->record(operation);
  SAFECU_TRY(check(queue_operation(operation, native())));
  queued(std::move(operation));
  return {};
}

void Work::queued(Operation&& operation) {
  if (recorder_ == nullptr) return queued();
  recorder_->record(last_captured_node(native()), std::move(operation), green());
}

}  // namespace safecu::detail
