// Device memory from cuMemAlloc.
#pragma once

#include "memory/backing.hpp"

namespace safecu::detail {

class PlainBacking final : public Backing {
 public:
  static constexpr MemoryKind kind = MemoryKind::plain;

  /// It needs a relaxed scope.
  [[nodiscard]] static Result<CUdeviceptr> allocate(const Context& /*context*/, std::size_t size) {
    CUdeviceptr address = 0;
    SAFECU_TRY(check(api().MemAlloc(&address, size)));
    return address;
  }

  bool reachable_from(const Allocation& allocation, const Context& other) const override {
    return other.has_peer(*allocation.context());
  }
  CountedAs counted_as() const override { return CountedAs::plain; }
  Allocation::Source source() const override { return {.is_plain = true}; }

  CUresult free(const Allocation& allocation) noexcept override {
    return api().MemFree(allocation.memory().address);
  }
  Blocking blocking() const noexcept override { return Blocking::plain; }
};

}  // namespace safecu::detail
