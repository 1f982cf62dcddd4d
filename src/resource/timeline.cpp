#include "resource/timeline.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "resource/drop.hpp"
#include "resource/quiet_context.hpp"
#include "resource/registry.hpp"

namespace safecu::detail {
namespace {

/// Unlike a thread id, never given to a later thread.
std::uint64_t this_thread() {
  static constinit std::atomic<std::uint64_t> threads{0};
  static constinit thread_local std::uint64_t number = 0;
  if (number == 0) number = ++threads;
  return number;
}

/// With this many events pending, recording another first queries the oldest.
constexpr std::size_t most_unpolled_events = 16;

}  // namespace

Result<bool> is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = api().StreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  SAFECU_TRY(check(result, "asking whether a stream is capturing"));
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Timeline::Timeline(Ref<Context> context, CUstream stream, bool is_green)
    : Resource(std::move(context)),
      stream_(stream),
      thread_(this_thread()),
      thread_id_(is_per_thread() ? syscall(SYS_gettid) : 0),
      is_green_(is_green) {
  registry<Timeline>().add(*this);
}

Timeline::~Timeline() { registry<Timeline>().remove(*this); }

std::vector<Ref<Timeline>> Timeline::all() { return registry<Timeline>().all(); }

bool Timeline::is_idle() {
  const auto reached = [&] {
    const Position position = fence();
    if (const auto asked = poll(position, Recording::unless_busy); !asked)
      report_drop_error(asked.error());
    return has_reached(position);
  };
  if (!reached()) return false;
  // Only a new event shows raw work. One on the legacy stream would order all blocking streams.
  if (!is_open_to_others() || is_default(stream_) || end_.load() != open) return true;
  Scope scope;
  if (!scope.enter(context()->native()) || stream_is_capturing().value_or(false)) return true;
  dirty_.store(true);
  return reached();
}

bool Timeline::all_are_idle() {
  return std::ranges::all_of(all(), [](const Ref<Timeline>& each) { return each->is_idle(); });
}

bool Timeline::all_are_still_idle() {
  return registry<Timeline>().all_of([](const Timeline& each) {
    return !each.dirty_.load() && each.has_reached(each.last_.load());
  });
}

CUresult Timeline::release() noexcept {
  retire(lost);
  if (last_completed_ != nullptr) spare_events_.push_back(std::exchange(last_completed_, nullptr));
  for (; !spare_events_.empty(); spare_events_.pop_back()) {
    const CUresult result = api().EventDestroy(spare_events_.back());
    if (result != CUDA_SUCCESS && !is_fatal(result)) return result;
  }
  return CUDA_SUCCESS;
}

bool Timeline::belongs_to_this_thread() const { return thread_ == this_thread(); }

bool Timeline::thread_has_exited() const {
  return syscall(SYS_tgkill, getpid(), thread_id_, 0) != 0 && errno == ESRCH;
}

StreamKey Timeline::key() const {
  if (stream_ == CU_STREAM_LEGACY) return {context()->id(), StreamKey::Kind::legacy};
  if (is_per_thread()) return {context()->id(), StreamKey::Kind::per_thread, thread_};
  return {context()->id(), StreamKey::Kind::created, reinterpret_cast<std::uintptr_t>(stream_)};
}

bool Timeline::can_use_stream() const {
  return end_.load() == open && (!is_per_thread() || belongs_to_this_thread());
}

Position Timeline::take_position() {
  // Work that finds the flag set was queued before this clears it, so any later event covers it.
  if ((dirty_.load() && dirty_.exchange(false)) || last_ < last_free_) ++last_;
  return last_;
}

Position Timeline::fence() {
  const std::lock_guard lock(mutex_);
  return take_position();
}

Position Timeline::fence_after_raw_work() {
  const std::lock_guard lock(mutex_);
  if (is_open_to_others() && end_.load() == open) dirty_.store(true);
  return take_position();
}

Position Timeline::last_free() {
  const std::lock_guard lock(mutex_);
  if (last_ < last_free_) ++last_;
  return last_free_;
}

void Timeline::retire(Position position) {
  if (position > reached_.load()) reached_.store(position);
  if (position >= last_) event_due_.store(false, std::memory_order_relaxed);
  for (; first_pending_ < events_.size() && events_[first_pending_].position <= position;
       ++first_pending_) {
    if (last_completed_ != nullptr) spare_events_.push_back(last_completed_);
    last_completed_ = events_[first_pending_].event;
  }
  if (2 * first_pending_ >= events_.size()) {
    events_.erase(events_.begin(), events_.begin() + static_cast<std::ptrdiff_t>(first_pending_));
    first_pending_ = 0;
  }
}

void Timeline::advance(Position position) {
  const std::lock_guard lock(mutex_);
  retire(position);
}

void Timeline::advance_by_query(Position position) {
  const std::lock_guard lock(mutex_);
  if (has_reached(last_free_)) retire(position);
}

Result<void> Timeline::confirm_frees() {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context()->native()));
  const std::lock_guard lock(mutex_);
  if (last_completed_ == nullptr) return {};
  return check(api().EventSynchronize(last_completed_),
               "confirming that a stream's work has ended");
}

