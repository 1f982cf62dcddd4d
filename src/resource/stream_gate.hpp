// Recording events and freeing memory on a stream without waiting behind a blocked launch.
#pragma once

#include <atomic>
#include <cstdint>

namespace safecu::detail {

/// A launch that finds its stream's queue full waits with two of the driver's locks held. One is
/// the stream's: recording an event and freeing memory need no room in the queue, but they do need
/// that lock. For the other, see `QuietContext`. This tells whether a safecu call could be holding
/// them.
///
/// It is also a lock among those who record and free, which keeps the stream from being destroyed.
class StreamGate {
 public:
  /// While `pauses` is not zero, no thread starts to queue work.
  explicit StreamGate(const std::atomic<int>& pauses) : pauses_(pauses) {}

  /// Lasts for a call that queues work. Any number of threads can have one.
  class Queuing {
   public:
    explicit Queuing(StreamGate& gate) : gate_(gate) {
      if (!gate.try_enter()) [[unlikely]]
        gate.enter_later();
    }
    Queuing(const Queuing&) = delete;
    Queuing& operator=(const Queuing&) = delete;
    ~Queuing() { gate_.leave(); }

   private:
    StreamGate& gate_;
  };

  /// Fails if a thread is queuing work. Otherwise none can start until `unlock`.
  bool try_lock() {
    std::uint64_t seen = state_.load(std::memory_order_relaxed) & ~(flags | threads);
    return state_.compare_exchange_strong(seen, seen | flags, std::memory_order_acquire) ||
           try_lock_after_others();
  }
  /// For calls that may wait for the stream. Threads go on queuing, the caller included.
  void lock();
  void unlock() { state_.fetch_and(~flags, std::memory_order_release); }

  bool is_in_use() const { return (state_.load() & threads) != 0; }
  /// Notes that the calls which are queuing now have outlasted a wait for them.
  void note_stuck() { stuck_state_.store(state_.load() & ~flags); }
  /// Whether those calls are still queuing, and no other has begun since.
  bool is_stuck() const { return is_in_use() && stuck_state_.load() == (state_.load() & ~flags); }

 private:
  // The parts of `state_`.
  static constexpr std::uint64_t threads = (1U << 30) - 1;  // How many are queuing.
  static constexpr std::uint64_t exclusive = 1U << 30;
  static constexpr std::uint64_t locked = 1U << 31;
  static constexpr std::uint64_t flags = exclusive | locked;
  static constexpr std::uint64_t one_entry = std::uint64_t{1}
                                             << 32;  // The rest counts all entries.

  /// Returns false if the caller must wait. It is counted as queuing either way.
  bool try_enter() {
    return (state_.fetch_add(one_entry + 1) & exclusive) == 0 && pauses_.load() == 0;
  }
  void leave() { state_.fetch_sub(1, std::memory_order_release); }
  void enter_later();
  bool try_lock_after_others();

  std::atomic<std::uint64_t> state_{0};
  const std::atomic<int>& pauses_;
  std::atomic<std::uint64_t> stuck_state_{0};
};

}  // namespace safecu::detail
