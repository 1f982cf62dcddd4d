/// \file
/// The shape of a launch.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <safecu/core/macros.hpp>
#include <utility>

namespace safecu {

/// Up to three extents of any integer type: `n`, `{n, 2}` or a CUDA `dim3`. They are kept wide, so
/// that a negative or huge one is refused by the launch instead of wrapping around.
struct Dim3 {
  std::int64_t x = 1;  ///< The first extent.
  std::int64_t y = 1;  ///< The second extent.
  std::int64_t z = 1;  ///< The third extent.

  /// (1, 1, 1).
  constexpr Dim3() noexcept = default;

  /// Extents that are left out are 1.
  template <std::integral X, std::integral Y = int, std::integral Z = int>
  constexpr Dim3(X width, Y height = 1, Z depth = 1) noexcept
      : x(widen(width)), y(widen(height)), z(widen(depth)) {}

  /// From `dim3` or anything like it.
  template <class D>
    requires std::integral<decltype(D::x)> && std::integral<decltype(D::y)> &&
             std::integral<decltype(D::z)>
  constexpr Dim3(const D& extents) noexcept : Dim3(extents.x, extents.y, extents.z) {}

  /// Compares all three.
  friend constexpr bool operator==(const Dim3&, const Dim3&) = default;

 private:
  template <class T>
  static constexpr std::int64_t widen(T value) noexcept {
    return std::cmp_greater(+value, INT64_MAX) ? INT64_MAX : static_cast<std::int64_t>(value);
  }
};

/// Where the blocks of a cluster are placed. It is only a preference.
enum class ClusterSchedulingPolicy : std::uint8_t {
  of_kernel,       ///< As the kernel's `cluster_scheduling_policy_preference` attribute says.
  spread,          ///< Each on a multiprocessor of its own.
  load_balancing,  ///< Wherever the hardware has room.
};

/// How to run a kernel, directly, in a capture or as a graph node.
struct LaunchConfig {
  /// The number of blocks or, with `cluster` set, of clusters.
  Dim3 grid{};
  /// The threads in a block.
  Dim3 block{};
  /// Dynamic shared memory for a block. The kernel's limit is raised to fit, unless the user set
  /// it.
  std::size_t shared_bytes = 0;
  /// The blocks in a cluster, or all zero for none. Needs compute capability 9.0.
  Dim3 cluster{0, 0, 0};
  /// Allows grid-wide synchronization; all blocks must fit on the device at once.
  bool cooperative = false;
  /// Overrides the stream's priority. Lower runs first. Once one node of a graph has a priority,
  /// its other nodes run at the default one or, if captured, at that of the captured stream.
  std::optional<int> priority{};
  /// Programmatic dependent launch: the kernel may start before the kernels that it follows have
  /// ended, and must wait for them itself. As a node, it gets programmatic edges from them.
  bool programmatic_stream_serialization = false;
  /// Overrides the kernel's attribute of that name. Needs compute capability 9.0.
  ClusterSchedulingPolicy cluster_scheduling_policy_preference = ClusterSchedulingPolicy::of_kernel;

  /// One thread for each of `count` elements, in whole blocks and at least one. The kernel must
  /// compare its index with `count`.
  template <std::integral Count, std::integral Block = int>
  static constexpr LaunchConfig for_elements(Count count, Block block_size = 256) noexcept {
    const std::int64_t elements = Dim3(count).x;
    const std::int64_t threads = Dim3(block_size).x;
    if (elements < 0) return {.grid = elements, .block = threads};  // For the launch to refuse.
    return {.grid = elements == 0 || threads < 1 ? 1 : (elements - 1) / threads + 1,
            .block = threads};
  }

  /// Compares every field.
  friend constexpr bool operator==(const LaunchConfig&, const LaunchConfig&) = default;
};

}  // namespace safecu
