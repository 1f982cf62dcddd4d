#include "resource/drop.hpp"

#include <algorithm>
#include <safecu/resource/drop.hpp>

#include "resource/drop_queue.hpp"
#include "resource/quiet_context.hpp"
#include "resource/timeline.hpp"

namespace safecu::detail {
namespace {

constexpr int max_failures = 3;
/// How deep drops may nest, each in the destructor of the last, before the rest wait their turn.
constexpr int max_nesting = 32;
/// Threads that drop all the time must not hold a waiting thread for ever.
constexpr int max_passes = 64;
/// How many busy streams one call asks about before it leaves the rest to later calls.
constexpr std::size_t most_busy_streams = 8;

constinit std::atomic<bool> releases_when_idle{true};
constinit std::atomic<void (*)() noexcept> drop_source{nullptr};

DropQueue& queue() { return immortal<DropQueue>(); }

}  // namespace

/// Settles dropped resources: releases each one, or queues it under what it must wait for, as a
/// `WaitPolicy` allows.
class Releaser {
 public:
  explicit Releaser(const WaitPolicy& policy) : policy_(policy) {}

  /// A drop by the user, or by the destructor of another resource.
  static void drop(Resource& resource) {
    Thread& thread = this_thread;
    if (thread.only_queues) [[unlikely]]
      return queue().add_unchecked(resource);
    if (thread.serving != nullptr || thread.nesting == max_nesting) [[unlikely]]
      return thread.later.push(resource);
    ++thread.nesting;
    settle_new(resource);
    while (thread.nesting == 1 && thread.later.front() != nullptr) settle_new(*thread.later.pop());
    --thread.nesting;
  }

  /// Settles what is queued, and returns the first failure.
  std::optional<Status> serve() {
    Releaser* const outer = std::exchange(this_thread.serving, this);
    for (int left = policy_.blocking == WaitPolicy::never ? 1 : max_passes; left > 0; --left) {
      progress_ = false;
      make_pass();
      // What another thread has taken out, it may put back.
      const bool others = policy_.everything && this_thread.claim == 0 && queue().wait_for_claims();
      if (!progress_ && (!others || retries_-- == 0)) break;
    }
    this_thread.serving = outer;
    return failure_;
  }

  static bool may_record_on(const Timeline& timeline) {
    const Releaser* self = this_thread.serving;
    return self == nullptr || !timeline.is_open_to_others() || &timeline == self->policy_.callers ||
           self->waits_for(timeline);
  }

  static bool suspend_claim() {
    if (this_thread.claim == 0) return false;
    queue().close_claim(std::exchange(this_thread.claim, 0));
    return true;
  }
  static void resume_claim() { this_thread.claim = queue().open_claim(); }

  static bool only_queue(bool only) { return std::exchange(this_thread.only_queues, only); }

  static void revive(Resource& resource) {
    resource.add_ref();
    resource.fenced_ = false;
    resource.ordered_on_ = resource.noted_on_ = nullptr;
    resource.first_use_ = {};
    resource.more_uses_.clear();
    resource.name_.reset();
  }

 private:
  struct Thread {
    Releaser* serving = nullptr;
    DropQueue::Claim claim = 0;
    int nesting = 0;
    bool only_queues = false;
    DropList later;  ///< Dropped by a destructor, and settled once that has returned.
  };

  static void settle_new(Resource& resource) {
    if (!settled_in_order(resource)) settle_without_waiting(resource);
  }

  [[gnu::noinline]] static void settle_without_waiting(Resource& resource) {
    Releaser({}).settle(resource);
  }

  /// Notes the present end of each stream that used the resource. Returns the stream to release it
  /// on, or null if several are busy.
  [[gnu::noinline]] static Timeline* fence(Resource& resource) {
    Timeline* busy = resource.first_use_.timeline.get();
    int busy_count = 0;
    resource.for_each_use([&](Resource::Use& use) {
      use.position = use.timeline->fence();
      if (use.timeline->has_reached(use.position)) return;
      busy = use.timeline.get();
      ++busy_count;
    });
    resource.fenced_ = true;
    return busy_count <= 1 ? busy : nullptr;
  }

  /// Leaves the resource with a stream on which a replay may be holding back work that uses it.
  [[gnu::noinline]] static bool parked(Resource& resource) {
    const auto park = [&](const Resource::Use& use) {
      if (!use.timeline) return false;
      DeferralSlot& slot = use.timeline->deferral();
      if (!slot.is_open()) return false;
      const Ref<Timeline> kept = use.timeline;  // Another thread may release the resource at once.
      return slot.park(resource);
    };
    return park(resource.first_use_) || std::ranges::any_of(resource.more_uses_, park);
  }

