#include "resource/timeline.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

struct Timelines {
  std::mutex mutex;
  std::unordered_set<Timeline*> all;
};

/// Unlike a thread id, never given to a later thread.
std::uint64_t this_thread() {
  static constinit std::atomic<std::uint64_t> threads{0};
  static constinit thread_local std::uint64_t number = 0;
  if (number == 0) number = ++threads;
  return number;
}

/// How many marks may pile up before recording another checks on the oldest.
constexpr std::size_t unpolled_marks = 16;

}  // namespace

Result<bool> is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = api().StreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  SAFECU_TRY(check(result, "asking whether a stream is capturing"));
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Timeline::Timeline(Ref<Context> context, CUstream stream)
    : Resource(std::move(context)),
      stream_(stream),
      thread_(this_thread()),
      thread_id_(is_per_thread() ? syscall(SYS_gettid) : 0) {
  auto& timelines = immortal<Timelines>();
  const std::lock_guard lock(timelines.mutex);
  timelines.all.insert(this);
}

Timeline::~Timeline() {
  auto& timelines = immortal<Timelines>();
  const std::lock_guard lock(timelines.mutex);
  timelines.all.erase(this);
}

std::vector<Ref<Timeline>> Timeline::all() {
  std::vector<Ref<Timeline>> found;
  auto& timelines = immortal<Timelines>();
  const std::lock_guard lock(timelines.mutex);
  found.reserve(timelines.all.size());
  for (Timeline* timeline : timelines.all) {
    if (auto alive = try_share(*timeline)) found.push_back(std::move(alive));
  }
  return found;
}

CUresult Timeline::release() noexcept {
  retire(lost);
  if (last_retired_ != nullptr) spare_events_.push_back(std::exchange(last_retired_, nullptr));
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

bool Timeline::can_use_stream() const {
  return end_.load() == open && (!is_per_thread() || belongs_to_this_thread());
}

Position Timeline::take_position() {
  // Work that finds the flag set was queued before this clears it, so any later mark covers it.
  if ((dirty_.load() && dirty_.exchange(false)) || last_ < last_free_) ++last_;
  return last_;
}

Position Timeline::fence() {
  const std::lock_guard lock(mutex_);
  return take_position();
}

Position Timeline::last_free() {
  const std::lock_guard lock(mutex_);
  if (last_ < last_free_) ++last_;
  return last_free_;
}

void Timeline::retire(Position position) {
  if (position > reached_.load()) reached_.store(position);
  if (position >= last_) unmarked_birth_.store(false, std::memory_order_relaxed);
  for (; first_mark_ < marks_.size() && marks_[first_mark_].position <= position; ++first_mark_) {
    if (last_retired_ != nullptr) spare_events_.push_back(last_retired_);
    last_retired_ = marks_[first_mark_].event;
  }
  if (2 * first_mark_ >= marks_.size()) {
    marks_.erase(marks_.begin(), marks_.begin() + static_cast<std::ptrdiff_t>(first_mark_));
    first_mark_ = 0;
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

Result<void> Timeline::confirm() {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context()->native()));
  const std::lock_guard lock(mutex_);
  if (last_retired_ == nullptr) return {};
  return check(api().EventSynchronize(last_retired_), "confirming that a stream's work has ended");
}

Result<CUevent> Timeline::record() {
  if (!can_use_stream() || SAFECU_TRY(capturing())) return nullptr;
  while (marks_.size() - first_mark_ >= unpolled_marks &&
         api().EventQuery(marks_[first_mark_].event) == CUDA_SUCCESS) {
    retire(marks_[first_mark_].position);
  }
  const auto unawaited = std::ranges::find_if(
      std::views::reverse(spare_events_),
      [&](CUevent spare) { return std::ranges::find(awaited_, spare) == awaited_.end(); });
  if (unawaited != spare_events_.rend()) {
    std::swap(*unawaited, spare_events_.back());
  } else {
    CUevent created = nullptr;
    SAFECU_TRY(check(api().EventCreate(&created, CU_EVENT_DISABLE_TIMING), "creating an event"));
    spare_events_.push_back(created);
  }
  const CUevent event = spare_events_.back();
  const Position position = last_;
  SAFECU_TRY(check(api().EventRecord(event, stream_), "recording an event"));
  // If another thread began a capture meanwhile, the event stands for nothing that will run.
  if (SAFECU_TRY(capturing())) return nullptr;
  spare_events_.pop_back();
  marks_.push_back({position, event});
  if (position == last_) unmarked_birth_.store(false, std::memory_order_relaxed);
  return event;
}

const Timeline::Mark* Timeline::find_mark(Position position) const {
  const auto found =
      std::ranges::lower_bound(marks_.begin() + static_cast<std::ptrdiff_t>(first_mark_),
                               marks_.end(), position, {}, &Mark::position);
  return found != marks_.end() ? &*found : nullptr;
}

Result<CUevent> Timeline::mark_for(Position position) {
  if (const Mark* found = find_mark(position)) return found->event;
  return record();
}

Result<bool> Timeline::mark() {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context()->native()));
  const std::lock_guard lock(mutex_);
  const Position position = take_position();
  return has_reached(position) || SAFECU_TRY(mark_for(position)) != nullptr;
}

