// Memory pools, and the memory of graphs.
#include <algorithm>
#include <cstring>
#include <utility>

#include "test_driver/capture.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

constexpr std::size_t chunk = 32 * mebibyte;

struct DefaultPools : std::array<Ref<Pool>, 2> {};

struct GraphMemory {
  std::size_t in_use = 0;
  std::size_t reserved = 0;
  std::size_t peak = 0;
};

void check_has_pools(CUdevice device) {
  require(attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0,
          CUDA_ERROR_NOT_SUPPORTED);
}

GraphMemory& graph_memory(CUdevice device) {
  check_has_pools(device);
  return the<std::array<GraphMemory, 2>>()[device];
}

std::size_t value_size(CUmemPool_attribute which) {
  require(which >= 1 && which <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
  return which < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? sizeof(int) : sizeof(cuuint64_t);
}

CUresult allocate(CUdeviceptr& address, std::size_t bytes, const Ref<Pool>& pool,
                  const Ref<Stream>& stream) {
  address = 0;
  if (bytes == 0) return CUDA_SUCCESS;
  Task task(CU_GRAPH_NODE_TYPE_MEM_ALLOC, stream->context);
  if (stream->capture != nullptr) {
    task.memory = make_graph_memory(pool->device, bytes);
    task.memory->open_to = pool->open_to;
  } else {
    check_unsafe_call();
    require(bytes <= total_memory(pool->device), CUDA_ERROR_OUT_OF_MEMORY);
    task.memory =
        std::make_shared<Allocation>(Memory::pool, pool->device, bytes, nullptr, pool->shareable);
    pool->take(bytes);
    task.memory->pool = pool;
    task.memory->preferred = pool->location;
    task.memory->outstanding = true;
    count(Object::device_memory, 1);
  }
  const CUdeviceptr start = task.memory->address();
  submit(stream, std::move(task));
  address = start;
  return CUDA_SUCCESS;
}

}  // namespace

void Pool::take(std::size_t bytes) {
  const std::size_t used = values[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] + bytes;
  const std::size_t needed = round_up(used, chunk);
  require(max_size == 0 || needed - chunk < max_size, CUDA_ERROR_OUT_OF_MEMORY);
  std::uint64_t& reserved = values[CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT];
  if (needed > reserved) {
    trim(0);
    if (kind == Memory::pool) take_memory(device, needed - reserved);
    if (reserved == 0 && !is_default) count(Object::pool, 1);
    reserved = needed;
  }
  values[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] = used;
  values[CU_MEMPOOL_ATTR_USED_MEM_HIGH] = std::max(values[CU_MEMPOOL_ATTR_USED_MEM_HIGH], used);
  values[CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH] =
      std::max(values[CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH], reserved);
}

void Pool::give(std::size_t bytes) {
  values[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] -= bytes;
  if (find<Pool>(handle) == nullptr) trim(0);
}

void Pool::trim(std::size_t bytes_to_keep) {
  std::uint64_t& reserved = values[CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT];
  if (bytes_to_keep >= reserved) return;
  if (shareable && find<Pool>(handle) != nullptr) return;  // It keeps all until it is destroyed.
  const std::size_t unseen = unseen_frees.empty() ? 0 : 1;
  const std::size_t kept =
      round_up(std::max({bytes_to_keep, values[CU_MEMPOOL_ATTR_USED_MEM_CURRENT], unseen}), chunk);
  if (kind == Memory::pool) give_memory(device, reserved - kept);
  if (kept == 0 && !is_default) count(Object::pool, -1);
  reserved = kept;
}

Ref<Pool> default_pool(CUdevice device) {
  check_has_pools(device);
  Ref<Pool>& pool = the<DefaultPools>()[device];
  if (pool == nullptr) {
    pool = publish<Pool>();
    pool->device = device;
    pool->is_default = true;
  }
  return pool;
}

void synchronize_pools(const Point* point) {
  const auto seen = [point](const Point& free) {
    if (point == nullptr) return free.reached();
    return free.stream == point->stream && free.count <= point->count;
  };
  for (const auto& [handle, pool] : the<Table<Pool>>()) {
    std::erase_if(pool->unseen_frees, seen);
    pool->trim(pool->values[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD]);
  }
}

Ref<Allocation> make_graph_memory(CUdevice device, std::size_t bytes) {
  require(bytes > 0);
  require(bytes <= total_memory(device), CUDA_ERROR_OUT_OF_MEMORY);
  return std::make_shared<Allocation>(Memory::graph, device, bytes);
}

void note_graph_memory(CUdevice device, std::int64_t change) {
  GraphMemory& memory = graph_memory(device);
  memory.in_use += change;
  const std::size_t needed = round_up(memory.in_use, chunk);
  if (needed <= memory.reserved) return;
  const std::size_t more = std::min(needed - memory.reserved, free_memory(device));
  take_memory(device, more);
  memory.reserved += more;
  memory.peak = std::max(memory.peak, memory.reserved);
}

