/// \file
/// How much of a kernel fits on a device at once.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <safecu/device/stream.hpp>
#include <safecu/launch/config.hpp>

namespace safecu {

namespace detail {
class KernelState;
}

/// A launch that reaches a kernel's highest occupancy.
struct BlockSizeSuggestion {
  int min_grid_size = 0;   ///< The fewest blocks that fill the device.
  int max_block_size = 0;  ///< The threads in a block.
};

/// Occupancy queries for one kernel. Like `KernelAttributes`, it does not keep the library alive.
/// The answers are for a launch through safecu, which would raise the kernel's limit on dynamic
/// shared memory unless the user has set it. The queries themselves change nothing.
class SAFECU_API KernelOccupancy {
 public:
  /// How many blocks of that size can be resident on a multiprocessor.
  [[nodiscard]] Result<int> max_active_blocks_per_multiprocessor(int block_size,
                                                                 std::size_t shared_bytes = 0,
                                                                 DeviceChoice device = {}) const;

  /// The best block size, up to `block_size_limit` unless that is 0. For a kernel that fixes its
  /// block size it is that size, and `not_supported` if that is not flat. The grid is whole
  /// clusters.
  [[nodiscard]] Result<BlockSizeSuggestion> max_potential_block_size(
      std::size_t shared_bytes = 0, int block_size_limit = 0, DeviceChoice device = {}) const {
    return max_potential_block_size([=](int) { return shared_bytes; }, block_size_limit, device);
  }

  /// The same where `shared_bytes(block_size)` gives the dynamic shared memory. If that throws, the
  /// call fails with `callback_failed`.
  template <std::invocable<int> F>
  [[nodiscard]] Result<BlockSizeSuggestion> max_potential_block_size(
      F shared_bytes, int block_size_limit = 0, DeviceChoice device = {}) const {
    const auto call = [](void* callable, int block_size) {
      return static_cast<std::size_t>((*static_cast<F*>(callable))(block_size));
    };
    return suggest(call, std::addressof(shared_bytes), block_size_limit, device);
  }

  /// The dynamic shared memory that each block can have with `blocks` on a multiprocessor.
  [[nodiscard]] Result<std::size_t> available_dynamic_shared_memory_per_block(
      int blocks, int block_size, DeviceChoice device = {}) const;

  /// The largest cluster, in blocks, for `config`, whose own cluster size is ignored.
  [[nodiscard]] Result<int> max_potential_cluster_size(const LaunchConfig& config,
                                                       DeviceChoice device = {}) const;

  /// How many of `config`'s clusters can be resident on the device.
  [[nodiscard]] Result<int> max_active_clusters(const LaunchConfig& config,
                                                DeviceChoice device = {}) const;

  /// The largest cluster for `config` on `stream`, which may have only a part of its device.
  [[nodiscard]] Result<int> max_potential_cluster_size_on(const Stream& stream,
                                                          const LaunchConfig& config) const;

  /// How many of `config`'s clusters can be resident where `stream` runs.
  [[nodiscard]] Result<int> max_active_clusters_on(const Stream& stream,
                                                   const LaunchConfig& config) const;

 private:
  friend detail::Access;
  explicit KernelOccupancy(detail::Ref<detail::KernelState> state) noexcept
      : state_(std::move(state)) {}
  Result<BlockSizeSuggestion> suggest(std::size_t (*shared_bytes)(void*, int), void* callable,
                                      int block_size_limit, DeviceChoice device) const;

  detail::Copied<detail::KernelState> state_;
};

}  // namespace safecu
