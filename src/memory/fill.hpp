// Filling memory with a value of any size, by the driver's memsets and copies.
#pragma once

#include "memory/allocation.hpp"

namespace safecu::detail {

/// A memset or a copy.
struct MemoryStep {
  CUdeviceptr target = 0;
  std::size_t count = 0;      ///< The units to set, or the bytes to copy.
  std::size_t unit_size = 0;  ///< 1, 2 or 4 for a memset, and 0 for a copy.
  unsigned value = 0;
  std::size_t pitch = 0;  ///< The distance between the units, or 0 if they are adjacent.
  CUdeviceptr source = 0;

  [[nodiscard]] CUresult queue(CUstream stream) const;
  CUgraphNodeParams as_node(const Context& context) const;
};

/// The one memset that fills `target`, if the value repeats 1, 2 or 4 bytes.
std::optional<MemoryStep> single_memset(const Bytes& target, const void* value,
                                        std::size_t element);

/// The steps for any value, to be run in order. They write its first few kilobytes, and then double
/// what is filled by copying it: a memset with a pitch is hundreds of times slower than a copy.
struct FillPlan {
  enum class For { stream, graph };

  /// It needs a relaxed scope.
  [[nodiscard]] static Result<FillPlan> make(const Ref<Context>& context, For use,
                                             const Bytes& target, const void* value,
                                             std::size_t element);

  std::vector<MemoryStep> steps;
  std::vector<Ref<Resource>> helpers;  ///< The memory that the steps need beside the target.
};

}  // namespace safecu::detail
