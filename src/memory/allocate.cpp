#include <array>
#include <safecu/memory/query.hpp>
#include <safecu/memory/unsafe.hpp>
#include <safecu/resource/drop.hpp>

#include "memory/allocation.hpp"

namespace safecu::detail {
namespace {

/// Adds the numbers that somebody who has run out of memory will want.
Failure out_of_memory(const Status& cause, const Context& context, const PoolState* pool) {
  Scope scope;
  std::size_t free = 0;
  std::size_t total = 0;
  if (!scope.enter_relaxed(context.native()) || api().MemGetInfo(&free, &total) != CUDA_SUCCESS) {
    return Failure(cause);
  }
  return Failure(
      Status(Errc::out_of_memory,
             text(cause.message(), "; ", free, " of the device's ", total, " bytes are free",
                  pool != nullptr ? ", and the pool may have its own limit" : ""),
             cause.driver_code()));
}

template <class Allocate>
[[gnu::cold, gnu::noinline]] Result<Bytes> collect_and_retry(const Context& context,
                                                             const PoolState* pool,
                                                             Allocate allocate) {
  static_cast<void>(collect());  // Its failures have gone to the hook.
  Result<Bytes> again = allocate();
  if (again || again.error().code() != Errc::out_of_memory) return again;
  return out_of_memory(again.error(), context, pool);
}

template <class Allocate>
Result<Bytes> allocate_with_retry(const Context& context, const PoolState* pool,
                                  Allocate allocate) {
  serve_drops();
  Result<Bytes> bytes = allocate();
  if (!bytes && bytes.error().code() == Errc::out_of_memory) [[unlikely]]
    bytes = collect_and_retry(context, pool, allocate);
  return bytes;
}

/// On a capturing stream the driver would make an allocation node.
template <class Allocate>
[[gnu::noinline]] Result<void> beside_capture(const Context& context, Allocate allocate) {
  Scope scope;
  SAFECU_TRY(scope.enter(context.native()));
  return on_private_stream(allocate);
}

Result<Bytes> from_pool(StreamState& stream, PoolState* pool, std::size_t size) {
  const Ref<Context>& context = stream.context();
  Timeline& timeline = stream.timeline();
  Scope scope;
  SAFECU_TRY(scope.enter_for(stream.native(), context->native()));
  SAFECU_TRY(scope.relax());
  CUdeviceptr address = 0;
  const auto allocate = [&](CUstream on) {
    return pool != nullptr ? api().MemAllocFromPoolAsync(&address, size, pool->native, on)
                           : api().MemAllocAsync(&address, size, on);
  };
  const bool capturing = SAFECU_TRY(timeline.capturing());
  SAFECU_TRY(capturing ? beside_capture(*context, allocate) : check(allocate(stream.native())));
  return bytes_of(capturing ? Allocation::owning(context, {address, size, MemoryKind::pool},
                                                 Ref<PoolState>::share(pool))
                            : Allocation::in_order(timeline, address, size, pool));
}

Result<Bytes> outside_pools(const Ref<Context>& context, MemoryKind kind, std::size_t size) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  CUdeviceptr address = 0;
  if (kind == MemoryKind::pinned) {
    void* host = nullptr;
    SAFECU_TRY(check(
        api().MemHostAlloc(&host, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)));
    address = reinterpret_cast<CUdeviceptr>(host);
  } else if (kind == MemoryKind::managed) {
    SAFECU_TRY(check(api().MemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL)));
  } else {
    SAFECU_TRY(check(api().MemAlloc(&address, size)));
  }
  return bytes_of(Allocation::owning(context, {address, size, kind}));
}

Result<Bytes> empty(const Ref<Context>& context) {
  SAFECU_TRY(may_call_driver());
  return bytes_of(Allocation::owning(context, {}));
}

