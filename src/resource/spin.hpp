// Waiting for what is nearly always over at once.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace safecu::detail {

/// A holder that does not wait for the stream makes one short driver call, which ends within this.
inline constexpr int most_yields = 100;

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

/// It takes one locked instruction where a mutex takes two, and its holder may call `try_lock`.
class SpinLock {
 public:
  bool try_lock() { return !locked_.exchange(true); }
  void lock() {
    if (!try_lock()) [[unlikely]]
      lock_later();
  }
  void unlock() { locked_.store(false, std::memory_order_release); }
  /// For a holder who then looks for what others have left because `try_lock` failed.
  void unlock_before_load() { locked_.store(false); }

 private:
  [[gnu::noinline]] void lock_later() {
    wait_while([&] { return !try_lock(); });
  }

  std::atomic<bool> locked_{false};
};

}  // namespace safecu::detail
