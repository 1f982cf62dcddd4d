// The one path by which every resource is released.
#pragma once

#include "driver/check.hpp"
#include "resource/resource.hpp"

namespace safecu::detail {

/// Releases and deletes `resource`, whose count is zero, or queues it. It never waits.
void drop(Resource& resource) noexcept;

/// How long serving the queue may take.
struct Patience {
  bool block = false;                  ///< Makes releases that wait for unrelated kernels.
  const Timeline* timeline = nullptr;  ///< Waits for this stream.
  const Context* context = nullptr;    ///< Waits for all streams of this context.
  bool everything = false;             ///< Waits for all streams.
};

/// Releases what is ready. Failures go to the hook, and the resource stays for another try.
void serve_drops(const Patience& patience = {}) noexcept;

/// Tells the user's hook. No lock may be held.
void report_drop_error(const Status& error) noexcept;

/// Makes a driver call that takes back part of a failed operation. Nobody can be told if it fails
/// too, so it gets a second try and then goes to the hook.
template <class Call>
bool undo(Call call, const char* action) noexcept {
  CUresult result = call();
  if (result != CUDA_SUCCESS && !is_fatal(result)) result = call();
  if (const auto undone = check(result, action); !undone) report_drop_error(undone.error());
  return result == CUDA_SUCCESS;
}

}  // namespace safecu::detail
