#include "resource/stream_gate.hpp"

#include <chrono>
#include <thread>

namespace safecu::detail {
namespace {

/// A holder that does not wait for the stream makes one short driver call, which ends within this.
constexpr int most_yields = 100;

}  // namespace

void StreamGate::wait_until_clear(std::uint32_t bit) const {
  for (int yields = 0; (state_.load(std::memory_order_acquire) & bit) != 0;) {
    if (yields == most_yields) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    } else {
      std::this_thread::yield();
      ++yields;
    }
  }
}

bool StreamGate::try_lock_after_others() {
  for (int yields = 0; yields < most_yields; ++yields) {
    std::uint32_t seen = 0;
    if (state_.compare_exchange_strong(seen, locked | exclusive, std::memory_order_acquire)) {
      return true;
    }
    if (seen != (locked | exclusive)) break;
    std::this_thread::yield();
  }
  return false;
}

void StreamGate::lock() {
  while ((state_.fetch_or(locked, std::memory_order_acquire) & locked) != 0) {
    wait_until_clear(locked);
  }
}

}  // namespace safecu::detail
