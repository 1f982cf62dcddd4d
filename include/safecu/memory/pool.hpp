/// \file
/// Pools for stream-ordered allocation.
#pragma once

#include <cstddef>
#include <safecu/device/device.hpp>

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
};

/// A pool's bytes at one moment.
struct MemoryPoolStatistics {
  std::size_t used_bytes = 0;           ///< In allocations.
  std::size_t reserved_bytes = 0;       ///< Taken from the device, used or not.
  std::size_t peak_used_bytes = 0;      ///< The most that was used.
  std::size_t peak_reserved_bytes = 0;  ///< The most that was reserved.
};

/// A pool of device memory. Its buffers keep it alive.
class SAFECU_API MemoryPool {
 public:
  /// Makes a pool of `device`'s memory.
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
