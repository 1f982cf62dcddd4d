#include "resource/room.hpp"

#include <safecu/resource/drop.hpp>

#include "resource/drop.hpp"
#include "resource/pool_memory.hpp"
#include "resource/registry.hpp"
#include "resource/timeline.hpp"

namespace safecu {

using namespace detail;

Result<void> collect() {
  SAFECU_TRY(may_call_driver());
  std::optional<Status> failure;
  const auto note = [&](const auto& result) {
    if (!result && !failure) failure = result.error();
  };
  Split split;
  for (const Ref<Timeline>& timeline : Timeline::all()) {
    if (timeline->deferral().has_body() && !DeferralSlot::is_sending())
      note(split.add(*timeline, "collect, or a call that ran out of memory"));
  }
  if (auto served = serve_drops({.blocking = WaitPolicy::always, .everything = true}); !failure)
    failure = std::move(served);
  // Pool memory that was freed in stream order is not in the queue, but not gone yet either.
  for (const Ref<Timeline>& timeline : Timeline::all()) {
    const Position last_free = timeline->last_free();
    if (last_free == 0) continue;
    note(timeline->wait(last_free));
    note(timeline->confirm_frees());
  }
  if (process() == Process::running) note(return_kept_pool_memory());
  // A lost context is no failure here: all that it held is gone.
  if (failure && failure->code() != Errc::context_lost) return fail_in(*failure, "collect");
  return {};
}

namespace detail {

void make_room(const Context& context) noexcept {
  for (const Ref<IdleMemory>& each : registry<IdleMemory>().all()) each->drop_idle(context);
  static_cast<void>(collect());  // Its failures have gone to the hook.
  Scope scope;
  if (context.limits().memory_pools == 0 || !scope.enter_relaxed(context.native())) return;
  trim_all_pools(context.ordinal());
  api().DeviceGraphMemTrim(context.ordinal());
}

Result<std::size_t> free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  SAFECU_TRY(check(api().MemGetInfo(&free, &total), "reading the free memory"));
  return free;
}

Result<std::size_t> reserved_for_graphs(int ordinal) {
  cuuint64_t bytes = 0;
  SAFECU_TRY(check(
      api().DeviceGetGraphMemAttribute(ordinal, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes),
      "reading the graph memory of device ", ordinal));
  return bytes;
}

Failure with_free_memory(const Status& cause, const Context& context) {
  Scope scope;
  std::size_t free = 0;
  std::size_t total = 0;
  if (!scope.enter_relaxed(context.native()) || api().MemGetInfo(&free, &total) != CUDA_SUCCESS) {
    return Failure(cause);
  }
  return Failure(
      Status(Errc::out_of_memory,
             text(cause.message(), "; ", free, " of the device's ", total, " bytes are free"),
             cause.driver_code()));
}

}  // namespace detail
}  // namespace safecu
