// What tests may ask of the test driver. They reach it through test::driver().
//
// These environment variables are read when the driver is first called:
//
//     SAFECU_TEST_DRIVER_VERSION=12030     the CUDA version that it reports; by default cuda.h's
//     SAFECU_TEST_DRIVER_HIDE=cuMemAlloc   an entry point that it lacks
//     SAFECU_TEST_DRIVER_DEVICES=0         how many devices it has: 0, 1 or, by default, 2
//     SAFECU_TEST_DRIVER_LACKS=115         a CUdevice_attribute that is 0 on all of them
//
// Violations that nobody took are printed at exit, and the exit code becomes 70.
#pragma once

#include <cuda.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace test_driver {

enum class Object {
  context,  ///< Each retain of a primary context, and each created context.
  stream,
  event,
  device_memory,  ///< Plain, managed, pool, graph and imported memory, until its free has run.
  pinned_memory,
  pool,  ///< Each created pool, while it holds memory, and each imported one.
  library,
  graph,  ///< Not those inside child and conditional nodes.
  executable,
  user_object,     ///< Until its destructor has returned.
  virtual_memory,  ///< Each reservation, and each chunk until it is released and unmapped.
};

inline constexpr std::array object_names{"context",       "stream",        "event",
                                         "device memory", "pinned memory", "pool",
                                         "library",       "graph",         "executable graph",
                                         "user object",   "virtual memory"};

/// Entry points are named as in "cuMemAlloc", without a version suffix; "" stands for any. Naming
/// one that does not exist is a violation.
class Controls {
 public:
  /// The calls so far, failed ones included.
  virtual std::uint64_t calls(std::string_view name = "") = 0;

  /// The calls that have failed since the last call of this, as compute-sanitizer would list them.
  virtual std::vector<std::string> take_failed_calls() = 0;

  /// Makes the `nth` next call (1 is the very next) return `code` and do nothing else. It replaces
  /// an earlier request. cuGetErrorName and cuGetErrorString do not count as "any".
  virtual void fail_call(std::string_view name, CUresult code, std::uint64_t nth = 1) = 0;

  /// Makes every call of one entry point return `code` and do nothing else. Requests add up.
  virtual void keep_failing(std::string_view name, CUresult code) = 0;

  /// Withdraws both. Returns the name of the call that `fail_call` failed, or "" if it never did.
  virtual std::string_view stop_failing() = 0;

  /// Makes device-side node updates return this cudaError_t and do nothing; 0 ends that.
  virtual void fail_patches(int error) = 0;

  virtual std::int64_t live(Object kind) = 0;

  /// The misuses seen since the last call, each as a sentence.
  virtual std::vector<std::string> take_violations() = 0;

  /// Runs all queued work that no latch holds, and waits for callbacks and destructors.
  virtual void finish_work() = 0;

  /// How long a wait may make no progress before it is a violation. 20 seconds at first.
  virtual void set_deadlock_timeout(std::chrono::milliseconds timeout) = 0;

  /// Whether this thread is inside a driver call.
  virtual bool in_call() = 0;

  /// Whether this is the thread that runs host functions and user objects' destructors.
  virtual bool on_driver_thread() = 0;

 protected:
  ~Controls() = default;
};

/// The exported function that returns the controls. The real driver lacks it.
inline constexpr const char* controls_symbol = "safecu_test_driver_controls";
using GetControls = Controls* (*)();

}  // namespace test_driver
