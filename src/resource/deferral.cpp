#include "resource/deferral.hpp"

#include "resource/drop.hpp"
#include "resource/timeline.hpp"

namespace safecu::detail {

constinit thread_local DeferralSlot* DeferralSlot::own_ = nullptr;
constinit thread_local DeferralSlot* DeferralSlot::sending_ = nullptr;

bool DeferralSlot::begin(Deferral& deferral, Context& context, bool is_blocking) {
  const std::lock_guard guard(lock);
  if (has_body()) return false;
  deferral_.store(&deferral);
  own_ = this;
  is_blocking_.store(is_blocking, std::memory_order_relaxed);
  legacy_splits_ = is_blocking ? &context.legacy_splits : nullptr;
  if (is_blocking) context.has_had_blocking_body.store(true);
  ++context.bodies;
  return true;
}

void DeferralSlot::end(Context& context) {
  const std::lock_guard guard(lock);
  --context.bodies;
  deferral_.store(nullptr, std::memory_order_release);
  own_ = nullptr;
}

void DeferralSlot::open(Timeline& timeline) {
  const std::lock_guard gate(timeline.gate());  // For an event or a free that has begun.
  is_open_.store(true);
  timeline.after_work();
}

bool DeferralSlot::park(Resource& dropped) {
  const std::lock_guard guard(parking_);
  if (!is_open()) return false;
  parked_.push(dropped);
  return true;
}

Result<void> DeferralSlot::send(const char* cause) {
  if (!is_open()) return {};
  const DropLater drop_later;
  sending_ = this;
  Result<void> sent = deferral().send(cause);
  sending_ = nullptr;
  std::unique_lock guard(parking_);
  is_open_.store(false);
  DropList parked = std::exchange(parked_, {});
  guard.unlock();
  while (Resource* resource = parked.pop()) drop(*resource);
  return sent;
}

// A raw call that came between the end of the capture and the sending would overtake the earlier
// work. So the body's thread is left to send at its next call of safecu, unless it seems to be
// waiting for something, which may be this thread.
Result<void> DeferralSlot::send_from_other_thread(const char* cause) {
  using std::chrono::steady_clock;
  const steady_clock::time_point start = steady_clock::now();
  Result<void> sent;
  wait_while([&] {
    // The two bodies may be waiting for each other. A failure is for this one's `run` to return.
    if (own_ != nullptr && own_->is_wanted()) static_cast<void>(split_own_body("another thread"));
    const std::lock_guard guard(lock);
    const std::chrono::milliseconds patience(enqueues != 0 ? 2000 : 50);
    if (is_captured && steady_clock::now() - start < patience) return true;
    sent = send(cause);
    return false;
  });
  return sent;
}

Result<void> Split::add(Timeline& timeline, const char* cause) {
  SAFECU_TRY(add_alone(timeline, cause));
  if (!timeline.may_share_body()) [[likely]]
    return {};
  for (const Ref<Timeline>& other : Timeline::all()) {
    const DeferralSlot& slot = other->deferral();
    if (!slot.has_body() || other->context().get() != timeline.context().get()) continue;
    if (other->stream() == timeline.stream()) {
      SAFECU_TRY(add_alone(*other, "a call on another Stream object for its stream"));
    } else if (timeline.stream() == CU_STREAM_LEGACY && slot.is_blocking_.load()) {
      SAFECU_TRY(add_alone(*other, "work on the legacy default stream"));
    }
  }
  return {};
}

Result<void> Split::add_alone(Timeline& timeline, const char* cause) {
  DeferralSlot& slot = timeline.deferral();
  if (&slot == DeferralSlot::sending_) return {};
  timeline.add_ref();
  timelines_.push_back(&timeline);
  if (timeline.stream() == CU_STREAM_LEGACY) ++timeline.context()->legacy_splits;
  ++slot.splits_;
  if (!slot.is_open()) [[likely]]
    return {};
  if (DeferralSlot::is_sending()) {  // Two threads that did this could wait for each other.
    return fail(Errc::invalid_state, "another replay's step cannot be split while one is sent");
  }
  return &slot == DeferralSlot::own_ ? split_own_body(cause) : slot.send_from_other_thread(cause);
}

void Split::end() noexcept {
  for (Timeline* timeline : timelines_) {
    if (timeline->stream() == CU_STREAM_LEGACY) --timeline->context()->legacy_splits;
    --timeline->deferral().splits_;
    timeline->drop_ref();
  }
}

Result<void> split_own_body(const char* cause) {
  DeferralSlot* slot = DeferralSlot::of_this_thread();
  if (slot == nullptr || DeferralSlot::is_sending()) return {};
  const std::lock_guard guard(slot->lock);
  return slot->send(cause);
}

}  // namespace safecu::detail
