// Counts of safecu's own buffers, for `memory_report`. Keeping them by thread spares an allocation
// and its drop four locked instructions.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "resource/pool_memory.hpp"

namespace safecu::detail {

/// Which of the byte counts a buffer adds to.
enum class CountedAs { nothing, pool, plain };

struct Usage {
  std::size_t count = 0;
  std::size_t pool_bytes = 0;
  std::size_t plain_bytes = 0;
};

/// It may or may not include what other threads are allocating or freeing meanwhile.
Usage usage_on(int ordinal);

// Reuse would hide a dangling pointer from AddressSanitizer.
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool reuse_blocks = false;
#elif defined(__clang__)
inline constexpr bool reuse_blocks = !__has_feature(address_sanitizer);
#else
inline constexpr bool reuse_blocks = true;
#endif

/// The memory of deleted `Allocation`s. Each block begins with the address of the next.
struct SpareBlocks {
  void* first = nullptr;
  std::size_t count = 0;
};

/// Only one thread writes these. When it exits, a later thread takes them over with their values.
class ThreadCounters {
 public:
  static ThreadCounters& of_this_thread() {
    if (own_ == nullptr) [[unlikely]]
      take();
    return *own_;
  }

  /// `sign` is 1 for an allocation and -1 for its release, which another thread may count.
  void count(int ordinal, CountedAs as, std::size_t bytes, int sign) {
    Counters& counters = devices_[ordinal];
    add(counters.count, sign);
    add(as == CountedAs::pool ? counters.pool_bytes : counters.plain_bytes,
        sign * static_cast<std::int64_t>(bytes));
    const std::int64_t in_pools = counters.pool_bytes.load(std::memory_order_relaxed);
    if (std::abs(in_pools - counters.followed) >= pool_use_step) [[unlikely]] {
      counters.followed = in_pools;
      follow_pool_use(ordinal);
    }
  }

  SpareBlocks spare_blocks;

 private:
  friend Usage usage_on(int ordinal);
  using Counter = std::atomic<std::int64_t>;

  struct Counters {
    Counter count{0};
    Counter pool_bytes{0};
    Counter plain_bytes{0};
    std::int64_t followed = 0;  // The value of `pool_bytes` at the last `follow_pool_use`.
  };

  explicit ThreadCounters(int device_count) : devices_(device_count) {}
  [[gnu::cold]] static void take();
  static void add(Counter& counter, std::int64_t amount) {
    counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }

  static constinit thread_local ThreadCounters* own_;

  std::vector<Counters> devices_;
};

}  // namespace safecu::detail