CUevent Timeline::take_spare_event() {
  const std::lock_guard lock(mutex_);
  while (events_.size() - first_pending_ >= most_unpolled_events &&
         api().EventQuery(events_[first_pending_].event) == CUDA_SUCCESS) {
    retire(events_[first_pending_].position);
  }
  const auto unawaited = std::ranges::find_if(
      std::views::reverse(spare_events_),
      [&](CUevent spare) { return std::ranges::find(awaited_, spare) == awaited_.end(); });
  if (unawaited == spare_events_.rend()) return nullptr;
  const CUevent event = std::exchange(*unawaited, spare_events_.back());
  spare_events_.pop_back();
  return event;
}

/// Null if the call would have to wait, and may not.
Result<CUevent> Timeline::create_event(Recording recording) {
  std::optional<QuietContext> quiet;
  if (recording != Recording::always && !quiet.emplace(*context())) return nullptr;
  CUevent event = nullptr;
  SAFECU_TRY(check(api().EventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event"));
  return event;
}

Result<void> Timeline::record(Recording recording) {
  if (!can_use_stream() || deferral_.is_open() || SAFECU_TRY(capturing())) return {};
  CUevent event = take_spare_event();
  if (event == nullptr) event = SAFECU_TRY(create_event(recording));
  if (event == nullptr) {
    event_due_.store(true, std::memory_order_relaxed);
    return {};
  }
  const Position position = last_;
  const Result<void> recorded = check(api().EventRecord(event, stream_), "recording an event");
  // If another thread began a capture meanwhile, the event stands for nothing that will run.
  const Result<bool> in_capture = recorded ? capturing() : Failure(recorded.error());
  const std::lock_guard lock(mutex_);
  if (in_capture.value_or(true)) {
    spare_events_.push_back(event);
    return in_capture.map([](bool /*in_capture*/) {});
  }
  events_.push_back({position, event});
  if (position == last_) event_due_.store(false, std::memory_order_relaxed);
  return {};
}

const Timeline::RecordedEvent* Timeline::find_event(Position position) const {
  const auto found =
      std::ranges::lower_bound(events_.begin() + static_cast<std::ptrdiff_t>(first_pending_),
                               events_.end(), position, {}, &RecordedEvent::position);
  return found != events_.end() ? &*found : nullptr;
}

Result<void> Timeline::ensure_event_at(Position position, Recording recording) {
  {
    const std::lock_guard lock(mutex_);
    if (has_reached(position) || find_event(position) != nullptr) return {};
  }
  std::unique_lock gate(gate_, std::defer_lock);
  if (recording == Recording::always) gate.lock();
  if (gate || (recording == Recording::unless_busy && gate.try_lock())) return record(recording);
  event_due_.store(true, std::memory_order_relaxed);
  return {};
}

/// Records the event for `position`, after the work that a replay holds back before it.
Result<void> Timeline::send_up_to(Position position, const char* cause) {
  {
    const std::lock_guard lock(mutex_);
    if (has_reached(position) || find_event(position) != nullptr) return {};
  }
  Split split;
  SAFECU_TRY(split.add(*this, cause));
  return ensure_event_at(position, Recording::always);
}

/// Calls `call(RecordedEvent)` on the event for `position`, without the lock. There is no need for
/// one once the position is reached, and the result is then success.
template <class Call>
CUresult Timeline::with_event(Position position, CUresult if_none, Call call) {
  std::unique_lock lock(mutex_);
  if (has_reached(position)) return CUDA_SUCCESS;
  if (find_event(position) == nullptr) return if_none;
  const RecordedEvent found = *find_event(position);
  awaited_.push_back(found.event);
  lock.unlock();
  const CUresult result = call(found);
  lock.lock();
  awaited_.erase(std::ranges::find(awaited_, found.event));
  return result;
}

Result<bool> Timeline::ensure_event() {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context()->native()));
  const Position position = fence();
  SAFECU_TRY(ensure_event_at(position, Recording::always));
  const std::lock_guard lock(mutex_);
  return has_reached(position) || find_event(position) != nullptr;
}