bool Timeline::mark_or_report() noexcept {
  Result<bool> marked = mark();
  if (!marked) marked = mark();
  if (!marked) report_drop_error(marked.error());
  return marked.value_or(false);
}

Result<bool> Timeline::reach(Position position, bool wait) {
  if (has_reached(position)) return true;
  const auto ask = [&]() -> Result<bool> {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context()->native()));
    std::unique_lock lock(mutex_);
    if (has_reached(position)) return true;
    const CUevent event = SAFECU_TRY(mark_for(position));
    if (event == nullptr) return false;
    awaited_.push_back(event);
    lock.unlock();
    const CUresult result = wait ? api().EventSynchronize(event) : api().EventQuery(event);
    lock.lock();
    awaited_.erase(std::ranges::find(awaited_, event));
    if (result == CUDA_ERROR_NOT_READY) return false;
    SAFECU_TRY(check(result, "waiting for a stream's work"));
    if (!has_reached(position)) retire(find_mark(position)->position);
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
  const std::lock_guard lock(other.mutex_);
  if (other.has_reached(fence.position)) return {};
  const CUevent event = SAFECU_TRY(other.mark_for(fence.position));
  if (event == nullptr) return {};
  Scope ours;
  SAFECU_TRY(ours.enter(context()->native()));
  return check(api().StreamWaitEvent(stream_, event, 0), "waiting for another stream");
}

[[gnu::flatten]] bool Timeline::free_in_order(CUdeviceptr address) noexcept {
  Scope scope;
  if (!scope.enter_for(stream_, context()->native()) || !scope.relax()) return false;
  std::unique_lock lock(mutex_);
  // If a capture begins after the check, the driver refuses the free and the capture survives.
  if (!takes_frees_ || !can_use_stream() || capturing().value_or(true)) return false;
  // In a lost context the free may or may not have happened, so it must not be tried again.
  const CUresult result = api().MemFreeAsync(address, stream_);
  if (result != CUDA_SUCCESS && !is_fatal(result)) return false;
  last_free_.store(last_ + 1, std::memory_order_relaxed);
  lock.unlock();
  if (is_per_thread()) mark_or_report();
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

void Timeline::close() {
  // The lock may be held by a call that waits for room in the stream, behind this very callback.
  std::unique_lock lock(mutex_, std::defer_lock);
  if (!on_driver_thread) lock.lock();
  const Position due = dirty_.load() || last_ < last_free_ ? 1 : 0;
  end_.store(on_driver_thread ? last_ + due : take_position());
}

}  // namespace safecu::detail
