// Pinning ordinary host memory where it is.
#include <safecu/memory/host_buffer.hpp>

#include "memory/backing.hpp"
#include "memory/host_access.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

class RegisteredBacking final : public Backing {
 public:
  bool host_visible() const override { return true; }
  CountedAs counted_as() const override { return CountedAs::pinned; }

  CUresult free(const Allocation& allocation) noexcept override {
    return api().MemHostUnregister(reinterpret_cast<void*>(allocation.memory().address));
  }
  Blocking blocking() const noexcept override { return Blocking::pinned; }
};

Result<Bytes> register_range(const Ref<Context>& context, const Allocation::Memory& memory,
                             bool writable, const KeepAlive& keep) {
  if (memory.size == 0) return empty_bytes(context);
  if (memory.address == 0) return fail(Errc::invalid_argument, "the address is null");
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  SAFECU_TRY(require_feature(*context, DeviceAttribute::host_register_supported));
  // Copies and kernel arguments take every kind of memory by its one address.
  SAFECU_TRY(require_feature(*context, DeviceAttribute::can_use_host_pointer_for_registered_mem));
  unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
  if (!writable && context->limits().reads_host_pages == 0) {
    SAFECU_TRY(require_feature(*context, DeviceAttribute::read_only_host_register_supported));
    flags |= CU_MEMHOSTREGISTER_READ_ONLY;
  }
  const CUresult result =
      SAFECU_TRY(is_pageable(memory.address))
          ? api().MemHostRegister(reinterpret_cast<void*>(memory.address), memory.size, flags)
          : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
    return fail(Errc::invalid_state,
                "a part of it is pinned already, or is no ordinary host memory; if a dropped "
                "buffer still pins it, call collect()");
  }
  SAFECU_TRY(check(result));
  auto keeper = keep.use_count() != 0 ? hold_object(keep) : Ref<Resource>();
  Bytes bytes = bytes_of(make_allocation(RegisteredBacking(), context, memory, std::move(keeper)));
  bytes.allocation->add_to_index();  // The user has its address.
  return bytes;
}

}  // namespace

Result<Bytes> pin_memory(const Device& device, const void* address, std::size_t count,
                         std::size_t element, bool writable, const KeepAlive& keep) {
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "pinning memory"));
  const Allocation::Memory memory{reinterpret_cast<CUdeviceptr>(address), size, MemoryKind::pinned};
  serve_drops({.blocking = WaitPolicy::when_idle, .only = Blocking::pinned});
  const auto pin = [&] { return register_range(context_of(device), memory, writable, keep); };
  return during(with_room(*context_of(device), pin), "pinning ", size, " bytes at ", address);
}

}  // namespace safecu::detail
