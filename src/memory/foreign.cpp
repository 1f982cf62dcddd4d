// Memory that other code has allocated: borrowed, adopted, or from a MemoryResource.
#include <array>
#include <safecu/memory/query.hpp>
#include <safecu/memory/unsafe.hpp>

#include "memory/address_index.hpp"
#include "memory/managed_backing.hpp"
#include "memory/pinned_backing.hpp"
#include "memory/plain_backing.hpp"
#include "memory/pool_backing.hpp"
#include "memory/resource_loan.hpp"
#include "resource/room.hpp"

namespace safecu::detail {
namespace {

/// Memory that can be reached as `Kind`'s can, but that safecu neither frees nor counts.
template <class Kind>
class BorrowedBacking final : public Backing {
 public:
  explicit BorrowedBacking(Kind owners) : owners_(std::move(owners)) {}

  bool reachable_from(const Allocation& allocation, const Context& other) const override {
    return owners_.reachable_from(allocation, other);
  }
  bool host_visible() const override { return owners_.host_visible(); }
  bool owns_addresses() const override { return false; }

 private:
  Kind owners_;
};

/// A part of a `VirtualBuffer`, whose peers only the buffer itself knows.
class HomeOnlyBacking final : public Backing {
 public:
  bool reachable_from(const Allocation& allocation, const Context& other) const override {
    return other.ordinal() == allocation.context()->ordinal();
  }
};

/// Calls `make(backing)` with the backing for what the driver reports as `kind`.
template <class Make>
Ref<Allocation> with_backing_for(MemoryKind kind, Make make) {
  if (kind == MemoryKind::pool) return make(PoolBacking());
  if (kind == MemoryKind::pinned) return make(PinnedBacking());
  if (kind == MemoryKind::managed) return make(ManagedBacking());
  if (kind == MemoryKind::virtual_memory) return make(HomeOnlyBacking());
  return make(PlainBacking());
}

/// Takes over a whole allocation. It needs a relaxed scope.
Result<Ref<Allocation>> adopt_allocation(const Ref<Context>& context,
                                         const Allocation::Memory& memory, Ref<Resource> keeper) {
  CUmemoryPool pool = nullptr;
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
  void* value = &pool;
  SAFECU_TRY(check(api().PointerGetAttributes(1, &name, &value, memory.address)));
  if (pool != nullptr) SAFECU_TRY(context->prepare_pools());
  const auto make = [&](auto backing) {
    return make_allocation(std::move(backing), context, memory, std::move(keeper));
  };
  // Pinned and managed memory can come from pools too, and must go back there.
  if (pool != nullptr && memory.kind != MemoryKind::pool) return make(HostPoolBacking(memory.kind));
  return with_backing_for(memory.kind, make);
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

/// Checks the range against the driver's record. It needs a relaxed scope.
Result<AllocationInfo> check_foreign(const Context& context, CUdeviceptr address, std::size_t size,
                                     std::size_t alignment) {
  if (address % alignment != 0) {
    return fail(Errc::invalid_argument, "the address is not aligned to ", alignment, " bytes");
  }
  const AllocationInfo info = SAFECU_TRY(allocation_info(address));
  const bool on_device = info.kind != MemoryKind::pinned && info.kind != MemoryKind::managed;
  if (on_device && info.device_ordinal != context.ordinal()) {
    return fail(Errc::invalid_argument, "the memory is on device ", info.device_ordinal, ", not ",
                context.ordinal());
  }
  if (info.kind == MemoryKind::pinned) {  // That of a pool is not open to every device.
    AddressIndex::Reader reader;
    const Allocation* own = reader.find(address);
    if (own != nullptr && !own->reachable_from(context)) return unreachable(*own, context);
  }
  if (const std::size_t room = SAFECU_TRY(room_from(address, info)); size > room) {
    return fail(Errc::out_of_range, size, " bytes were asked for, and the allocation has ", room,
                " from there");
  }
  return info;
}

Result<Bytes> from_resource(const Stream& handle,
                            const std::shared_ptr<unsafe::MemoryResource>& resource,
                            std::size_t size, std::size_t alignment) {
  const Ref<StreamState> stream = SAFECU_TRY(held(Access::state(handle), "Stream"));
  const Ref<Context>& context = stream->context();
  if (size == 0) return empty_bytes(context);
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  Timeline& timeline = stream->timeline();
  // The resource must neither make a node nor overtake the work that a replay holds back.
  const bool in_order = !stream->is_recorded() && !SAFECU_TRY(timeline.capturing());
  const CUstream on = in_order ? stream->native() : ResourceLoan::idle_stream(*context);
  Ref<ResourceLoan> loan = SAFECU_TRY(ResourceLoan::take(context, resource, on, size));
  if (in_order) {
    loan->note_use(timeline);
    timeline.after_work();
  } else {
    undo([&] { return api().StreamSynchronize(on); }, "waiting for an allocation");
  }
  const CUdeviceptr address = loan->address();
  const AllocationInfo info =
      SAFECU_TRY(during(check_foreign(*context, address, size, alignment), "the resource gave ",
                        reinterpret_cast<const void*>(address)));
  const Allocation::Memory memory{address, size, info.kind};
  auto keeper = std::move(loan).as<Resource>();
  if (!in_order) return bytes_of(Allocation::borrowing(context, memory, std::move(keeper)));
  return bytes_of(with_backing_for(info.kind, [&](auto owners) {
    return make_allocation(BorrowedBacking(std::move(owners)), timeline, memory, std::move(keeper));
  }));
}

Result<Bytes> wrap(const Device& device, CUdeviceptr address, std::size_t size,
                   std::size_t alignment, KeepAlive keep, bool adopt) {
  const Ref<Context>& context = context_of(device);
  if (address == 0 && size == 0) return empty_bytes(context);
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  const AllocationInfo info = SAFECU_TRY(check_foreign(*context, address, size, alignment));
  auto keeper = keep.use_count() != 0 ? hold_object(std::move(keep)) : Ref<Resource>();
  const Allocation::Memory memory{address, size, info.kind};
  if (!adopt) return bytes_of(Allocation::borrowing(context, memory, std::move(keeper)));
  if (info.kind == MemoryKind::virtual_memory) {
    return fail(Errc::invalid_argument, "it belongs to a VirtualBuffer");
  }
  if (info.offset != 0) {
    return fail(Errc::invalid_argument, "the address lies ", info.offset,
                " bytes into its allocation, and only a whole one can be adopted");
  }
  return adopt_allocation(context, memory, std::move(keeper)).map(bytes_of);
}

}  // namespace

Ref<Allocation> Allocation::borrowing(Ref<Context> context, const Memory& memory,
                                      Ref<Resource> keeper) {
  return with_backing_for(memory.kind, [&](auto owners) {
    return make_allocation(BorrowedBacking(std::move(owners)), std::move(context), memory,
                           std::move(keeper));
  });
}

Result<Bytes> wrap_memory(const Device& device, CUdeviceptr address, std::size_t count,
                          std::size_t element, std::size_t alignment, KeepAlive keep, bool adopt) {
  const std::size_t size = SAFECU_TRY(byte_count(count, element));
  Bytes bytes = SAFECU_TRY(during(wrap(device, address, size, alignment, std::move(keep), adopt),
                                  adopt ? "adopting" : "borrowing", " the memory at ",
                                  reinterpret_cast<const void*>(address)));
  bytes.allocation->add_to_index();
  return bytes;
}

Result<Bytes> allocate_from_resource(const Stream& stream,
                                     std::shared_ptr<unsafe::MemoryResource> resource,
                                     std::size_t count, std::size_t element,
                                     std::size_t alignment) {
  const auto kept = std::move(resource);
  if (!kept) return fail(Errc::invalid_argument, "allocation: the MemoryResource is null");
  serve_drops_before(stream);
  // The resource is the user's code, which may drop the stream.
  const Ref<Context> context = SAFECU_TRY(during(state_of(stream), "allocation"))->context();
  const std::size_t size = SAFECU_TRY(during(byte_count(count, element), "allocation"));
  return during(with_room(*context, [&] { return from_resource(stream, kept, size, alignment); }),
                "allocation of ", size, " bytes from a MemoryResource", on_named(stream));
}

}  // namespace safecu::detail
