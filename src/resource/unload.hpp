// What safecu does when the shared object that holds it is unloaded.
#pragma once

#include <pthread.h>

namespace safecu::detail {

/// Keeps that object loaded for good, for when the driver may call it at any later time.
void stay_loaded();

/// A pointer for each thread, with a function to call on it when the thread ends. A `thread_local`
/// with a destructor would keep the shared object from being unloaded.
class ThreadSlot {
 public:
  /// It must never be destroyed.
  explicit ThreadSlot(void (*at_thread_exit)(void*));

  /// Sets this thread's pointer, and returns the previous one.
  void* exchange(void* value);

 private:
  pthread_key_t key_{};
  bool has_key_;
};

}  // namespace safecu::detail
