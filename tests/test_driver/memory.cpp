// Plain, managed and pinned memory, pointer queries, copies and fills.
#include "test_driver/memory.hpp"

#include <algorithm>

#include "test_driver/capture.hpp"

namespace test_driver {
namespace {

constexpr std::size_t host_memory_size = 65'536 * mebibyte;

Ref<Allocation> allocate(Memory kind, std::size_t bytes, void* existing = nullptr) {
  const Ref<Context> context = current_context();
  require(bytes > 0);
  check_unsafe_call();
  const std::size_t most = kind == Memory::plain ? total_memory(context->device) : host_memory_size;
  require(bytes <= most, CUDA_ERROR_OUT_OF_MEMORY);
  auto allocation =
      std::make_shared<Allocation>(kind, context->device, bytes, existing, kind == Memory::plain);
  if (kind == Memory::plain) take_memory(context->device, bytes);
  allocation->context = context;
  allocation->outstanding = true;
  allocation->begin();
  return allocation;
}

Ref<Allocation> allocation_to_free(CUdeviceptr address, std::initializer_list<Memory> kinds) {
  Allocation* allocation = allocation_at(address);
  if (allocation == nullptr || allocation->address() != address ||
      std::ranges::find(kinds, allocation->kind) == kinds.end()) {
    refuse("not the start of an allocation that this call frees", CUDA_ERROR_INVALID_VALUE);
  }
  if (!allocation->outstanding) refuse("a double free", CUDA_ERROR_INVALID_VALUE);
  return allocation->shared_from_this();
}

constexpr std::initializer_list<Memory> device_kinds{Memory::plain, Memory::managed, Memory::pool,
                                                     Memory::graph};

void hand_back(Allocation& allocation) {
  allocation.outstanding = false;
  if (allocation.pool != nullptr) allocation.pool->give(allocation.size);
}

CUresult free_now(CUdeviceptr address, std::initializer_list<Memory> kinds) {
  if (address == 0) return CUDA_SUCCESS;
  const Ref<Allocation> allocation = allocation_to_free(address, kinds);
  check_unsafe_call();
  if (allocation->context != nullptr) {
    wait_for_all(*allocation->context);
  } else if (!allocation->usable) {
    refuse("memory that is not yet allocated in stream order", CUDA_ERROR_INVALID_VALUE);
  }
  if (allocation->pool != nullptr) allocation->pool->miscounted += allocation->size;
  hand_back(*allocation);
  allocation->end();
  return CUDA_SUCCESS;
}

const Allocation* known_allocation(CUdeviceptr address) {
  const Allocation* allocation = allocation_at(address);
  return allocation != nullptr && allocation->outstanding ? allocation : nullptr;
}

Allocation& managed_at(CUdeviceptr address, std::size_t bytes, CUmemLocation location = {}) {
  Allocation* allocation = operand_at(address, bytes);
  require(bytes > 0 && allocation != nullptr && allocation->is_managed());
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) check_device(location.id);
  return *allocation;
}

void check_batch(CUstream stream, std::size_t count) {
  require(count > 0 && !usable_stream(stream)->legacy);
  check_not_capturing(*usable_stream(stream));
}

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};  // NOLINT(bugprone-sizeof-*)
}

