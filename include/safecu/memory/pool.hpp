/// \file
/// Pools for stream-ordered allocation.
#pragma once

#include <cstddef>
#include <safecu/memory/kind.hpp>

namespace safecu {

namespace detail {
class PoolState;
}

/// Options for `MemoryPool::create`.
struct MemoryPoolOptions {
  /// The most that the pool may reserve, which the driver rounds up; 0 for no limit.
  std::size_t max_size = 0;
  /// How many bytes the pool keeps, rather than returns to the device, at a synchronization.
  std::size_t release_threshold = 0;
  /// `pool` for device memory, `pinned`, or `managed`, which needs a driver for CUDA 13.0 and can
  /// have neither a `max_size` nor `ipc_enabled`.
  MemoryKind kind = MemoryKind::pool;
  /// The NUMA node of pinned memory, by default the one nearest to the device, or the preferred
  /// location of managed memory.
  MemoryLocation location{};
  /// Allows `ipc_descriptor` for its buffers. Such a pool returns no memory until it is dropped.
  bool ipc_enabled = false;
};

/// When a pool may give one stream the memory that was freed on another. All are on at first.
enum class PoolReuse {
  /// If the stream has waited for an event after the free.
  follow_event_dependencies = CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
  /// If the free happens to have ended.
  allow_opportunistic = CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
  /// If the driver makes the stream wait for the free.
  allow_internal_dependencies = CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
};

/// A pool's bytes at one moment.
struct MemoryPoolStatistics {
  std::size_t used_bytes = 0;           ///< In allocations.
  std::size_t reserved_bytes = 0;       ///< Taken from the device, used or not.
  std::size_t peak_used_bytes = 0;      ///< The most that was used.
  std::size_t peak_reserved_bytes = 0;  ///< The most that was reserved.
};

/// A pool of device, pinned or managed memory. Its buffers keep it alive.
class SAFECU_API MemoryPool {
 public:
  /// Makes a pool for `device`.
  [[nodiscard]] static Result<MemoryPool> create(const Device& device,
                                                 const MemoryPoolOptions& options = {});

  /// The pool that `Buffer::allocate` uses when given none. The whole process shares it.
  [[nodiscard]] static Result<MemoryPool> current(const Device& device);

  /// Used and reserved bytes, now and at their peak.
  [[nodiscard]] Result<MemoryPoolStatistics> statistics() const;

  /// Starts both peaks afresh.
  [[nodiscard]] Result<void> reset_peaks() const;

  /// See `MemoryPoolOptions::release_threshold`.
  [[nodiscard]] Result<std::size_t> release_threshold() const;

  /// See `MemoryPoolOptions::release_threshold`.
  [[nodiscard]] Result<void> set_release_threshold(std::size_t bytes) const;

  /// Whether that way of reusing memory is on.
  [[nodiscard]] Result<bool> reuse(PoolReuse policy) const;

  /// Turns that way of reusing memory on or off.
  [[nodiscard]] Result<void> set_reuse(PoolReuse policy, bool allowed) const;

  /// Returns unused memory to the device, down to `keep_bytes`. A dropped buffer counts as unused
  /// once its stream has been synchronized.
  [[nodiscard]] Result<void> trim(std::size_t keep_bytes = 0) const;

  /// Lets `peer`'s kernels use the buffers allocated through this object.
  [[nodiscard]] Result<void> enable_access_from(const Device& peer) const;

  /// The pool, or null once moved from.
  CUmemoryPool native_handle() const noexcept;

 private:
  friend detail::Access;
  explicit MemoryPool(detail::Ref<detail::PoolState> state) noexcept : state_(std::move(state)) {}

  detail::Owner<detail::PoolState> state_;
};

}  // namespace safecu
