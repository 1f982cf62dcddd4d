// What the host and the patch kernel both read. After a change, run tools/generate-kernels.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace safecu::detail {

/// One change to one node, as the kernel reads it. A node's changes must be adjacent: one thread
/// applies them, in order.
struct Patch {
  static constexpr std::uint32_t set_grid = 9;      ///< `value` is x | y << 32 | z << 48.
  static constexpr std::uint32_t set_enabled = 10;  ///< `value` is 0 or 1.

  CUgraphDeviceNode node;
  std::uint64_t value;
  std::uint32_t offset;
  std::uint32_t kind;  ///< 1 to 8 sets that many bytes at `offset` in the argument block.
};
static_assert(sizeof(Patch) == 24);

/// How many patches each entry point takes in its own parameters. A launch costs more the larger
/// they are; the third fills the 4 KB that every GPU has, the last the 32 KB of sm_70 and later.
inline constexpr std::array<std::size_t, 4> patch_capacities{1, 48, 168, 1364};

}  // namespace safecu::detail
