// Filling memory with a value of any size, by the driver's memsets and copies.
#pragma once

#include "operation/operation.hpp"

namespace safecu::detail {

/// The one memset that fills `target`, if the value repeats 1, 2 or 4 bytes.
std::optional<Memset> single_memset(const Bytes& target, const void* value, std::size_t element);

/// `set`, which fills `target`.
Operation fill_operation(const Bytes& target, const Memset& set);

/// The steps for any value, to be run in order. They write its first few kilobytes, and then double
/// what is filled by copying it: a memset with a pitch is hundreds of times slower than a copy.
struct FillPlan {
  enum class For { stream, graph };

  /// It needs a relaxed scope.
  [[nodiscard]] static Result<FillPlan> make(const Ref<Context>& context, For use,
                                             const Bytes& target, const void* value,
                                             std::size_t element);

  std::vector<Operation> steps;        ///< Each has the accesses of the whole fill.
  std::vector<Ref<Resource>> helpers;  ///< The memory that the steps need beside the target.
};

}  // namespace safecu::detail