/// The bytes from `address` to the end of its allocation. Growable allocators map plain memory in
/// pieces within one reserved range, and a tensor may span several.
Result<std::size_t> room_from(CUdeviceptr address, const AllocationInfo& info) {
  std::size_t room = info.size - info.offset;
  if (info.kind != MemoryKind::plain) return room;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  std::array names{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, 2> values{&start, &size};
  SAFECU_TRY(check(api().PointerGetAttributes(2, names.data(), values.data(), address)));
  while (address + room < start + size) {
    const auto next = allocation_info(address + room);
    if (!next || next->offset != 0) break;
    room += next->size;
  }
  return room;
}

Result<Bytes> wrap(const Device& device, CUdeviceptr address, std::size_t size,
                   std::size_t alignment, KeepAlive keep, bool adopt) {
  const Ref<Context>& context = context_of(device);
  if (address == 0 && size == 0) return empty(context);
  if (address % alignment != 0) {
    return fail(Errc::invalid_argument, "the address is not aligned to ", alignment, " bytes");
  }
  Scope scope;
  SAFECU_TRY(scope.enter(context->native()));
  const AllocationInfo info = SAFECU_TRY(allocation_info(address));
  const bool on_device = info.kind == MemoryKind::plain || info.kind == MemoryKind::pool;
  if (on_device && info.device_ordinal != device.ordinal()) {
    return fail(Errc::invalid_argument, "the memory is on device ", info.device_ordinal, ", not ",
                device.ordinal());
  }
  if (const std::size_t room = SAFECU_TRY(room_from(address, info)); size > room) {
    return fail(Errc::out_of_range, size, " bytes were asked for, and the allocation has ", room,
                " from there");
  }
  auto keeper = keep.use_count() != 0 ? hold_object(std::move(keep)) : Ref<Resource>();
  if (!adopt) {
    return bytes_of(Allocation::borrowing(context, {address, size, info.kind}, std::move(keeper)));
  }
  if (info.offset != 0) {
    return fail(Errc::invalid_argument, "the address lies ", info.offset,
                " bytes into its allocation, and only a whole one can be adopted");
  }
  return bytes_of(Allocation::owning(context, {address, size, info.kind}, {}, std::move(keeper)));
}

}  // namespace

[[gnu::flatten]] Result<Bytes> allocate_on_stream(const Stream& stream, const MemoryPool* pool,
                                                  std::size_t count, std::size_t element) {
  StreamState& state = *SAFECU_TRY(during(state_of(stream), "allocation"));
  const Context& context = *state.context();
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "allocation"));
  const auto allocate = [&]() -> Result<Bytes> {
    PoolState* from = nullptr;
    if (pool != nullptr) from = SAFECU_TRY(live(Access::state(*pool), "MemoryPool"));
    if (from != nullptr && from->context()->ordinal() != context.ordinal()) {
      return fail(Errc::invalid_argument, "the pool is of device ", from->context()->ordinal());
    }
    if (size == 0) return empty(state.context());
    return allocate_with_retry(context, from, [&] { return from_pool(state, from, size); });
  };
  return during(allocate(), "allocation of ", size, " bytes on device ", context.ordinal());
}

Result<Bytes> allocate_now(const Device& device, MemoryKind kind, std::size_t count,
                           std::size_t element) {
  const Ref<Context>& context = context_of(device);
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "allocation"));
  const auto allocate = [&] { return outside_pools(context, kind, size); };
  return during(size == 0 ? empty(context) : allocate_with_retry(*context, nullptr, allocate),
                "allocation of ", size, " bytes of ", to_string(kind), " memory on device ",
                device.ordinal());
}

Result<Bytes> wrap_memory(const Device& device, CUdeviceptr address, std::size_t count,
                          std::size_t element, std::size_t alignment, KeepAlive keep, bool adopt) {
  const std::size_t size = SAFECU_TRY(byte_count(count, element));
  return during(wrap(device, address, size, alignment, std::move(keep), adopt),
                adopt ? "adopting" : "borrowing", " the memory at ",
                reinterpret_cast<const void*>(address));
}

}  // namespace safecu::detail