bool Timeline::ensure_event_or_report() noexcept {
  Result<bool> recorded = ensure_event();
  if (!recorded) recorded = ensure_event();
  if (!recorded) report_drop_error(recorded.error());
  return recorded.value_or(false);
}

Result<bool> Timeline::reach(Position position, Recording recording, bool wait) {
  if (has_reached(position)) return true;
  const auto ask = [&]() -> Result<bool> {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context()->native()));
    SAFECU_TRY(wait ? send_up_to(position, "a wait for its work")
                    : ensure_event_at(position, recording));
    const CUresult result =
        with_event(position, CUDA_ERROR_NOT_READY, [&](const RecordedEvent& found) {
          const CUresult answer = (wait ? api().EventSynchronize : api().EventQuery)(found.event);
          if (answer == CUDA_SUCCESS) advance(found.position);
          return answer;
        });
    if (result == CUDA_ERROR_NOT_READY) return false;
    SAFECU_TRY(check(result, "waiting for a stream's work"));
    return true;
  };
  Result<bool> reached = ask();
  if (!reached && (reached.error().code() == Errc::context_lost ||
                   reached.error().driver_code() == CUDA_ERROR_DEINITIALIZED)) {
    advance(lost);
  }
  return reached;
}

Result<void> Timeline::wait_for(const Fence& fence) {
  Timeline& other = *fence.timeline;
  if (&other == this || other.has_reached(fence.position)) return {};
  Scope theirs;
  SAFECU_TRY(theirs.enter_relaxed(other.context()->native()));
  SAFECU_TRY(
      other.send_up_to(fence.position, "another stream's use of a buffer that it allocated"));
  Split split;
  if (&deferral_ == DeferralSlot::of_this_thread()) {
    SAFECU_TRY(split.add(*this, "a wait for an allocation on another stream"));
  }
  Scope ours;
  SAFECU_TRY(ours.enter(context()->native()));
  const auto wait = [&](const RecordedEvent& found) {
    return api().StreamWaitEvent(stream_, found.event, 0);
  };
  return check(other.with_event(fence.position, CUDA_SUCCESS, wait), "waiting for another stream");
}

[[gnu::flatten]] bool Timeline::free_in_order(CUdeviceptr address) noexcept {
  Scope scope;
  if (!scope.enter_for(stream_, context()->native()) || !scope.relax()) return false;
  std::unique_lock gate(gate_, std::try_to_lock);
  // If a capture begins after the check, the driver refuses the free and the capture survives.
  if (!gate || !takes_frees_ || !can_use_stream() || deferral_.is_open() ||
      capturing().value_or(true))
    return false;
  // In a lost context the free may or may not have happened, so it must not be tried again.
  const CUresult result = api().MemFreeAsync(address, stream_);
  if (result != CUDA_SUCCESS && !is_fatal(result)) return false;
  last_free_.store(last_ + 1, std::memory_order_relaxed);
  gate.unlock();
  if (is_per_thread()) ensure_event_or_report();
  return true;
}

Result<bool> Timeline::stream_is_capturing() {
  const std::lock_guard lock(mutex_);
  if (!can_use_stream()) return in_our_capture_.load();
  return capturing();
}

Result<std::uint64_t> Timeline::capture_id() {
  const std::lock_guard lock(mutex_);
  if (!can_use_stream()) return in_our_capture_ ? last_capture_.load() : 0;
  if (stream_ == CU_STREAM_LEGACY) return 0;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  SAFECU_TRY(
      check(api().StreamGetCaptureInfo(stream_, &status, &id, nullptr, nullptr, nullptr, nullptr)));
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id : 0;
}

void Timeline::stop_frees() {
  takes_frees_.store(false);
  if (on_driver_thread) return;
  const std::lock_guard gate(gate_);  // For one that another thread has begun.
}

void Timeline::close() {
  // The gate may be held by a call that waits for room in the stream, behind this very callback.
  std::unique_lock gate(gate_, std::defer_lock);
  if (!on_driver_thread) gate.lock();
  const std::lock_guard lock(mutex_);
  end_.store(take_position());
}

}  // namespace safecu::detail
