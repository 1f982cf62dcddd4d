#include "resource/stream_gate.hpp"

#include <chrono>
#include <thread>

namespace safecu::detail {
namespace {

/// A holder that does not wait for the stream makes one short driver call, which ends within this.
constexpr int most_yields = 100;

template <class Condition>
void wait_while(Condition condition) {
  for (int yields = 0; condition();) {
    if (yields == most_yields) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    } else {
      std::this_thread::yield();
      ++yields;
    }
  }
}

}  // namespace

void StreamGate::enter_later() {
  do {
    leave();
    wait_while([&] { return (state_.load() & exclusive) != 0 || pauses_.load() != 0; });
  } while (!try_enter());
}

bool StreamGate::try_lock_after_others() {
  for (int yields = 0; yields < most_yields; ++yields) {
    std::uint64_t seen = state_.load();
    if ((seen & threads) != 0 || (seen & flags) == locked) break;
    if ((seen & flags) == 0 && state_.compare_exchange_strong(seen, seen | flags)) return true;
    std::this_thread::yield();
  }
  return false;
}

void StreamGate::lock() {
  while ((state_.fetch_or(locked, std::memory_order_acquire) & locked) != 0) {
    wait_while([&] { return (state_.load() & locked) != 0; });
  }
}

}  // namespace safecu::detail
