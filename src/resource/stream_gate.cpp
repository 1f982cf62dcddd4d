#include "resource/stream_gate.hpp"

#include "resource/spin.hpp"

namespace safecu::detail {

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
