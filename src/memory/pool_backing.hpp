// Memory from a stream-ordered pool.
#pragma once

#include "memory/backing.hpp"
#include "memory/pool_state.hpp"

namespace safecu::detail {

/// Frees pool memory that no work uses any more, without waiting for any. After cuMemFree, driver
/// 580 can go on counting it among its pool's used bytes.
inline CUresult free_idle_pool_memory(const Allocation& allocation) {
  const CUstream idle = allocation.context()->pool_stream();
  const CUresult result = api().MemFreeAsync(allocation.memory().address, idle);
  // Only a synchronization makes the pool count it as free.
  if (result == CUDA_SUCCESS) undo([&] { return api().StreamSynchronize(idle); }, "ending a free");
  return result;
}

/// Device memory from a pool.
class PoolBacking final : public Backing {
 public:
  /// `pool` is null for the device's current one.
  explicit PoolBacking(PoolState* pool = nullptr) : pool_(Ref<PoolState>::share(pool)) {}

  bool reachable_from(const Allocation& allocation, const Context& other) const override {
    const int home = allocation.context()->ordinal();
    if (other.ordinal() == home) return true;  // Pools belong to devices.
    if (pool_ && other.ordinal() < 64 && (pool_->open_to >> other.ordinal() & 1) != 0) return true;
    // Peer access opens only the device's current pool.
    return (!pool_ || !pool_->owned) && other.has_peer_device(home);
  }
  CountedAs counted_as() const override { return CountedAs::pool; }

  CUresult free(const Allocation& allocation) noexcept override {
    // Freed on the stream that allocated it, it is ready for that stream's next allocation.
    Timeline* origin = allocation.allocation_timeline();
    const bool queued =
        origin != nullptr && may_record_on(*origin) && free_in_order(allocation, *origin);
    return queued ? CUDA_SUCCESS : free_idle_pool_memory(allocation);
  }

  bool free_in_order(const Allocation& allocation, Timeline& timeline) noexcept override {
    // A keeper must outlast the work, and would be dropped as soon as the free is queued.
    const bool queued = !allocation.has_keeper() &&
                        timeline.context()->ordinal() == allocation.context()->ordinal() &&
                        timeline.free_in_order(allocation.memory().address);
    if (queued && pool_ && pool_->owned) pool_->note_use(timeline);  // See PoolState::release.
    return queued;
  }

 private:
  Ref<PoolState> pool_;
};

/// Pinned or managed memory from a pool of other code, which safecu has adopted.
class HostPoolBacking final : public Backing {
 public:
  bool host_visible() const override { return true; }
  CUresult free(const Allocation& allocation) noexcept override {
    return free_idle_pool_memory(allocation);
  }
};

}  // namespace safecu::detail
