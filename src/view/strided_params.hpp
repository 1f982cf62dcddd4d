// The parameter of strided_kernel.cu.
#pragma once

#include <cstdint>

namespace safecu::detail {

// NOLINTBEGIN(*-avoid-c-arrays): device code cannot call the members of std::array.
struct StridedParams {
  static constexpr unsigned max_rank = 9;  ///< A view's dimensions, and the bytes of an element.
  static constexpr unsigned max_value_bytes = 64;

  struct Axis {
    std::uint64_t extent;
    std::uint64_t target_stride;  ///< In bytes.
    std::uint64_t source_stride;
  };

  std::uint64_t target;
  std::uint64_t source;  ///< 0 for a fill, whose source is `value`.
  std::uint64_t units;   ///< The product of the extents.
  std::uint32_t unit_size;
  std::uint32_t rank;
  Axis axes[max_rank];  ///< Innermost first. The first counts units, which are contiguous.
  std::uint32_t value[max_value_bytes / 4];
};
// NOLINTEND(*-avoid-c-arrays)

}  // namespace safecu::detail
