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

void Shared::last_ref_dropped() noexcept {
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

Resource::Use* Resource::find_use(const Timeline& timeline) {
  Use* found = nullptr;
  for_each_use([&](Use& use) {
    if (use.timeline.get() == &timeline) found = &use;
  });
  return found;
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
  std::vector<Use> finished;  // Dropped after the lock.
  std::unique_lock lock(mutex_);
  Use* use = find_use(timeline);
  if (use == nullptr) {
    // Forget streams that are gone, or a library would remember every stream it ever ran on. The
    // hints are cleared because a later timeline may get the same address.
    ordered_on_.store(nullptr, std::memory_order_relaxed);
    for_each_use([&](Use& old) {
      const bool is_allocation = stream_ordered_ && &old == &first_use_;
      if (!is_allocation && old.timeline->is_finished()) finished.push_back(std::move(old));
    });
    std::erase_if(more_uses_, [](const Use& old) { return !old.timeline; });
    use = first_use_.timeline ? &more_uses_.emplace_back() : &first_use_;
    *use = {{Ref<Timeline>::share(&timeline)}, false};
  }
  use->ordered = use->ordered || ordered;
  if (use->ordered) ordered_on_.store(&timeline, std::memory_order_release);
  noted_on_.store(&timeline, std::memory_order_release);
  lock.unlock();
  for (const Use& old : finished) forget(*old.timeline);
}

Result<void> Resource::wait_idle() {
  SAFECU_TRY(may_call_driver());
  std::vector<Ref<Timeline>> timelines;
  {
    const std::lock_guard lock(mutex_);
    for_each_use([&](Use& use) { timelines.push_back(use.timeline); });
  }
  for (const Ref<Timeline>& timeline : timelines) {
    if (!SAFECU_TRY(timeline->wait(timeline->fence()))) {
      return fail(Errc::invalid_state,
                  "it was used on a stream that has since begun a capture; end that first");
    }
  }
  return {};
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
              " was moved from, or its library is gone");
}

Ref<Resource> hold_object(KeepAlive object) {
  struct Object final : Resource {
    explicit Object(KeepAlive held) : Resource({}), object(std::move(held)) {}
    UserObject object;
  };
  return Ref<Resource>::adopt(new Object(std::move(object)));
}

}  // namespace safecu::detail
