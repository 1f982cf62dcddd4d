// Where dropped resources wait.
#pragma once

#include <condition_variable>
#include <map>
#include <optional>
#include <tuple>

#include "resource/resource.hpp"

namespace safecu::detail {

/// Resources in the order of their arrival, linked through themselves.
class DropList {
 public:
  Resource* front() const { return head_; }
  void push(Resource& resource) {
    resource.next_ = nullptr;
    (head_ == nullptr ? head_ : tail_->next_) = &resource;
    tail_ = &resource;
  }
  /// Null if there is none.
  Resource* pop() { return head_ != nullptr ? std::exchange(head_, head_->next_) : nullptr; }

 private:
  Resource* head_ = nullptr;
  Resource* tail_ = nullptr;
};

/// Dropped resources that could not be released at once. Its lock is never held across a driver
/// call or a destructor, since the driver's threads take it too.
///
/// A thread takes them out one at a time, and has a claim until it is done with that one. So at any
/// moment, each is either here or under a claim, and `collect` can wait for all.
class DropQueue {
 public:
  /// Numbers claims from 1.
  using Claim = std::uint64_t;

  /// For what was dropped where the driver is off limits, or is to be tried again.
  void add_unchecked(Resource& resource);
  void add_in_use(const Fence& until, Resource& resource);
  /// For what is idle, but needs a `QuietContext`.
  void add_held_up(Resource& resource);
  /// For what is idle, but whose release would block.
  void add_blocking(Resource& resource);
  /// For what the driver may still use, so that it keeps all that it holds.
  void leak(Resource& resource);

  // These return null if there is no such resource, and otherwise set `claim`.
  Resource* take_unchecked(Claim& claim);
  Resource* take_held_up(Claim& claim);
  Resource* take_finished(const Timeline& timeline, Claim& claim);
  Resource* take_blocking(std::optional<Blocking> kind, Claim& claim);
  /// The smallest with `least` to `most` reusable bytes. Nothing waits for it, so it has no claim.
  Resource* take_reusable(Blocking kind, const Context& context, std::size_t least,
                          std::size_t most);

  Claim open_claim();
  void close_claim(Claim claim);
  /// Waits for the claims that are open now, of which the caller must have none.
  /// Returns false if there were none and nothing is queued.
  bool wait_for_claims();

  /// How many streams something waits for.
  std::size_t awaited_count();
  /// Up to `most` of those streams, each with the last position that is awaited. Each call goes on
  /// where the last one stopped, so that all get their turn.
  std::vector<Fence> next_awaited(std::size_t most);
  /// The same for one stream, if something waits for it.
  std::optional<Fence> last_awaited(const Timeline& timeline);
  /// The position that the oldest resource on that stream waits for.
  std::optional<Position> first_awaited(const Timeline& timeline);
  bool has_blocking(std::optional<Blocking> kind);

  std::size_t size() const { return size_.load(); }
  std::size_t blocking_size() const { return blocking_size_.load(); }
  std::size_t unchecked_size() const { return unchecked_size_.load(); }

 private:
  /// What waits for one stream, oldest first, so that a poll costs the same however many there are.
  struct StreamWaiters {
    DropList waiting;
    Position last = 0;
  };
  using BlockingKey = std::tuple<Blocking, std::uint64_t, std::size_t>;  // Context id, bytes.
  using BlockingMap = std::multimap<BlockingKey, Resource*>;

  // These need the lock.
  Resource* taken(Resource* resource, Claim& claim);
  BlockingMap::iterator first_blocking(std::optional<Blocking> kind);
  Resource* remove_blocking(BlockingMap::iterator entry);

  std::mutex mutex_;
  DropList unchecked_;
  DropList held_up_;
  // The waiting resources keep their timeline alive.
  std::map<Timeline*, StreamWaiters, std::less<>> by_stream_;
  const Timeline* last_turn_ = nullptr;  // Where `next_awaited` stopped; it may be gone.
  BlockingMap blocking_;
  DropList leaked_;
  std::atomic<std::size_t> size_{0};
  std::atomic<std::size_t> unchecked_size_{0};
  std::atomic<std::size_t> blocking_size_{0};

  Claim next_claim_ = 1;
  std::vector<Claim> open_claims_;  // Ascending.
  std::condition_variable claim_closed_;
};

}  // namespace safecu::detail