  /// Returns true if the resource has been deleted or parked.
  static bool settled_in_order(Resource& resource) {
    const auto release_on = [&](Timeline* timeline) {
      if (timeline == nullptr || !may_record_on(*timeline) || !resource.release_in_order(*timeline))
        return false;
      delete &resource;
      return true;
    };
    // The usual buffer, used on one stream alone, needs no position.
    Timeline* only = resource.more_uses_.empty() ? resource.first_use_.timeline.get() : nullptr;
    if (release_on(only) || parked(resource)) return true;
    Timeline* busy = fence(resource);
    return busy != only && release_on(busy);
  }

  void make_pass() {
    settle_deferred();
    // Counted first, as some go back there.
    for (std::size_t left = queue().unchecked_size(); left > 0; --left) {
      settle_next([](auto& claim) { return queue().take_unchecked(claim); });
    }
    found_stuck_launch_ = false;
    while (!found_stuck_launch_ &&
           settle_next([](auto& claim) { return queue().take_held_up(claim); })) {
    }
    serve_streams();
    for (std::size_t left = queue().blocking_size(); left > 0 && may_take_blocking(); --left) {
      settle_next([&](auto& claim) { return queue().take_blocking(policy_.only, claim); });
    }
    settle_deferred();
  }

  /// Serves the streams that resources wait for. Asking about each costs a driver call, so they
  /// take turns, and this stops once `most_busy_streams` have had nothing to release. It never
  /// skips the caller's stream, nor one that the policy waits for.
  void serve_streams() {
    if (policy_.everything || policy_.context != nullptr) {
      for (const Fence& last : queue().next_awaited(SIZE_MAX)) serve_stream(last);
      return;
    }
    const Timeline* own = policy_.timeline != nullptr ? policy_.timeline : policy_.callers;
    std::size_t busy = 0;
    std::size_t left = queue().awaited_count();
    while (left > 0 && busy < most_busy_streams) {
      const std::size_t turns = std::min(left, most_busy_streams);
      for (const Fence& last : queue().next_awaited(turns)) {
        if (last.timeline.get() == own) own = nullptr;
        if (!serve_stream(last)) ++busy;
      }
      left -= turns;
    }
    if (own == nullptr) return;
    if (const std::optional<Fence> last = queue().last_awaited(*own)) serve_stream(*last);
  }

  /// Settles what has waited for completed work up to `last`. Returns whether there was any.
  bool serve_stream(const Fence& last) {
    Timeline& timeline = *last.timeline;
    if (waits_for(timeline)) reached(timeline, last.position);
    const auto take = [&](auto& claim) { return queue().take_finished(timeline, claim); };
    bool settled = false;
    for (auto next = queue().first_awaited(timeline);
         next && *next <= last.position && reached(timeline, *next);
         next = queue().first_awaited(timeline)) {
      settled = settle_next(take) || settled;
    }
    progress_ = progress_ || settled;
    return settled;
  }

  /// Settles what `take(claim)` gives, and all that its release drops.
  template <class Take>
  bool settle_next(Take take) {
    const DropQueue::Claim outer = std::exchange(this_thread.claim, 0);
    Resource* resource = take(this_thread.claim);
    if (resource != nullptr) settle(*resource);
    settle_deferred();
    suspend_claim();
    this_thread.claim = outer;
    return resource != nullptr;
  }

  void settle_deferred() {
    while (Resource* resource = this_thread.later.pop()) settle(*resource);
  }

  bool waits_for(const Timeline& timeline) const {
    return policy_.everything || policy_.timeline == &timeline ||
           policy_.context == timeline.context().get();
  }

  bool reached(Timeline& timeline, Position position) {
    const Recording recording = may_record_on(timeline) ? Recording::unless_busy : Recording::never;
    const auto asked =
        waits_for(timeline) ? timeline.wait(position) : timeline.poll(position, recording);
    if (!asked) note_failure(asked.error());
    return timeline.has_reached(position);
  }

  bool may_take_blocking() {
    return policy_.blocking != WaitPolicy::never && queue().has_blocking(policy_.only) &&
           may_block();
  }

  bool may_block() {
    if (policy_.blocking != WaitPolicy::when_idle) return policy_.blocking == WaitPolicy::always;
    if (!releases_when_idle.load() || streams_ == Streams::busy) return false;
    const bool idle =
        (streams_ == Streams::idle && Timeline::all_are_still_idle()) || Timeline::all_are_idle();
    streams_ = idle ? Streams::idle : Streams::busy;
    return idle;
  }

