// What the debug modes do around an operation on a stream.
#pragma once

#include <functional>

#include "operation/operation.hpp"

namespace safecu::detail {

/// An operation that has been queued.
struct Queued {
  std::string what;  ///< "kernel axpy".
  std::vector<OperationPart> parts{};
  /// Says which part of it has faulted. It is empty if it has no parts.
  std::function<std::string()> culprit{};
  /// It may wait for a value that the host is still to write, so the host must not wait for it.
  bool may_wait_for_host = false;

  /// One that has the accesses of `operation`.
  static Queued of(std::string what, const Operation& operation);
};

/// `layout` is null unless the access is a launch's.
Touch touch_of(const ResourceAccess& access, const Layout* layout, std::string who);
/// Adds one for each access to memory that exists outside a graph.
void add_touches(const Operation& operation, const std::string& who, std::vector<Touch>& touches);

/// One operation under a debug mode. It does nothing in a capture. No lock may be held.
class StreamWatch {
 public:
  /// Comes before the operation.
  [[nodiscard]] Result<void> begin(const Stream& stream);
  /// Tells the race check. For raw work that comes first, so that what the callable records or
  /// waits for afterwards covers it.
  void note(Queued queued);
  /// Raw work may have begun with a wait of its own.
  void allow_for_waits();
  /// Reports the races, and waits for a fault.
  [[nodiscard]] Result<void> end();

  bool is_active() const { return static_cast<bool>(stream_); }

 private:
  Ref<StreamState> stream_;
  Queued queued_;
  std::vector<LikelyRace> races_;
};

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
