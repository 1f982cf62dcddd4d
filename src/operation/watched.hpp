// What the debug modes do around an operation on a stream.
#pragma once

#include <functional>

#include "operation/operation.hpp"

namespace safecu::detail {

/// An operation that has been queued.
struct Queued {
  std::string what;  ///< "kernel axpy".
  std::vector<Touch> touches{};
  /// Says which part of it has faulted. It is empty if it has no parts.
  std::function<std::string()> culprit{};

  /// One that has the accesses of `operation`.
  static Queued of(std::string what, const Operation& operation);
};

/// `layout` is null unless the access is a launch's.
Touch touch_of(const ResourceAccess& access, const Layout* layout, std::string who);
/// Adds one for each access to memory that exists outside a graph.
void add_touches(const Operation& operation, const std::string& who, std::vector<Touch>& touches);

[[nodiscard, gnu::cold]] Result<void> run_watched(const Stream& stream,
                                                  const std::function<Result<void>()>& queue,
                                                  const std::function<Queued()>& describe);

/// Runs `queue()`, which puts one operation on `stream`. In a debug mode and outside a capture, it
/// then calls `describe()`, reports the races and waits. No lock may be held.
template <class Queue, class Describe>
[[nodiscard, gnu::always_inline]] inline Result<void> watched(const Stream& stream,
                                                              const Queue& queue,
                                                              const Describe& describe) {
  if (!debug_modes().watches_streams()) [[likely]]
    return queue();
  return run_watched(stream, std::cref(queue), std::cref(describe));
}

}  // namespace safecu::detail
