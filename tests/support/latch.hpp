// Holding work in flight.
#pragma once

#include <cuda.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

namespace test {

/// Work queued on `stream` after this does not start until `open()` or the destructor. Queries say
/// "not ready" meanwhile, and a wait blocks until another thread opens the latch. A wait that
/// nobody ends fails the test after 20 seconds.
///
/// Declare it after the things whose destructors wait. Launch each kernel once beforehand: on a
/// GPU, loading one waits for all running work. A default stream needs its context to be current.
class Latch {
 public:
  explicit Latch(CUstream stream);
  Latch(const Latch&) = delete;
  Latch& operator=(const Latch&) = delete;
  ~Latch();

  /// Any thread may call it, more than once. It makes no driver call.
  void open();

 private:
  void watch();

  std::uint32_t ticket_;
  std::mutex mutex_;
  std::condition_variable opened_;
  bool open_ = false;
  bool timed_out_ = false;
  std::thread watchdog_;
};

}  // namespace test
