// Managed memory from cuMemAllocManaged.
#pragma once

#include "memory/backing.hpp"

namespace safecu::detail {

class ManagedBacking final : public Backing {
 public:
  static constexpr MemoryKind kind = MemoryKind::managed;

  /// It needs a relaxed scope.
  [[nodiscard]] static Result<CUdeviceptr> allocate(const Context& context, std::size_t size) {
    SAFECU_TRY(require_attribute(context.limits().managed_memory, "managed_memory"));
    CUdeviceptr address = 0;
    SAFECU_TRY(check(api().MemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL)));
    return address;
  }

  bool host_visible() const override { return true; }
  CountedAs counted_as() const override { return CountedAs::managed; }

  CUresult free(const Allocation& allocation) noexcept override {
    return api().MemFree(allocation.memory().address);
  }
  Blocking blocking() const noexcept override { return Blocking::managed; }
};

}  // namespace safecu::detail
