#include "resource/resource.hpp"

#include <algorithm>

#include "resource/drop.hpp"
#include "resource/timeline.hpp"

namespace safecu::detail {

Shared::~Shared() = default;

bool Shared::try_add_ref() noexcept {
  std::size_t count = count_.load(std::memory_order_relaxed);
  while (count != 0 && !count_.compare_exchange_weak(count, count + 1, std::memory_order_acquire)) {
  }
  return count != 0;
}

void Shared::unreferenced() noexcept { delete this; }

// Not inlined, or a flattened caller in a unity build would take in the whole drop path.
[[gnu::noinline]] void Shared::last_ref_dropped() noexcept {
  // In a forked child, destructors could neither call the driver nor trust a lock.
  if (process() != Process::forked) unreferenced();
}

void Resource::unreferenced() noexcept { drop(*this); }

Resource::Resource(Timeline& allocated_on)
    : context_(Ref<Context>::adopt(allocated_on.context().shared())),
      ordered_on_(&allocated_on),
      noted_on_(&allocated_on),
      stream_ordered_(true),
      first_use_{{Ref<Timeline>::share(&allocated_on), allocated_on.note_allocation()}, true} {}

Timeline* Resource::allocation_timeline() const {
  return stream_ordered_ ? first_use_.timeline.get() : nullptr;
}

const Fence* Resource::pending_allocation() const {
  return stream_ordered_ && !first_use_.timeline->has_reached(first_use_.position) ? &first_use_
                                                                                   : nullptr;
}

std::vector<Resource::Use>::iterator Resource::place_of(const Timeline& timeline) {
  return std::ranges::lower_bound(more_uses_, &timeline, {}, [](const Use& use) -> const Timeline* {
    return use.timeline.get();
  });
}

Resource::Use* Resource::find_use(const Timeline& timeline) {
  if (first_use_.timeline.get() == &timeline) return &first_use_;
  const auto place = place_of(timeline);
  return place != more_uses_.end() && place->timeline.get() == &timeline ? &*place : nullptr;
}

Resource::Use& Resource::insert_use(Timeline& timeline) {
  Use use{{Ref<Timeline>::share(&timeline)}};
  if (!first_use_.timeline) return first_use_ = std::move(use);
  return *more_uses_.insert(place_of(timeline), std::move(use));
}

// Without this, a library would remember every stream that it ever ran on.
std::vector<Resource::Use> Resource::take_destroyed_streams() {
  // A long list is searched only when it has to grow, so that adding to it stays cheap.
  constexpr std::size_t long_list = 16;
  const bool is_long = more_uses_.size() >= long_list;
  if (is_long && more_uses_.size() < more_uses_.capacity()) return {};
  std::vector<Use> destroyed;
  for_each_use([&](Use& use) {
    if (!is_allocation(use) && use.timeline->is_finished()) destroyed.push_back(std::move(use));
  });
  std::erase_if(more_uses_, [](const Use& use) { return !use.timeline; });
  if (is_long) more_uses_.reserve(2 * more_uses_.size());
  return destroyed;
}

Result<void> Resource::first_use_on(Timeline& timeline) {
  if (const Fence* allocation_fence = pending_allocation()) {
    std::unique_lock lock(mutex_);
    const Use* use = find_use(timeline);
    const bool ordered = use != nullptr && use->ordered;
    lock.unlock();
    if (!ordered) SAFECU_TRY(timeline.wait_for(*allocation_fence));
  }
  add_use(timeline, true);
  return {};
}

void Resource::add_use(Timeline& timeline, bool ordered) {
  std::vector<Use> destroyed;  // Dropped after the lock.
  std::unique_lock lock(mutex_);
  Use* use = find_use(timeline);
  if (use == nullptr) {
    // A later timeline may get the address of one that is dropped here.
    ordered_on_.store(nullptr, std::memory_order_relaxed);
    destroyed = take_destroyed_streams();
    use = &insert_use(timeline);
  }
  use->ordered = use->ordered || ordered;
  use->ended = false;
  if (use->ordered) ordered_on_.store(&timeline, std::memory_order_release);
  noted_on_.store(&timeline, std::memory_order_release);
  lock.unlock();
  for (const Use& old : destroyed) forget(*old.timeline);
}

Ref<Timeline> Resource::take_if_finished(Use& use, const Timeline* current) {
  Timeline* timeline = use.timeline.get();
  if (timeline == nullptr || timeline == current || is_allocation(use)) return {};
  if (!use.ended) {
    // From here on, unrelated work on that stream does not keep it on the list.
    use.position = timeline->fence();
    use.ended = true;
    // The next use of that stream must get as far as `add_use`.
    if (ordered_on_.load() == timeline) ordered_on_.store(nullptr);
    if (noted_on_.load() == timeline) noted_on_.store(nullptr);
  }
  return timeline->has_reached(use.position) ? std::move(use.timeline) : Ref<Timeline>();
}

void Resource::forget_finished_uses(const Timeline* current) {
  if (more_uses_.empty() && first_use_.timeline.get() == current) [[likely]]
    return;
  std::unique_lock lock(mutex_);
  const auto drop_unlocked = [&](Ref<Timeline> finished) {
    lock.unlock();
    forget(*finished);
    finished = {};
    lock.lock();
  };
  for (std::size_t end = more_uses_.size(); end > 0; end = std::min(end - 1, more_uses_.size())) {
    const auto use = more_uses_.begin() + static_cast<std::ptrdiff_t>(end - 1);
    if (Ref<Timeline> finished = take_if_finished(*use, current)) {
      more_uses_.erase(use);
      drop_unlocked(std::move(finished));
    }
  }
  if (Ref<Timeline> finished = take_if_finished(first_use_, current)) {
    if (!more_uses_.empty()) {
      first_use_ = std::move(more_uses_.back());
      more_uses_.pop_back();
    }
    drop_unlocked(std::move(finished));
  }
}

bool Resource::has_uses() const {
  const std::lock_guard lock(mutex_);
  return first_use_.timeline || !more_uses_.empty();
}

Result<void> Resource::wait_idle() {
  SAFECU_TRY(may_call_driver());
  std::vector<Ref<Timeline>> timelines;
  {
    const std::lock_guard lock(mutex_);
    for_each_use([&](Use& use) { timelines.push_back(use.timeline); });
  }
  for (const Ref<Timeline>& timeline : timelines) {
    Split split;
    SAFECU_TRY(split.add(*timeline, "wait_idle"));
    const HostWait wait = timeline->host_wait();
    if (!SAFECU_TRY(timeline->wait(timeline->fence()))) {
      return fail(Errc::invalid_state,
                  "it was used on a stream that has since begun a capture; end that first");
    }
    wait.succeeded();
  }
  return {};
}

Result<void> Resource::set_name(std::string_view name) {
  constexpr std::size_t longest = 255;
  if (process() == Process::forked) return driver_off_limits();
  if (name.size() > longest) {
    return fail(Errc::out_of_range, "a name has at most ", longest, " bytes, not ", name.size());
  }
  if (std::ranges::any_of(name, [](unsigned char byte) { return byte < ' '; })) {
    return fail(Errc::invalid_argument, "a name cannot have a line break or other control code");
  }
  auto own = name.empty() ? nullptr : std::make_unique<std::string>(name);
  const std::lock_guard lock(mutex_);
  name_.swap(own);
  return {};
}

std::string Resource::quoted_name(std::string_view before) const {
  if (process() == Process::forked) return {};
  const std::lock_guard lock(mutex_);
  return name_ ? text(before, "\"", *name_, "\"") : std::string();
}

UserObject::~UserObject() {
  if (object_.use_count() == 0) return;
  const InUserCode in_user_code;
  object_.reset();
}

Result<void> check_kept(std::initializer_list<Ref<Resource>> resources) {
  const auto* dead = std::ranges::find_if(resources, [](const auto& kept) { return !kept; });
  if (dead == resources.end()) return {};
  return fail(Errc::expired, "keep_alive: argument ", dead - resources.begin(),
              " was moved from, is a default-constructed slice, or its library is gone");
}

Ref<Resource> hold_object(KeepAlive object) {
  struct Object final : Resource {
    explicit Object(KeepAlive held) : Resource({}), object(std::move(held)) {}
    UserObject object;
  };
  return Ref<Resource>::adopt(new Object(std::move(object)));
}

}  // namespace safecu::detail
