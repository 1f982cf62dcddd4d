// Page-locked host memory from cuMemHostAlloc.
#pragma once

#include "memory/backing.hpp"

namespace safecu::detail {

class PinnedBacking final : public Backing {
 public:
  static constexpr MemoryKind kind = MemoryKind::pinned;

  /// It needs a relaxed scope.
  [[nodiscard]] static Result<CUdeviceptr> allocate(const Context& context, std::size_t size) {
    SAFECU_TRY(require_attribute(context.limits().maps_host_memory, "can_map_host_memory"));
    void* host = nullptr;
    SAFECU_TRY(check(
        api().MemHostAlloc(&host, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)));
    return reinterpret_cast<CUdeviceptr>(host);
  }

  bool host_visible() const override { return true; }
  CountedAs counted_as() const override { return CountedAs::pinned; }

  CUresult free(const Allocation& allocation) noexcept override {
    return api().MemFreeHost(reinterpret_cast<void*>(allocation.memory().address));
  }
  Blocking blocking() const noexcept override { return Blocking::pinned; }
};

}  // namespace safecu::detail
