// Counts of safecu's own buffers, for `memory_report`. Keeping them by thread spares an allocation
// and its drop four locked instructions.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "resource/context.hpp"
#include "resource/pool_memory.hpp"

namespace safecu::detail {

/// Which of the byte counts a buffer adds to.
enum class CountedAs { pool, plain, virtual_memory, pinned, managed, imported, resource, nothing };

inline constexpr auto counted_kinds = static_cast<std::size_t>(CountedAs::nothing);

struct Usage {
  std::size_t count = 0;  ///< Of pool and plain allocations.
  std::array<std::size_t, counted_kinds> bytes{};

  std::size_t of(CountedAs as) const { return bytes.at(static_cast<std::size_t>(as)); }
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
    if (as == CountedAs::pool || as == CountedAs::plain) add(counters.count, sign);
    Counter& counter = counters.bytes[static_cast<std::size_t>(as)];
    add(counter, sign * static_cast<std::int64_t>(bytes));
    if (as != CountedAs::pool) return;
    const std::int64_t in_pools = counter.load(std::memory_order_relaxed);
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
    std::array<Counter, counted_kinds> bytes{};
    std::int64_t followed = 0;  // The bytes in pools at the last `follow_pool_use`.
  };

  explicit ThreadCounters(int device_count) : devices_(device_count) {}
  [[gnu::cold]] static void take();
  static void add(Counter& counter, std::int64_t amount) {
    counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }

  static constinit thread_local ThreadCounters* own_;

  std::vector<Counters> devices_;
};

/// Counts memory that is not an `Allocation`'s own, while it lasts.
class CountedBytes {
 public:
  CountedBytes(const Context& context, CountedAs as, std::size_t bytes)
      : ordinal_(context.ordinal()), as_(as), bytes_(bytes) {
    ThreadCounters::of_this_thread().count(ordinal_, as_, bytes_, 1);
  }
  CountedBytes(const CountedBytes&) = delete;
  CountedBytes& operator=(const CountedBytes&) = delete;
  ~CountedBytes() { ThreadCounters::of_this_thread().count(ordinal_, as_, bytes_, -1); }

 private:
  const int ordinal_;
  const CountedAs as_;
  const std::size_t bytes_;
};

}  // namespace safecu::detail
