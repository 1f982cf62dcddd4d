#include "resource/drop.hpp"

#include <algorithm>
#include <optional>
#include <safecu/resource/drop.hpp>
#include <unordered_map>

#include "resource/timeline.hpp"

namespace safecu::detail {

/// Dropped resources that could not go at once. Its lock is never held across a driver call or a
/// destructor, since the driver's threads take it too.
class DropQueue {
 public:
  void drop(Resource& resource) noexcept {
    if (on_driver_thread || process() == Process::exiting) return enqueue(unseen_, resource);
    if (!released_in_order(resource)) return settle_now(resource);
    delete &resource;
  }

  /// The first failure, if there was one.
  std::optional<Status> serve(const Patience& patience) noexcept {
    Round round{patience};
    // A release drops what the resource held, so go round again. The bound keeps threads that drop
    // all the time from holding this one for ever.
    for (int left = patience.block ? 64 : 1; left > 0 && has_work(patience); --left) {
      round.progress = false;
      settle_all(take(unseen_), round);
      for (const Fence& lane : lanes()) serve_lane(*lane.timeline, lane.position, round);
      if (patience.block) settle_all(take(blocking_), round);
      if (!round.progress) break;
    }
    return round.failure;
  }

  bool has_work(const Patience& patience) const {
    return size_.load() > (patience.block ? 0 : blocking_size_.load());
  }
  std::size_t size() const { return size_.load(); }

 private:
  static constexpr int max_failures = 3;

  struct List {
    Resource* head = nullptr;
    Resource* tail = nullptr;

    void push(Resource& resource) {
      resource.next_ = nullptr;
      (head == nullptr ? head : tail->next_) = &resource;
      tail = &resource;
    }
    Resource& pop() { return *std::exchange(head, head->next_); }
  };

  /// What waits for one stream, oldest first, so that a poll costs the same however many there are.
  struct Lane {
    List waiting;
    Position last = 0;
  };

  struct Round {
    Patience patience;
    bool progress = false;
    std::optional<Status> failure{};

    void fail(const Status& error) {
      if (!failure) failure = error;
      report_drop_error(error);
    }
    bool waits_for(const Timeline& timeline) const {
      return patience.everything || patience.timeline == &timeline ||
             patience.context == timeline.context().get();
    }
  };

  [[gnu::noinline]] void enqueue(List& list, Resource& resource) {
    const std::lock_guard lock(mutex_);
    list.push(resource);
    ++size_;
    if (&list == &blocking_) ++blocking_size_;
  }

  void enqueue(const Fence& fence, Resource& resource) {
    const std::lock_guard lock(mutex_);
    Lane& lane = lanes_[fence.timeline.get()];
    resource.awaited_ = fence.position;
    lane.waiting.push(resource);
    lane.last = std::max(lane.last, fence.position);
    ++size_;
  }

  List take(List& list) {
    const std::lock_guard lock(mutex_);
    for (const Resource* each = list.head; each != nullptr; each = each->next_) --size_;
    if (&list == &blocking_) blocking_size_ = 0;
    return std::exchange(list, {});
  }

  std::vector<Fence> lanes() {
    std::vector<Fence> fences;
    const std::lock_guard lock(mutex_);
    fences.reserve(lanes_.size());
    for (const auto& [timeline, lane] : lanes_) {
      fences.push_back({Ref<Timeline>::share(timeline), lane.last});
    }
    return fences;
  }

  /// Moves what the stream has passed to `ready`, and gives the position that the next one awaits.
  std::optional<Position> take_reached(Timeline& timeline, List& ready) {
    const std::lock_guard lock(mutex_);
    const auto lane = lanes_.find(&timeline);
    if (lane == lanes_.end()) return std::nullopt;
    List& waiting = lane->second.waiting;
    for (; waiting.head != nullptr && timeline.has_reached(waiting.head->awaited_); --size_) {
      ready.push(waiting.pop());
    }
    if (waiting.head != nullptr) return waiting.head->awaited_;
    lanes_.erase(lane);
    return std::nullopt;
  }

  void serve_lane(Timeline& timeline, Position last, Round& round) {
    if (round.waits_for(timeline)) {
      if (const auto waited = timeline.wait(last); !waited) round.fail(waited.error());
    }
    List ready;
    for (auto next = take_reached(timeline, ready); next && *next <= last;
         next = take_reached(timeline, ready)) {
      if (!reached(timeline, *next, round)) break;
    }
    round.progress = round.progress || ready.head != nullptr;
    settle_all(ready, round);
  }

  static bool reached(Timeline& timeline, Position position, Round& round) {
    if (const auto polled = timeline.poll(position); !polled) round.fail(polled.error());
    return timeline.has_reached(position);
  }

