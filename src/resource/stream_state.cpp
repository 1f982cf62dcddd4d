#include "resource/stream_state.hpp"

#include "resource/drop.hpp"

namespace safecu::detail {

StreamState::StreamState(Ref<Context> context, CUstream stream, bool owned, KeepAlive keep,
                         Ref<GreenState> green)
    : Resource(std::move(context)),
      native_(stream),
      owned_(owned),
      keep_(std::move(keep)),
      green_(std::move(green)) {
  if (stream == CU_STREAM_PER_THREAD) return;
  timeline_ = make_ref<Timeline>(this->context(), stream, static_cast<bool>(green_));
  note_use(*timeline_);
}

void StreamState::open_to_others() noexcept {
  if (!timeline_ || timeline_->is_open_to_others()) return;
  timeline_->open_to_others();
  // What a body has queued must come before the raw work. Its `run` returns any failure.
  if (may_call_driver())
    static_cast<void>(Split().add(*timeline_, "the first raw use of its stream"));
}

Timeline& StreamState::thread_timeline() {
  std::vector<Ref<Timeline>> exited;  // Dropped after the lock.
  std::unique_lock lock(mutex_);
  for (const Ref<Timeline>& timeline : thread_timelines_) {
    if (timeline->belongs_to_this_thread()) return *timeline;
  }
  for (Ref<Timeline>& timeline : thread_timelines_) {
    if (timeline->thread_has_exited()) exited.push_back(std::move(timeline));
  }
  std::erase_if(thread_timelines_, [](const Ref<Timeline>& timeline) { return !timeline; });
  Timeline& added = *thread_timelines_.emplace_back(make_ref<Timeline>(context(), native_));
  lock.unlock();

  for (const Ref<Timeline>& timeline : exited) {
    timeline->close();
    static_cast<void>(timeline->poll(timeline->fence()));  // So that resources can forget it.
  }
  note_use(added);
  return added;
}

void StreamState::unreferenced() noexcept {
  for (const Ref<Timeline>& timeline : thread_timelines_) timeline->close();
  if (timeline_) timeline_->stop_frees();
  const bool may_record = process() == Process::running && !on_driver_thread;
  // Raw work may be running, which a release that blocks must know of after the handle is gone. In
  // a capture, no event could follow it, and all that the stream has used would wait for one.
  if (owned_ && timeline_->is_open_to_others() &&
      !(may_record && is_capturing(native_).value_or(false))) {
    timeline_->after_work();
  }
  // Any other stream stays usable until its release. A borrowed one may be destroyed as soon as
  // this returns, so its last event must be recorded now.
  if (!owned_ && !is_default(native_)) {
    if (may_record && !timeline_->has_reached(timeline_->fence()) &&
        !timeline_->ensure_event_or_report()) {
      report_drop_error(Status(Errc::invalid_state,
                               "a borrowed stream was dropped during a capture; what its earlier "
                               "work uses stays allocated until the next Device::sync()"));
    }
    timeline_->close();
  }
  Resource::unreferenced();
}

CUresult StreamState::release() noexcept {
  if (!timeline_) return CUDA_SUCCESS;
  if (owned_) {
    // Destroying a stream would take it out of its capture. Once the context is lost, none is left.
    const auto capturing = timeline_->stream_is_capturing();
    if (capturing.value_or(false)) return CUDA_ERROR_NOT_READY;
    if (!capturing && !is_fatal(capturing.error().driver_code())) {
      return capturing.error().driver_code();
    }
  }
  timeline_->close();
  return owned_ ? api().StreamDestroy(native_) : CUDA_SUCCESS;
}

}  // namespace safecu::detail
