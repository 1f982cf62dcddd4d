#include "replay/cache.hpp"

#include "resource/registry.hpp"

namespace safecu::detail {
namespace {

template <class T>
std::uint64_t hash_of(const std::vector<T>& list) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(list.data()), list.size() * sizeof(T)});
}

}  // namespace

StepCache::StepCache(const ReplayOptions& options) : options_(options) {
  registry<CodeWatcher>().add(*this);
}

StepCache::~StepCache() { registry<CodeWatcher>().remove(*this); }

void StepCache::kernels_expired() noexcept {
  has_expired_.store(true);
  while (has_expired_.load() && lock_.try_lock()) {
    has_expired_.store(false);
    std::vector<std::unique_ptr<Sequence>> evicted;  // Dropped after the lock.
    for (std::unique_ptr<Sequence>& sequence : sequences_) {
      if (sequence->has_expired_kernel()) evicted.push_back(std::move(sequence));
    }
    std::erase(sequences_, nullptr);
    lock_.unlock_before_load();
  }
}

std::size_t StepCache::bytes() const {
  std::size_t sum = 0;
  for (const auto& sequence : sequences_) sum += sequence->bytes();
  return sum;
}

/// Moves the step's sequence to the front, if there is one. It may set `edges` to the step's.
bool StepCache::find(const Step& step, const std::vector<Arc>*& edges) {
  auto found = std::ranges::find_if(sequences_, [&](const auto& sequence) {
    return sequence->has_items_of(step) && sequence->has_accesses_of(step);
  });
  if (found == sequences_.end() && options_.overlap) {
    edges = &scheduler_.edges_of(step);
    found = std::ranges::find_if(sequences_, [&](const auto& sequence) {
      return sequence->has_items_of(step) && sequence->takes(step, *edges);
    });
  }
  if (found == sequences_.end()) return false;
  std::rotate(sequences_.begin(), found, found + 1);
  return true;
}

/// Puts a new sequence at the front, or returns why not.
const char* StepCache::admit(const Step& step, const std::vector<Arc>* edges) {
  const std::size_t needed = Sequence::bytes_for(step);
  if (options_.max_sequences == 0 || needed > options_.max_cache_bytes) {
    return "its operations would exceed the limits of the cache";
  }
  const std::uint64_t hash = digest({hash_of(step.items), edges != nullptr ? hash_of(*edges) : 0,
                                     static_cast<std::uint64_t>(step.priority),
                                     reinterpret_cast<std::uintptr_t>(step.green)});
  auto* seen = std::ranges::find(seen_, hash, &Seen::hash);
  if (seen == seen_.end()) {
    // If the oldest made room, a long cycle would be forgotten just before it came round.
    seen = std::ranges::find(seen_, 0U, &Seen::time);
    *(seen != seen_.end() ? seen : &seen_[digest({time_}) % seen_.size()]) = {hash, time_};
    return "its sequence of operations has not occurred lately";
  }
  const std::uint64_t last_seen = std::exchange(seen->time, time_);

  // Were it to evict what has been used since, a cycle that is too long for the cache would
  // instantiate at every step.
  std::size_t kept = sequences_.size();
  for (std::size_t total = bytes() + needed;
       kept >= options_.max_sequences || total > options_.max_cache_bytes; --kept) {
    if (sequences_[kept - 1]->last_use > last_seen) {
      return "the cache is full of sequences that recur sooner";
    }
    total -= sequences_[kept - 1]->bytes();
  }
  auto sequence = std::make_unique<Sequence>(step, edges);
  if (sequence->has_expired_kernel()) return "one of its kernels was dropped during the step";
  sequences_.resize(kept);
  sequences_.insert(sequences_.begin(), std::move(sequence));
  *seen = {};
  return nullptr;
}

Result<const char*> StepCache::launch_locked(const Step& step, Work& work) {
  ++time_;
  const std::vector<Arc>* edges = nullptr;
  if (!find(step, edges)) {
    if (const char* refusal = admit(step, edges)) return refusal;
  }
  Sequence& sequence = *sequences_.front();
  sequence.last_use = time_;
  const Result<void> launched =
      sequence.launch(step, work, options_.max_cache_bytes - bytes(), instantiations_);
  if (sequence.is_worn_out()) sequences_.erase(sequences_.begin());
  SAFECU_TRY(launched);
  return nullptr;
}

Result<const char*> StepCache::launch(const Step& step, Work& work) {
  lock_.lock();
  Result<const char*> launched = launch_locked(step, work);
  lock_.unlock_before_load();
  if (has_expired_.load()) kernels_expired();
  return launched;
}

}  // namespace safecu::detail
