#include "resource/drop_queue.hpp"

#include <algorithm>

#include "resource/timeline.hpp"

namespace safecu::detail {

void DropQueue::add_unchecked(Resource& resource) {
  const std::lock_guard lock(mutex_);
  unchecked_.push(resource);
  ++unchecked_size_;
  ++size_;
}

void DropQueue::add_held_up(Resource& resource) {
  const std::lock_guard lock(mutex_);
  held_up_.push(resource);
  ++size_;
}

void DropQueue::add_in_use(const Fence& until, Resource& resource) {
  const std::lock_guard lock(mutex_);
  StreamWaiters& entry = by_stream_[until.timeline.get()];
  resource.awaited_ = until.position;
  entry.waiting.push(resource);
  entry.last = std::max(entry.last, until.position);
  ++size_;
}

void DropQueue::add_blocking(Resource& resource) {
  const std::size_t bytes = resource.reusable_bytes();
  const BlockingKey key{resource.blocking(), bytes != 0 ? resource.context()->id() : 0, bytes};
  const std::lock_guard lock(mutex_);
  blocking_.emplace(key, &resource);
  ++size_;
  ++blocking_size_;
}

void DropQueue::leak(Resource& resource) {
  const std::lock_guard lock(mutex_);
  leaked_.push(resource);
}

Resource* DropQueue::taken(Resource* resource, Claim& claim) {
  claim = open_claims_.emplace_back(next_claim_++);
  --size_;
  return resource;
}

Resource* DropQueue::take_unchecked(Claim& claim) {
  const std::lock_guard lock(mutex_);
  if (unchecked_.front() == nullptr) return nullptr;
  --unchecked_size_;
  return taken(unchecked_.pop(), claim);
}

Resource* DropQueue::take_held_up(Claim& claim) {
  const std::lock_guard lock(mutex_);
  return held_up_.front() != nullptr ? taken(held_up_.pop(), claim) : nullptr;
}

Resource* DropQueue::take_finished(const Timeline& timeline, Claim& claim) {
  const std::lock_guard lock(mutex_);
  const auto entry = by_stream_.find(&timeline);
  if (entry == by_stream_.end()) return nullptr;
  DropList& waiting = entry->second.waiting;
  if (!timeline.has_reached(waiting.front()->awaited_)) return nullptr;
  Resource* oldest = waiting.pop();
  if (waiting.front() == nullptr) by_stream_.erase(entry);
  return taken(oldest, claim);
}

DropQueue::BlockingMap::iterator DropQueue::first_blocking(std::optional<Blocking> kind) {
  if (!kind) return blocking_.begin();
  const auto entry = blocking_.lower_bound({*kind, 0, 0});
  const bool found = entry != blocking_.end() && std::get<Blocking>(entry->first) == *kind;
  return found ? entry : blocking_.end();
}

Resource* DropQueue::remove_blocking(BlockingMap::iterator entry) {
  --blocking_size_;
  return blocking_.extract(entry).mapped();
}

bool DropQueue::has_blocking(std::optional<Blocking> kind) {
  const std::lock_guard lock(mutex_);
  return first_blocking(kind) != blocking_.end();
}

Resource* DropQueue::take_blocking(std::optional<Blocking> kind, Claim& claim) {
  const std::lock_guard lock(mutex_);
  const auto entry = first_blocking(kind);
  return entry != blocking_.end() ? taken(remove_blocking(entry), claim) : nullptr;
}

Resource* DropQueue::take_reusable(Blocking kind, const Context& context, std::size_t least,
                                   std::size_t most) {
  const std::lock_guard lock(mutex_);
  const auto entry = blocking_.lower_bound({kind, context.id(), least});
  if (entry == blocking_.end() || entry->first > BlockingKey{kind, context.id(), most}) {
    return nullptr;
  }
  --size_;
  return remove_blocking(entry);
}

DropQueue::Claim DropQueue::open_claim() {
  const std::lock_guard lock(mutex_);
  return open_claims_.emplace_back(next_claim_++);
}

void DropQueue::close_claim(Claim claim) {
  const std::lock_guard lock(mutex_);
  std::erase(open_claims_, claim);
  claim_closed_.notify_all();
}

bool DropQueue::wait_for_claims() {
  std::unique_lock lock(mutex_);
  if (open_claims_.empty()) return size_.load() != 0;
  const Claim later = next_claim_;
  claim_closed_.wait(lock, [&] { return open_claims_.empty() || open_claims_.front() >= later; });
  return true;
}

std::size_t DropQueue::awaited_count() {
  const std::lock_guard lock(mutex_);
  return by_stream_.size();
}

std::vector<Fence> DropQueue::next_awaited(std::size_t most) {
  std::vector<Fence> fences;
  const std::lock_guard lock(mutex_);
  const std::size_t count = std::min(most, by_stream_.size());
  fences.reserve(count);
  for (auto entry = by_stream_.upper_bound(last_turn_); fences.size() < count; ++entry) {
    if (entry == by_stream_.end()) entry = by_stream_.begin();
    fences.push_back({Ref<Timeline>::share(entry->first), entry->second.last});
    last_turn_ = entry->first;
  }
  return fences;
}

std::optional<Fence> DropQueue::last_awaited(const Timeline& timeline) {
  const std::lock_guard lock(mutex_);
  const auto entry = by_stream_.find(&timeline);
  if (entry == by_stream_.end()) return std::nullopt;
  return Fence{Ref<Timeline>::share(entry->first), entry->second.last};
}

std::optional<Position> DropQueue::first_awaited(const Timeline& timeline) {
  const std::lock_guard lock(mutex_);
  const auto entry = by_stream_.find(&timeline);
  if (entry == by_stream_.end()) return std::nullopt;
  return entry->second.waiting.front()->awaited_;
}

}  // namespace safecu::detail
