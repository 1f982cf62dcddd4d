// Reaching a stream without waiting behind its queue.
#pragma once

#include <atomic>
#include <cstdint>

namespace safecu::detail {

/// A launch that finds its stream's queue full waits with the driver's lock on that stream held.
/// Recording an event and freeing memory need no room in the queue, but they do need that lock, and
/// so does a query of the stream. This tells them whether any of safecu's calls could be holding
/// it.
///
/// It is also a lock among those who record and free, which keeps the stream from being destroyed.
class StreamGate {
 public:
  /// Lasts for a call that queues work. Any number of threads can have one.
  class Queuing {
   public:
    explicit Queuing(StreamGate& gate) : gate_(gate) {
      if ((gate.state_.fetch_add(1, std::memory_order_acquire) & exclusive) != 0) [[unlikely]]
        gate.wait_until_clear(exclusive);
    }
    Queuing(const Queuing&) = delete;
    Queuing& operator=(const Queuing&) = delete;
    ~Queuing() { gate_.state_.fetch_sub(1, std::memory_order_release); }

   private:
    StreamGate& gate_;
  };

  /// Fails if a thread is queuing work. Otherwise none can start until `unlock`.
  bool try_lock() {
    std::uint32_t seen = 0;
    return state_.compare_exchange_strong(seen, locked | exclusive, std::memory_order_acquire) ||
           try_lock_after_others();
  }
  /// For calls that may wait for the stream. Threads go on queuing, the caller included.
  void lock();
  void unlock() { state_.fetch_and(~(locked | exclusive), std::memory_order_release); }

 private:
  // The bits below these count the threads that are queuing.
  static constexpr std::uint32_t locked = 1U << 31;
  static constexpr std::uint32_t exclusive = 1U << 30;

  bool try_lock_after_others();
  void wait_until_clear(std::uint32_t bit) const;

  std::atomic<std::uint32_t> state_{0};
};

}  // namespace safecu::detail