CUresult api::DeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute which, void* value) {
  const GraphMemory& memory = graph_memory(device);
  const bool peak =
      which == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH || which == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH;
  // "Used" is what is mapped to graphs, which a free node does not undo.
  at(static_cast<cuuint64_t*>(value)) = peak ? memory.peak : memory.reserved;
  return CUDA_SUCCESS;
}

CUresult api::DeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute which, void* value) {
  require(which == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH || which == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
  require(at(static_cast<cuuint64_t*>(value)) == 0);
  graph_memory(device).peak = graph_memory(device).reserved;
  return CUDA_SUCCESS;
}

CUresult api::DeviceGraphMemTrim(CUdevice device) {
  GraphMemory& memory = graph_memory(device);
  check_unsafe_call();
  const std::size_t kept = std::min(memory.reserved, round_up(memory.in_use, chunk));
  give_memory(device, memory.reserved - kept);
  memory.reserved = kept;
  return CUDA_SUCCESS;
}

CUresult api::DeviceGetMemPool(CUmemoryPool* handle, CUdevice device) {
  at(handle) = default_pool(device)->handle;
  return CUDA_SUCCESS;
}

CUresult api::DeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice device) {
  return DeviceGetMemPool(handle, device);
}

CUresult api::MemAllocAsync(CUdeviceptr* address, std::size_t bytes, CUstream handle) {
  const Ref<Stream> stream = usable_stream(handle);
  return allocate(at(address), bytes, default_pool(stream->context->device), stream);
}

CUresult api::MemAllocFromPoolAsync(CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool,
                                    CUstream stream) {
  return allocate(at(address), bytes, get<Pool>(pool), usable_stream(stream));
}

CUresult api::MemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  const CUmemLocation location = at(properties).location;
  const bool on_device = location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const bool managed = properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
  require(handle != nullptr && (managed || properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED));
  require(managed ? the<Driver>().version >= 13000 && properties->maxSize == 0
                  : on_device || location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA);
  require(location.type != CU_MEM_LOCATION_TYPE_HOST_NUMA || location.id == 0);
  check_has_pools(on_device ? location.id : 0);
  check_unsafe_call();
  const Ref<Pool> pool = publish<Pool>();
  pool->device = on_device ? location.id : 0;
  pool->location = location;
  if (managed || !on_device) pool->kind = managed ? Memory::managed : Memory::pinned;
  pool->shareable = properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE;
  pool->max_size = properties->maxSize;
  *handle = pool->handle;
  return CUDA_SUCCESS;
}

CUresult api::MemPoolDestroy(CUmemoryPool handle) {
  const Ref<Pool> pool = get<Pool>(handle);
  if (pool->is_default) refuse("a default pool", CUDA_ERROR_INVALID_VALUE);
  check_unsafe_call();
  // The real driver accepts it, and may crash later.
  const auto can_end = [](const Point& point) {
    return point.stream->context->fault == CUDA_SUCCESS;
  };
  if (std::ranges::any_of(std::exchange(pool->unseen_frees, {}), can_end)) {
    violation("a pool is destroyed before a synchronization has seen its frees end");
  }
  if (pool->imported) count(Object::pool, -1);
  retire(*pool);
  pool->trim(0);
  return CUDA_SUCCESS;
}

CUresult api::MemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void* value) {
  const std::size_t size = value_size(which);
  const Ref<Pool> pool = get<Pool>(handle);
  const std::uint64_t number =
      pool->values[which] + (which == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? pool->miscounted : 0);
  std::memcpy(&at(static_cast<char*>(value)), &number, size);
  return CUDA_SUCCESS;
}

CUresult api::MemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void* value) {
  const Ref<Pool> pool = get<Pool>(handle);
  std::uint64_t number = 0;
  std::memcpy(&number, &at(static_cast<char*>(value)), value_size(which));
  if (which > CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    require(number == 0 &&
            (which == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || which == CU_MEMPOOL_ATTR_USED_MEM_HIGH));
    number = pool->values[which - 1];
  }
  pool->values[which] = number;
  return CUDA_SUCCESS;
}

CUresult api::MemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* list, std::size_t size) {
  const Ref<Pool> pool = get<Pool>(handle);
  check_unsafe_call();
  for (const CUmemAccessDesc& access : std::span(list, size)) {
    const bool open = access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    require(access.location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    check_device(access.location.id);
    require(open || access.location.id != pool->device, CUDA_ERROR_INVALID_DEVICE);
    pool->open_to[access.location.id] = open;
  }
  return CUDA_SUCCESS;
}

CUresult api::MemPoolTrimTo(CUmemoryPool handle, std::size_t bytes_to_keep) {
  const Ref<Pool> pool = get<Pool>(handle);
  check_unsafe_call();
  pool->trim(bytes_to_keep);
  return CUDA_SUCCESS;
}

}  // namespace test_driver
