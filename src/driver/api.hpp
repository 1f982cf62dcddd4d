// The CUDA driver, opened at run time.
#pragma once

#include <atomic>
#include <safecu/core/result.hpp>
#include <string>

#include "driver/newer_types.hpp"

namespace safecu::detail {

struct Api {
#define SAFECU_ENTRY_POINT(name, version) PFN_cu##name##_v##version name = nullptr;
#include "driver/entry_points.inc"
#include "driver/optional_entry_points.inc"
#undef SAFECU_ENTRY_POINT

  int version = 0;  ///< 12040 for CUDA 12.4.
  int device_count = 0;
};

extern Api loaded_api;

/// The entry points. They are filled once `open_driver` has succeeded, as it has wherever a handle
/// exists.
inline const Api& api() { return loaded_api; }

/// Loads and initializes the driver if that is still to do. A failure is tried again next time.
[[nodiscard]] Result<void> open_driver();

/// "12.4" for 12040.
std::string version_text(int version);

/// Fails with `not_supported` if the driver is older than `version`.
[[nodiscard]] Result<void> require_driver(int version, const char* feature);

enum class Process : unsigned char {
  running,
  exiting,  ///< The driver may have shut down, so drops leave everything to the system.
  forked,   ///< A child of the process that opened the driver. Any lock may be held for ever.
};

extern std::atomic<Process> process_state;

inline Process process() { return process_state.load(std::memory_order_relaxed); }

/// Set if the atexit handlers are about to run for `dlclose`, which the driver outlives.
extern bool is_unloading;

/// True on the driver's own thread while it runs one of our callbacks, where it forbids all calls.
extern constinit thread_local bool on_driver_thread;

[[nodiscard, gnu::cold]] tl::unexpected<Status> driver_off_limits();

/// Fails in a forked child and in a host callback. Comes before any lock or driver call.
[[nodiscard]] inline Result<void> may_call_driver() {
  if (process() == Process::forked || on_driver_thread) [[unlikely]]
    return driver_off_limits();
  return {};
}

}  // namespace safecu::detail
