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
    if (pool_ && has_device(pool_->open_to, other.ordinal())) return true;
    // Peer access opens only the device's current pool.
    return (!pool_ || !pool_->owned) && other.has_peer_device(home);
  }
  CountedAs counted_as() const override { return CountedAs::pool; }
  Allocation::Source source() const override { return {.pool = pool_.get()}; }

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

/// Pinned or managed memory from a pool.
class HostPoolBacking final : public Backing {
 public:
  /// `pool` is null for one of other code, whose memory safecu has adopted.
  explicit HostPoolBacking(MemoryKind kind, PoolState* pool = nullptr)
      : kind_(kind), in_order_(pool) {}

  bool reachable_from(const Allocation& allocation, const Context& other) const override {
    return kind_ == MemoryKind::managed || source().pool == nullptr ||
           in_order_.reachable_from(allocation, other);
  }
  bool host_visible() const override { return true; }
  Allocation::Source source() const override { return in_order_.source(); }
  CountedAs counted_as() const override {
    return kind_ == MemoryKind::managed ? CountedAs::managed : CountedAs::pinned;
  }

  CUresult free(const Allocation& allocation) noexcept override {
    if (source().pool == nullptr || allocation.allocation_timeline() != nullptr) {
      return in_order_.free(allocation);
    }
    // A synchronization now would have the pool unpin the memory, and the next buffer pin it again.
    return api().MemFreeAsync(allocation.memory().address, allocation.context()->pool_stream());
  }

  // What the host may use is freed only after its work, so that the next buffer need not wait.
  bool free_in_order(const Allocation& allocation, Timeline& timeline) noexcept override {
    return allocation.allocation_timeline() != nullptr &&
           in_order_.free_in_order(allocation, timeline);
  }

 private:
  MemoryKind kind_;
  PoolBacking in_order_;
};

}  // namespace safecu::detail
