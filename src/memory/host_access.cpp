#include "memory/host_access.hpp"

#include <safecu/memory/host_buffer.hpp>

namespace safecu::detail {
namespace {

/// While a device without concurrent access runs any kernel, the host faults on touching any
/// managed memory.
Result<void> wait_for_managed_access() {
  for (const Ref<Context>& context : Context::all()) {
    if (context->limits().concurrent_managed_access != 0) continue;
    SAFECU_TRY(during(synchronize(*context), "device ", context->ordinal(),
                      " lacks concurrent_managed_access, so all its work must end"));
  }
  return {};
}

}  // namespace

CUmemLocation location_of(const Context* context) {
  CUmemLocation location{};
  location.type = context != nullptr ? CU_MEM_LOCATION_TYPE_DEVICE : CU_MEM_LOCATION_TYPE_HOST;
  location.id = context != nullptr ? context->ordinal() : 0;
  return location;
}

Result<bool> is_pageable(CUdeviceptr address) {
  unsigned type = 0;
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void* value = &type;
  SAFECU_TRY(check(api().PointerGetAttributes(1, &name, &value, address)));
  return type == 0;
}

Result<void> require_concurrent_access(const Context& context, const char* feature) {
  if (context.limits().concurrent_managed_access != 0) return {};
  return fail(Errc::not_supported, feature, " needs concurrent_managed_access, which device ",
              context.ordinal(), " lacks: its managed memory moves at each launch instead");
}

bool host_visible(const Bytes& bytes) noexcept {
  return bytes.allocation && bytes.allocation->host_visible();
}

Result<void> wait_idle(const Bytes& bytes) {
  Allocation& allocation = *SAFECU_TRY(state_of(bytes));
  Result<void> idle = allocation.wait_idle();
  if (idle && allocation.memory().kind == MemoryKind::managed) idle = wait_for_managed_access();
  return during(std::move(idle), "waiting for a buffer", name_of(bytes.allocation));
}

Result<void> advise(const Bytes& bytes, MemoryAdvice advice, const Device* device) {
  const Allocation* allocation = SAFECU_TRY(state_of(bytes));
  if (advice < MemoryAdvice::set_read_mostly || advice > MemoryAdvice::unset_accessed_by) {
    return fail(Errc::invalid_argument, static_cast<int>(advice), " is not a MemoryAdvice");
  }
  if (bytes.size == 0) return {};
  const bool names_place =
      advice == MemoryAdvice::set_preferred_location || advice == MemoryAdvice::set_accessed_by;
  if (device != nullptr && names_place) {
    SAFECU_TRY(require_concurrent_access(*context_of(*device), "advice about a device"));
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(allocation->context()->native()));
  return check(
      api().MemAdvise(bytes.address, bytes.size, static_cast<CUmem_advise>(advice),
                      location_of(device != nullptr ? context_of(*device).get() : nullptr)),
      "advice on ", bytes.size, " bytes of managed memory");
}

}  // namespace safecu::detail