// An unknown pointer is no error, and gets default values.
std::string pointer_attribute(CUpointer_attribute which, CUdeviceptr address) {
  const Allocation* found = known_allocation(address);
  const bool host = found != nullptr && found->is_host();
  // The driver does not call a pool's memory managed.
  const bool managed = found != nullptr && found->is_managed() && found->pool == nullptr;
  const unsigned type = host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  switch (which) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return bytes_of(found && found->context ? found->context->handle : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return bytes_of(found ? type : 0U);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return bytes_of(found ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return bytes_of(host || managed || !found ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return bytes_of(found ? found->id : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return bytes_of<unsigned>(managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return bytes_of(found ? found->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return bytes_of(found ? found->address() : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return bytes_of(found ? found->size : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return bytes_of(found && found->pool ? found->pool->handle : nullptr);
    default:
      refuse("a pointer attribute that the test driver does not model", CUDA_ERROR_NOT_SUPPORTED);
  }
}

CUresult fill(CUstream handle, const Fill& what) {
  const Ref<Stream> stream = usable_stream(handle);
  if (what.width == 0 || what.height == 0) return CUDA_SUCCESS;
  submit(stream, fill_task(stream->context, what));
  return CUDA_SUCCESS;
}

}  // namespace

CUresult api::MemGetInfo(std::size_t* free, std::size_t* total) {
  const CUdevice device = current_context()->device;
  if (free != nullptr) *free = free_memory(device);
  if (total != nullptr) *total = total_memory(device);
  return CUDA_SUCCESS;
}

CUresult api::MemAlloc(CUdeviceptr* address, std::size_t bytes) {
  at(address) = allocate(Memory::plain, bytes)->address();
  return CUDA_SUCCESS;
}

CUresult api::MemAllocManaged(CUdeviceptr* address, std::size_t bytes, unsigned flags) {
  require(attribute(current_context()->device, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) != 0,
          CUDA_ERROR_NOT_SUPPORTED);
  require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
  at(address) = allocate(Memory::managed, bytes)->address();
  return CUDA_SUCCESS;
}

CUresult api::MemHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  require(flags < 8);
  at(pointer) = allocate(Memory::pinned, bytes)->data;
  return CUDA_SUCCESS;
}

CUresult api::MemHostRegister(void* pointer, std::size_t bytes, unsigned /*flags*/) {
  require(allocation_at(reinterpret_cast<CUdeviceptr>(pointer)) == nullptr,
          CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  allocate(Memory::registered, bytes, &at(static_cast<char*>(pointer)));
  return CUDA_SUCCESS;
}

CUresult api::MemHostUnregister(void* pointer) {
  return free_now(reinterpret_cast<CUdeviceptr>(pointer), {Memory::registered});
}

CUresult api::MemFree(CUdeviceptr address) {
  const Allocation* memory = allocation_at(address);
  if (memory != nullptr && memory->kind == Memory::imported) return close_import(address, true);
  return free_now(address, device_kinds);
}

CUresult api::MemFreeHost(void* pointer) {
  return free_now(reinterpret_cast<CUdeviceptr>(pointer), {Memory::pinned});
}

CUresult api::MemFreeAsync(CUdeviceptr address, CUstream handle) {
  const Ref<Stream> stream = stream_of(handle);
  check_implicit_dependency(*stream);
  wait_for_stream_lock(*stream);
  if (address == 0) return CUDA_SUCCESS;
  if (stream->capture != nullptr) {
    submit(stream, free_task(stream->context, address));
    return CUDA_SUCCESS;
  }
  const Ref<Allocation> allocation = allocation_to_free(address, device_kinds);
  require(allocation->kind != Memory::managed, CUDA_ERROR_NOT_SUPPORTED);
  check_unsafe_call();
  hand_back(*allocation);
  Task task(CU_GRAPH_NODE_TYPE_MEM_FREE, stream->context);
  task.memory = allocation;
  submit(stream, std::move(task));
  // A later launch may allocate graph memory again, at the same address.
  if (allocation->kind != Memory::graph) allocation->freed_at = end_of(stream);
  if (allocation->pool != nullptr && !allocation->pool->is_default) {
    allocation->pool->unseen_frees.push_back(end_of(stream));
  }
  if (stream->queue.size() == 1) advance(end_of(stream));  // An idle stream stays idle.
  return stream->context->fault;
}

CUresult api::MemPrefetchAsync(CUdeviceptr address, std::size_t bytes, CUmemLocation location,
                               unsigned flags, CUstream handle) {
  const Ref<Stream> stream = usable_stream(handle);
  check_not_capturing(*stream);
  require(flags == 0 && location.type != CU_MEM_LOCATION_TYPE_INVALID);
  managed_at(address, bytes, location).prefetched = location;
  require(attribute(stream->context->device, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0,
          CUDA_ERROR_INVALID_DEVICE);
  enqueue(stream, [=] {
    may_touch("a prefetch", nullptr, address, bytes);
    return true;
  });
  return CUDA_SUCCESS;
}

CUresult api::MemAdvise(CUdeviceptr address, std::size_t bytes, CUmem_advise advice,
                        CUmemLocation location) {
  require(advice >= CU_MEM_ADVISE_SET_READ_MOSTLY && advice <= CU_MEM_ADVISE_UNSET_ACCESSED_BY);
  Allocation& memory = managed_at(address, bytes, location);
  const int who = location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : CU_DEVICE_CPU;
  if (advice <= CU_MEM_ADVISE_UNSET_READ_MOSTLY) {
    memory.read_mostly = advice == CU_MEM_ADVISE_SET_READ_MOSTLY;
  }
  if (advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION) memory.preferred = location;
  if (advice == CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION) memory.preferred = {};
  if (advice == CU_MEM_ADVISE_SET_ACCESSED_BY) memory.accessed_by.insert(who);
  if (advice == CU_MEM_ADVISE_UNSET_ACCESSED_BY) memory.accessed_by.erase(who);
  return CUDA_SUCCESS;
}

CUresult api::MemRangeGetAttribute(void* data, std::size_t size, CUmem_range_attribute which,
                                   CUdeviceptr address, std::size_t bytes) {
  const Allocation& memory = managed_at(address, bytes);
  const std::span values(&at(static_cast<int*>(data)), size / sizeof(int));
  if (which == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY) {
    require(values.size() >= memory.accessed_by.size());
    std::ranges::fill(values, CU_DEVICE_INVALID);
    std::ranges::copy(memory.accessed_by, values.begin());
    return CUDA_SUCCESS;
  }
  const std::map<CUmem_range_attribute, int> known{
      {CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, memory.read_mostly},
      {CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE, memory.preferred.type},
      {CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID, memory.preferred.id},
      {CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE, memory.prefetched.type},
      {CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID, memory.prefetched.id}};
  require(size == sizeof(int) && known.contains(which));
  values[0] = known.at(which);
  return CUDA_SUCCESS;
}

// NOLINTBEGIN(readability-non-const-parameter): the driver's prototypes.
CUresult api::MemPrefetchBatchAsync(CUdeviceptr* addresses, std::size_t* sizes, std::size_t count,
                                    CUmemLocation* places, std::size_t* firsts,
                                    std::size_t place_count, unsigned long long flags,
                                    CUstream stream) {
  check_batch(stream, count);
  require(flags == 0 && place_count > 0 && place_count <= count && firsts[0] == 0);
  for (std::size_t i = 0, place = 0; i < count; ++i) {
    if (place + 1 < place_count && firsts[place + 1] == i) ++place;
    MemPrefetchAsync(addresses[i], sizes[i], places[place], 0, stream);
  }
  return CUDA_SUCCESS;
}

CUresult api::MemDiscardBatchAsync(CUdeviceptr* addresses, std::size_t* sizes, std::size_t count,
                                   unsigned long long flags, CUstream stream) {
  check_batch(stream, count);
  require(flags == 0);
  for (std::size_t i = 0; i < count; ++i) {
    managed_at(addresses[i], sizes[i]);
    MemsetD8Async(addresses[i], 0xcd, sizes[i], stream);
  }
  return CUDA_SUCCESS;
}

CUresult api::MemDiscardAndPrefetchBatchAsync(CUdeviceptr* addresses, std::size_t* sizes,
                                              std::size_t count, CUmemLocation* places,
                                              std::size_t* firsts, std::size_t place_count,
                                              unsigned long long flags, CUstream stream) {
  MemDiscardBatchAsync(addresses, sizes, count, flags, stream);
  return MemPrefetchBatchAsync(addresses, sizes, count, places, firsts, place_count, flags, stream);
}

// The copies run last to first, as nothing may depend on their order.
CUresult api::MemcpyBatchAsync(CUdeviceptr* targets, CUdeviceptr* sources, std::size_t* sizes,
                               std::size_t count, CUmemcpyAttributes* attributes,
                               std::size_t* firsts, std::size_t attribute_count, CUstream stream) {
  check_batch(stream, count);
  require(attribute_count == 1 && at(firsts) == 0 &&
          at(attributes).srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
  for (std::size_t i = count; i-- > 0;) MemcpyAsync(targets[i], sources[i], sizes[i], stream);
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-non-const-parameter)

CUresult api::MemGetAddressRange(CUdeviceptr* base, std::size_t* size, CUdeviceptr address) {
  const Allocation* allocation = known_allocation(address);
  if (allocation == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = allocation->address();
  if (size != nullptr) *size = allocation->size;
  return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the driver's prototype.
CUresult api::PointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                   CUdeviceptr address) {
  require(count > 0 && attributes != nullptr && values != nullptr);
  for (unsigned i = 0; i < count; ++i) {
    std::ranges::copy(pointer_attribute(attributes[i], address), static_cast<char*>(values[i]));
  }
  return CUDA_SUCCESS;
}

CUresult api::MemcpyAsync(CUdeviceptr target, CUdeviceptr source, std::size_t bytes,
                          CUstream handle) {
  const Ref<Stream> stream = usable_stream(handle);
  if (bytes == 0) return CUDA_SUCCESS;
  Task task = copy_task(stream->context, target, source, bytes);
  const Allocation* from = allocation_at(source);
  const Allocation* to = allocation_at(target);
  // Outside a capture, the driver is done with ordinary host memory when the call returns.
  const bool now = stream->capture == nullptr;
  const bool blocks = now && (to == nullptr || (from == nullptr && to->is_host()));
  if (now && !blocks && from == nullptr) {
    const auto* first = reinterpret_cast<const std::byte*>(source);
    task.copy.staged.assign(first, first + bytes);
  }
  submit(stream, std::move(task));
  if (blocks) wait_for(end_of(stream));
  return stream->context->fault;
}

CUresult api::MemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t n, CUstream stream) {
  return fill(stream, {to, 0, value, 1, n, 1});
}

CUresult api::MemsetD16Async(CUdeviceptr to, unsigned short value, std::size_t n, CUstream stream) {
  return fill(stream, {to, 0, value, 2, n, 1});
}

CUresult api::MemsetD32Async(CUdeviceptr to, unsigned value, std::size_t n, CUstream stream) {
  return fill(stream, {to, 0, value, 4, n, 1});
}

CUresult api::MemsetD2D8Async(CUdeviceptr to, std::size_t pitch, unsigned char value,
                              std::size_t width, std::size_t height, CUstream stream) {
  return fill(stream, {to, pitch, value, 1, width, height});
}

CUresult api::MemsetD2D16Async(CUdeviceptr to, std::size_t pitch, unsigned short value,
                               std::size_t width, std::size_t height, CUstream stream) {
  return fill(stream, {to, pitch, value, 2, width, height});
}

CUresult api::MemsetD2D32Async(CUdeviceptr to, std::size_t pitch, unsigned value, std::size_t width,
                               std::size_t height, CUstream stream) {
  return fill(stream, {to, pitch, value, 4, width, height});
}

}  // namespace test_driver
