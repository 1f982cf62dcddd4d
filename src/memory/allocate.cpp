#include <array>
#include <bit>
#include <safecu/memory/query.hpp>
#include <safecu/memory/unsafe.hpp>

#include "memory/allocation.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

/// Allocates without a stream of the user's, for use on any.
Result<Bytes> on_pool_stream(const Ref<Context>& context, PoolState* pool, std::size_t size) {
  const CUstream stream = context->pool_stream();
  CUdeviceptr address = 0;
  SAFECU_TRY(check(pool != nullptr
                       ? api().MemAllocFromPoolAsync(&address, size, pool->native, stream)
                       : api().MemAllocAsync(&address, size, stream)));
  undo([&] { return api().StreamSynchronize(stream); }, "waiting for an allocation");
  return bytes_of(
      Allocation::owning(context, {address, size, MemoryKind::pool}, Ref<PoolState>::share(pool)));
}

/// On a capturing stream the driver would make an allocation node.
[[gnu::noinline]] Result<Bytes> beside_capture(const Ref<Context>& context, PoolState* pool,
                                               std::size_t size) {
  Scope scope;
  SAFECU_TRY(scope.enter(context->native()));
  return on_pool_stream(context, pool, size);
}

Result<Bytes> from_pool(StreamState& stream, PoolState* pool, std::size_t size) {
  const Ref<Context>& context = stream.context();
  Timeline& timeline = stream.timeline();
  Scope scope;
  SAFECU_TRY(scope.enter_for(stream.native(), context->native()));
  SAFECU_TRY(scope.relax());
  if (SAFECU_TRY(timeline.capturing())) return beside_capture(context, pool, size);
  CUdeviceptr address = 0;
  const CUresult result =
      pool != nullptr ? api().MemAllocFromPoolAsync(&address, size, pool->native, stream.native())
                      : api().MemAllocAsync(&address, size, stream.native());
  if (result != CUDA_SUCCESS) [[unlikely]] {
    const bool capped = pool != nullptr && result == CUDA_ERROR_OUT_OF_MEMORY;
    return driver_failure(result, {capped ? "the pool may have its own limit" : ""});
  }
  return bytes_of(Allocation::in_order(timeline, address, size, pool));
}

Result<void> check_support(const Context& context, MemoryKind kind) {
  const DeviceLimits& limits = context.limits();
  const char* lacking = nullptr;
  if (kind == MemoryKind::managed && limits.managed_memory == 0) lacking = "managed_memory";
  if (kind == MemoryKind::pinned && limits.maps_host_memory == 0) lacking = "can_map_host_memory";
  // Copies and kernel arguments take every kind of memory by its one address.
  if (limits.unified_addressing == 0) lacking = "unified_addressing";
  if (lacking == nullptr) return {};
  return fail(Errc::not_supported, "it needs ", lacking, ", which the device lacks");
}

Result<Ref<Allocation>> outside_pools(const Ref<Context>& context, MemoryKind kind,
                                      std::size_t size) {
  SAFECU_TRY(check_support(*context, kind));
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
  return Allocation::owning(context, {address, size, kind});
}

/// The first `size` bytes of a dropped block of at most `most`, if one is waiting to be freed.
std::optional<Bytes> reuse_block(const Context& context, MemoryKind kind, std::size_t size,
                                 std::size_t most) {
  auto block = revive_dropped(blocking_kind(kind), context, size, most).as<Allocation>();
  if (!block) return std::nullopt;
  const CUdeviceptr address = block->memory().address;
  return Bytes{std::move(block), address, size};
}

/// Memory whose free blocks, and which a later allocation can therefore take over. While dropped
/// blocks have to wait, new ones come in four sizes to each power of two, so that they fit more
/// requests and their number stays bounded.
Result<Bytes> reusable_block(const Ref<Context>& context, MemoryKind kind, std::size_t size) {
  if (auto reused = reuse_block(*context, kind, size, 2 * size)) return std::move(*reused);
  const std::size_t step = std::max<std::size_t>(std::bit_floor(size) / 4, 1);
  const bool round = has_blocked_drops(blocking_kind(kind));
  auto block = outside_pools(context, kind, round ? (size + step - 1) / step * step : size);
  if (!block) return Failure(std::move(block.error()));
  (*block)->allow_reuse();
  const CUdeviceptr address = (*block)->memory().address;
  return Bytes{std::move(*block), address, size};
}

void release_if_idle(MemoryKind kind) {
  serve_drops({.blocking = WaitPolicy::when_idle, .only = blocking_kind(kind)});
}

[[gnu::noinline]] Result<Bytes> allocate_reusable(const Ref<Context>& context, MemoryKind kind,
                                                  std::size_t size) {
  SAFECU_TRY(may_call_driver());
  serve_drops();
  if (auto reused = reuse_block(*context, kind, size, size)) return std::move(*reused);
  release_if_idle(kind);
  return with_room(*context, [&] { return reusable_block(context, kind, size); });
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
  SAFECU_TRY(scope.enter_relaxed(context->native()));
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
  // Pinned and managed memory can come from pools too, and must go back there.
  CUmemoryPool pool = nullptr;
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
  void* value = &pool;
  SAFECU_TRY(check(api().PointerGetAttributes(1, &name, &value, address)));
  if (pool != nullptr) SAFECU_TRY(context->prepare_pools());
  return bytes_of(Allocation::owning(context, {address, size, info.kind, pool != nullptr}, {},
                                     std::move(keeper)));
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
    if (context.limits().memory_pools == 0) [[unlikely]]
      return allocate_reusable(state.context(), MemoryKind::plain, size);
    SAFECU_TRY(may_call_driver());
    serve_drops({.callers = &state.timeline()});
    return with_room(context, [&] { return from_pool(state, from, size); });
  };
  return during(allocate(), "allocation of ", size, " bytes on device ", context.ordinal());
}

Result<Bytes> allocate_now(const Device& device, MemoryKind kind, std::size_t count,
                           std::size_t element) {
  const Ref<Context>& context = context_of(device);
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "allocation"));
  const auto allocate = [&]() -> Result<Bytes> {
    if (size == 0) return empty(context);
    if (kind == MemoryKind::pinned) return allocate_reusable(context, kind, size);
    release_if_idle(kind);
    return with_room(*context, [&] { return outside_pools(context, kind, size); }).map(bytes_of);
  };
  return during(allocate(), "allocation of ", size, " bytes of ", to_string(kind),
                " memory on device ", device.ordinal());
}

Result<Bytes> allocate_helper(const Ref<Context>& context, MemoryKind kind, std::size_t size) {
  if (kind == MemoryKind::pinned) return reusable_block(context, kind, size);
  if (context->limits().memory_pools == 0) return reusable_block(context, MemoryKind::plain, size);
  SAFECU_TRY(context->prepare_pools());
  return on_pool_stream(context, nullptr, size);
}

Result<Bytes> wrap_memory(const Device& device, CUdeviceptr address, std::size_t count,
                          std::size_t element, std::size_t alignment, KeepAlive keep, bool adopt) {
  const std::size_t size = SAFECU_TRY(byte_count(count, element));
  return during(wrap(device, address, size, alignment, std::move(keep), adopt),
                adopt ? "adopting" : "borrowing", " the memory at ",
                reinterpret_cast<const void*>(address));
}

}  // namespace safecu::detail
