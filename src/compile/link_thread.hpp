// The thread that nvJitLink runs on.
#pragma once

#include <functional>
#include <safecu/core/result.hpp>

namespace safecu::detail {

/// Runs `job` on a helper thread and waits for it, one job at a time. Two faults of nvJitLink, seen
/// in 12.4 and 13.0, decide which thread that is:
///
/// - Link-time optimization leaves a dangling pointer in thread-local storage, and the thread's
///   next complaint about a cubin crashes. So each job gets a new thread.
/// - Rejecting a cubin leaves a global, recursive mutex locked, and other threads then wait for
///   ever. So once a job returns true, for "may have done that", its thread runs all later jobs.
[[nodiscard]] Result<void> run_on_link_thread(const std::function<bool()>& job);

}  // namespace safecu::detail