  void settle_all(List list, Round& round) {
    while (list.head != nullptr) settle(list.pop(), round);
  }

  /// Takes the resource's positions, and gives the stream to release it on: the only busy one.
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

  static bool released_in_order(Resource& resource) {
    // The usual buffer, used on one stream alone, needs no position.
    Timeline* only = resource.more_uses_.empty() ? resource.first_use_.timeline.get() : nullptr;
    if (only != nullptr && resource.release_in_order(*only)) return true;
    Timeline* busy = fence(resource);
    return busy != nullptr && busy != only && resource.release_in_order(*busy);
  }

  [[gnu::noinline]] void settle_now(Resource& resource) {
    Round round{{}};
    settle(resource, round);
  }

  void settle(Resource& resource, Round& round) {
    round.progress = round.progress || !resource.fenced_;
    if (!resource.fenced_ && released_in_order(resource)) {
      delete &resource;
      return;
    }
    // Every stream is polled, not just up to the first busy one, so that each gets its mark now.
    const Fence* awaited = nullptr;
    resource.for_each_use([&](const Resource::Use& use) {
      if (!reached(*use.timeline, use.position, round)) awaited = &use;
    });
    if (awaited != nullptr) return enqueue(*awaited, resource);
    if (resource.release_blocks() && !round.patience.block) return enqueue(blocking_, resource);
    release(resource, round);
  }

  void release(Resource& resource, Round& round) {
    const auto attempt = [&]() -> Result<void> {
      Scope scope;
      if (resource.context()) SAFECU_TRY(scope.enter_relaxed(resource.context()->native()));
      return check(resource.release(), "releasing a dropped resource");
    };
    if (const auto released = attempt(); !released) {
      const Status& error = released.error();
      if (error.driver_code() == CUDA_ERROR_NOT_READY) return enqueue(unseen_, resource);
      round.progress = true;
      const bool shut_down = error.driver_code() == CUDA_ERROR_DEINITIALIZED;
      if (!shut_down) round.fail(error);
      if (!shut_down && error.code() != Errc::context_lost) {
        if (++resource.failures_ < max_failures) return enqueue(unseen_, resource);
        // The driver may still use it, so it keeps all that it holds.
        round.fail(fail_in(error, "leaking a resource after ", max_failures, " tries").value());
        const std::lock_guard lock(mutex_);
        return leaked_.push(resource);
      }
    }
    round.progress = true;
    delete &resource;
  }

  std::mutex mutex_;
  List unseen_;    // Dropped where the driver is off limits, or to be tried again.
  List blocking_;  // Idle, but their release would block.
  List leaked_;
  std::unordered_map<Timeline*, Lane> lanes_;  // Each lane's resources keep its timeline alive.
  std::atomic<std::size_t> size_{0};
  std::atomic<std::size_t> blocking_size_{0};
};

namespace {

struct Hook {
  std::mutex mutex;
  std::shared_ptr<void> object;
  void (*call)(void*, const Status&) = nullptr;
};

}  // namespace

[[gnu::flatten]] void drop(Resource& resource) noexcept { immortal<DropQueue>().drop(resource); }

void serve_drops(const Patience& patience) noexcept {
  auto& queue = immortal<DropQueue>();
  if (queue.has_work(patience) && may_call_driver()) queue.serve(patience);
}

void set_drop_hook(std::shared_ptr<void> hook, void (*call)(void*, const Status&)) {
  if (process() == Process::forked) return;
  auto& current = immortal<Hook>();
  const std::lock_guard lock(current.mutex);
  current.object.swap(hook);
  current.call = call;
}

void report_drop_error(const Status& error) noexcept {
  if (!may_call_driver()) return;
  auto& hook = immortal<Hook>();
  std::unique_lock lock(hook.mutex);
  const std::shared_ptr<void> object = hook.object;
  const auto call = hook.call;
  lock.unlock();
  try {
    if (call != nullptr) call(object.get(), error);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell.
  }
}

}  // namespace safecu::detail

namespace safecu {

Result<void> collect() {
  using namespace detail;
  SAFECU_TRY(may_call_driver());
  auto& queue = immortal<DropQueue>();
  const Patience patience{.block = true, .everything = true};
  std::optional<Status> failure = queue.serve(patience);
  // Pool memory that was freed in stream order is not in the queue, but not gone yet either.
  for (const Ref<Timeline>& timeline : Timeline::all()) {
    const auto freed = timeline->wait(timeline->last_free());
    if (!freed && !failure) failure = freed.error();
  }
  // A lost context is no failure here: all that it held is gone.
  if (failure && failure->code() != Errc::context_lost) return fail_in(*failure, "collect");
  return {};
}

std::size_t pending_drops() noexcept { return detail::immortal<detail::DropQueue>().size(); }

}  // namespace safecu
