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

Failure lacks_concurrent_access(int ordinal, const char* feature) {
  return fail(Errc::not_supported, feature, " needs concurrent_managed_access, which device ",
              ordinal, " lacks: its managed memory moves at each launch instead");
}

Result<CUmemLocation> place_for(MemoryAdvice advice, MemoryLocation location) {
  using enum MemoryLocation::Type;
  const bool is_about_access =
      advice == MemoryAdvice::set_accessed_by || advice == MemoryAdvice::unset_accessed_by;
  if (is_about_access && location.type != device && location.type != host) {
    return fail(Errc::invalid_argument, "accessed_by takes a device or the whole host");
  }
  if (location.type != none) return native_location(location);
  if (advice != MemoryAdvice::set_preferred_location) return location_of(nullptr);
  return fail(Errc::invalid_argument, "set_preferred_location needs a place");
}

Result<std::vector<int>> read_range(const Bytes& bytes, CUmem_range_attribute attribute,
                                    std::size_t count = 1) {
  std::vector<int> values(count, CU_DEVICE_INVALID);
  SAFECU_TRY(check(api().MemRangeGetAttribute(values.data(), count * sizeof(int), attribute,
                                              bytes.address, bytes.size)));
  return values;
}

Result<MemoryLocation> read_location(const Bytes& bytes, CUmem_range_attribute type,
                                     CUmem_range_attribute id) {
  MemoryLocation location{
      static_cast<MemoryLocation::Type>(SAFECU_TRY(read_range(bytes, type))[0])};
  using enum MemoryLocation::Type;
  if (location.type == device || location.type == host_numa) {
    location.id = SAFECU_TRY(read_range(bytes, id))[0];
  }
  return location;
}

}  // namespace

Result<CUmemLocation> native_location(MemoryLocation location) {
  using enum MemoryLocation::Type;
  if (location.type < none || location.type > host_numa_current) {
    return fail(Errc::invalid_argument, static_cast<int>(location.type),
                " is not a MemoryLocation::Type");
  }
  if (location.type == device) SAFECU_TRY(check_ordinal(location.id));
  if (location.type == host_numa && location.id < 0) {
    return fail(Errc::out_of_range, "there is no NUMA node ", location.id);
  }
  CUmemLocation native{};
  native.type = static_cast<CUmemLocationType>(location.type);
  native.id = location.type == device || location.type == host_numa ? location.id : 0;
  return native;
}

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
  return lacks_concurrent_access(context.ordinal(), feature);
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

Result<void> advise(const Bytes& bytes, MemoryAdvice advice, MemoryLocation location) {
  const Allocation* allocation = SAFECU_TRY(state_of(bytes));
  if (advice < MemoryAdvice::set_read_mostly || advice > MemoryAdvice::unset_accessed_by) {
    return fail(Errc::invalid_argument, static_cast<int>(advice), " is not a MemoryAdvice");
  }
  const auto give = [&]() -> Result<void> {
    const CUmemLocation place = SAFECU_TRY(place_for(advice, location));
    if (bytes.size == 0) return {};
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(allocation->context()->native()));
    const bool sets_place =
        advice == MemoryAdvice::set_preferred_location || advice == MemoryAdvice::set_accessed_by;
    if (sets_place && location.type == MemoryLocation::Type::device) {
      int concurrent = 0;
      SAFECU_TRY(check(api().DeviceGetAttribute(
          &concurrent, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, location.id)));
      if (concurrent == 0) return lacks_concurrent_access(location.id, "advice about a device");
    }
    return check(
        api().MemAdvise(bytes.address, bytes.size, static_cast<CUmem_advise>(advice), place));
  };
  return during(give(), "advice on ", bytes.size, " bytes of managed memory");
}

Result<ManagedAdvice> read_advice(const Bytes& bytes) {
  const auto read = [&]() -> Result<ManagedAdvice> {
    const Allocation* allocation = SAFECU_TRY(state_of(bytes));
    ManagedAdvice advice;
    if (bytes.size == 0) return advice;
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(allocation->context()->native()));
    advice.read_mostly = SAFECU_TRY(read_range(bytes, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY))[0] != 0;
    advice.preferred_location =
        SAFECU_TRY(read_location(bytes, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE,
                                 CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID));
    advice.last_prefetch_location =
        SAFECU_TRY(read_location(bytes, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE,
                                 CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID));
    const std::vector<int> accessors =
        SAFECU_TRY(read_range(bytes, CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, api().device_count + 1));
    for (const int id : accessors) {
      if (id == CU_DEVICE_CPU) advice.accessed_by.push_back(MemoryLocation::host());
      if (id >= 0) advice.accessed_by.push_back({MemoryLocation::Type::device, id});
    }
    return advice;
  };
  return during(read(), "reading the advice on a buffer", name_of(bytes.allocation));
}

}  // namespace safecu::detail