  void settle(Resource& resource) {
    progress_ = progress_ || !resource.fenced_;
    if (!resource.fenced_ && settled_in_order(resource)) return;
    // Every stream is polled, not just up to the first busy one, so that each gets its event now.
    const Fence* awaited = nullptr;
    resource.for_each_use([&](const Resource::Use& use) {
      if (!reached(*use.timeline, use.position)) awaited = &use;
    });
    if (awaited != nullptr) return queue().add_in_use(*awaited, resource);
    const Blocking kind = resource.blocking();
    if (kind != Blocking::no && (policy_.only.value_or(kind) != kind || !may_block())) {
      return queue().add_blocking(resource);
    }
    release(resource);
  }

  /// Returns nothing if the driver's call would wait behind a launch that is blocked on a full
  /// queue.
  std::optional<Result<void>> try_release(Resource& resource) const {
    std::optional<QuietContext> quiet;
    if (policy_.blocking != WaitPolicy::always && resource.needs_quiet_context() &&
        !quiet.emplace(*resource.context())) {
      return std::nullopt;
    }
    Scope scope;
    if (resource.context()) SAFECU_TRY(scope.enter_relaxed(resource.context()->native()));
    return check(resource.release(), "releasing a dropped resource");
  }

  void release(Resource& resource) {
    const std::optional<Result<void>> tried = try_release(resource);
    if (!tried) {
      found_stuck_launch_ = true;
      return queue().add_held_up(resource);
    }
    const Result<void>& released = *tried;
    if (!released) {
      const Status& error = released.error();
      if (error.driver_code() == CUDA_ERROR_NOT_READY) return queue().add_unchecked(resource);
      progress_ = true;
      const bool shut_down = error.driver_code() == CUDA_ERROR_DEINITIALIZED;
      if (!shut_down) note_failure(error);
      if (!shut_down && error.code() != Errc::context_lost) {
        if (++resource.failures_ < max_failures) return queue().add_unchecked(resource);
        note_failure(fail_in(error, "leaking a resource after ", max_failures, " tries").value());
        return queue().leak(resource);
      }
    }
    progress_ = true;
    delete &resource;
  }

  void note_failure(const Status& error) {
    if (!failure_) failure_ = error;
    report_drop_error(error);
  }

  enum class Streams { unknown, idle, busy };

  static constinit thread_local Thread this_thread;

  const WaitPolicy policy_;
  Streams streams_ = Streams::unknown;
  bool progress_ = false;
  bool found_stuck_launch_ = false;
  int retries_ = 3;  // One for each place in the queue that other threads can move a resource to.
  std::optional<Status> failure_;
};

constinit thread_local Releaser::Thread Releaser::this_thread;

[[gnu::flatten]] void drop(Resource& resource) noexcept {
  if (on_driver_thread || process() == Process::exiting) [[unlikely]]
    return queue().add_unchecked(resource);
  Releaser::drop(resource);
}

bool has_drops_to_serve() noexcept { return queue().size() > queue().blocking_size(); }

void set_drop_source(void (*source)() noexcept) { drop_source.store(source); }

// Not inlined, or a flattened caller in a unity build would take in the whole drop path.
[[gnu::noinline]] std::optional<Status> serve_drops(const WaitPolicy& policy) noexcept {
  if (policy.blocking != WaitPolicy::never) {
    if (const auto source = drop_source.load(); source != nullptr && may_call_driver()) source();
  }
  const bool has_work =
      policy.everything ||
      (policy.blocking == WaitPolicy::never ? has_drops_to_serve() : queue().size() > 0);
  if (!has_work || !may_call_driver()) [[likely]]
    return std::nullopt;
  return Releaser(policy).serve();
}

bool has_blocked_drops(Blocking kind) { return queue().has_blocking(kind); }

Ref<Resource> revive_dropped(Blocking kind, const Context& context, std::size_t least,
                             std::size_t most) {
  Resource* resource = queue().take_reusable(kind, context, least, most);
  if (resource != nullptr) Releaser::revive(*resource);
  return Ref<Resource>::adopt(resource);
}

bool may_record_on(const Timeline& timeline) { return Releaser::may_record_on(timeline); }

DropLater::DropLater() : before_(Releaser::only_queue(true)) {}

DropLater::~DropLater() { Releaser::only_queue(before_); }

InUserCode::InUserCode() : had_claim_(Releaser::suspend_claim()) {}

InUserCode::~InUserCode() {
  if (had_claim_) Releaser::resume_claim();
}

}  // namespace safecu::detail

namespace safecu {

std::size_t pending_drops() noexcept { return detail::queue().size(); }

void set_release_when_idle(bool allowed) noexcept { detail::releases_when_idle.store(allowed); }

}  // namespace safecu
