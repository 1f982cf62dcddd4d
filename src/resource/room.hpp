// Making room on a device for a call that needs memory. No lock may be held.
#pragma once

#include "resource/context.hpp"

namespace safecu::detail {

/// Keeps memory for later use. `make_room` finds those that are in its registry.
class IdleMemory : public Shared {
 public:
  /// Drops what it has on that context's device, and can do without.
  virtual void drop_idle(const Context& context) = 0;
};

/// Releases all that was dropped, and returns what pools, graphs and replays hold idle. It may
/// wait.
void make_room(const Context& context) noexcept;

/// Adds how much of the device's memory is free.
[[nodiscard, gnu::cold]] Failure with_free_memory(const Status& cause, const Context& context);

/// The device's free bytes. It needs a relaxed scope.
[[nodiscard]] Result<std::size_t> free_bytes();

/// What the driver has taken from a device with memory pools for the allocate nodes of graphs.
[[nodiscard]] Result<std::size_t> reserved_for_graphs(int ordinal);

template <class Call>
[[gnu::cold, gnu::noinline]] auto retry_with_room(const Context& context, Call& call) {
  const Ref<Context> kept = Ref<Context>::share(const_cast<Context*>(&context));
  make_room(context);
  auto again = call();
  if (!again && again.error().code() == Errc::out_of_memory) {
    return decltype(again)(with_free_memory(again.error(), context));
  }
  return again;
}

/// Runs `call()`, whose failure must change nothing. If it runs out of memory, this makes room and
/// runs it again. Making room serves the drops, so `call` must read its handles each time.
template <class Call>
[[nodiscard]] auto with_room(const Context& context, Call call) {
  auto result = call();
  if (!result && result.error().code() == Errc::out_of_memory) [[unlikely]]
    result = retry_with_room(context, call);
  return result;
}

}  // namespace safecu::detail
