// Reserved addresses and the chunks that are mapped there. A chunk is a file in memory, so mapping
// it twice and sharing it with another process are real.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

constexpr std::size_t granularity = 2 * mebibyte;

struct Physical {
  Physical(int file, std::size_t bytes) : fd(file), size(bytes) {
    count(Object::virtual_memory, 1);
  }
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical() {
    close(fd);
    if (home >= 0) give_memory(home, size);
    count(Object::virtual_memory, -1);
  }

  int fd;
  std::size_t size;
  CUdevice home = -1;  // Where it takes memory; none if it was imported.
  bool shareable = false;
};

struct Mapping {
  Ref<Allocation> memory;
  Ref<Physical> physical;  // Null once unmapped, so that a late access is recognized.
};

struct VirtualMemory {
  std::map<CUmemGenericAllocationHandle, Ref<Physical>> handles;
  std::map<CUdeviceptr, std::size_t> reservations;
  std::map<CUdeviceptr, Mapping> mappings;

  Ref<Physical> physical(CUmemGenericAllocationHandle handle) {
    if (!handles.contains(handle)) refuse("a stale or unknown chunk", CUDA_ERROR_INVALID_VALUE);
    return handles.at(handle);
  }

  Mapping& mapping(CUdeviceptr address) {
    const auto found = mappings.find(address);
    if (found == mappings.end() || found->second.physical == nullptr) {
      refuse("not the start of a mapping", CUDA_ERROR_INVALID_VALUE);
    }
    return found->second;
  }

  /// Forgets what was unmapped there, and refuses what is still mapped.
  void clear(CUdeviceptr first, std::size_t size) {
    std::erase_if(mappings, [&](const auto& entry) {
      const auto& [address, each] = entry;
      if (address >= first + size || address + each.memory->size <= first) return false;
      if (each.physical != nullptr) refuse("addresses that are mapped", CUDA_ERROR_INVALID_VALUE);
      return true;
    });
  }
};

void* make_inaccessible(CUdeviceptr address, std::size_t size) {
  void* data = mmap(reinterpret_cast<void*>(address), size, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);
  require(data != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return data;
}

}  // namespace

CUresult api::MemGetAllocationGranularity(std::size_t* bytes, const CUmemAllocationProp* properties,
                                          CUmemAllocationGranularity_flags /*option*/) {
  check_device(at(properties).location.id);
  at(bytes) = granularity;
  return CUDA_SUCCESS;
}

CUresult api::MemAddressReserve(CUdeviceptr* address, std::size_t size, std::size_t /*alignment*/,
                                CUdeviceptr /*hint*/, unsigned long long flags) {
  require(size != 0 && size % granularity == 0 && flags == 0);
  // The extra page keeps the end of one from being the start of the next.
  at(address) = reinterpret_cast<CUdeviceptr>(make_inaccessible(0, size + page_size));
  the<VirtualMemory>().reservations[*address] = size;
  count(Object::virtual_memory, 1);
  return CUDA_SUCCESS;
}

CUresult api::MemAddressFree(CUdeviceptr address, std::size_t size) {
  auto& all = the<VirtualMemory>();
  const auto found = all.reservations.find(address);
  if (found == all.reservations.end() || found->second != size) {
    refuse("not a whole reservation", CUDA_ERROR_INVALID_VALUE);
  }
  all.clear(address, size);
  all.reservations.erase(found);
  munmap(reinterpret_cast<void*>(address), size + page_size);
  count(Object::virtual_memory, -1);
  return CUDA_SUCCESS;
}

CUresult api::MemCreate(CUmemGenericAllocationHandle* handle, std::size_t size,
                        const CUmemAllocationProp* properties, unsigned long long flags) {
  require(size != 0 && size % granularity == 0 && flags == 0 && handle != nullptr);
  require(at(properties).type == CU_MEM_ALLOCATION_TYPE_PINNED &&
          properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  const auto physical = std::make_shared<Physical>(new_memory_file(size), size);
  take_memory(properties->location.id, size);
  physical->home = properties->location.id;
  physical->shareable = properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
  the<VirtualMemory>().handles[*handle = tick()] = physical;
  return CUDA_SUCCESS;
}

CUresult api::MemRelease(CUmemGenericAllocationHandle handle) {
  the<VirtualMemory>().physical(handle);
  the<VirtualMemory>().handles.erase(handle);
  return CUDA_SUCCESS;
}

CUresult api::MemMap(CUdeviceptr address, std::size_t size, std::size_t offset,
                     CUmemGenericAllocationHandle handle, unsigned long long flags) {
  auto& all = the<VirtualMemory>();
  const Ref<Physical> physical = all.physical(handle);
  require(size == physical->size && offset == 0 && flags == 0);
  const auto after = all.reservations.upper_bound(address);
  if (after == all.reservations.begin() ||
      address + size > std::prev(after)->first + std::prev(after)->second) {
    refuse("addresses that are not reserved", CUDA_ERROR_INVALID_VALUE);
  }
  all.clear(address, size);
  void* data = map_memory_file(physical->fd, size, reinterpret_cast<void*>(address));
  const auto memory =
      std::make_shared<Allocation>(Memory::mapped, std::max(physical->home, 0), size, data);
  memory->outstanding = true;
  memory->begin();
  all.mappings[address] = {memory, physical};
  return CUDA_SUCCESS;
}

// As on a GPU, it does not wait for the work that uses the memory.
CUresult api::MemUnmap(CUdeviceptr address, std::size_t size) {
  Mapping& mapping = the<VirtualMemory>().mapping(address);
  if (size != mapping.memory->size) refuse("a part of a mapping", CUDA_ERROR_INVALID_VALUE);
  mapping.memory->outstanding = false;
  mapping.memory->end();
  mapping.physical = nullptr;
  make_inaccessible(address, size);
  return CUDA_SUCCESS;
}

CUresult api::MemSetAccess(CUdeviceptr address, std::size_t size, const CUmemAccessDesc* list,
                           std::size_t length) {
  for (const CUdeviceptr end = address + size; address < end;) {
    Allocation& memory = *the<VirtualMemory>().mapping(address).memory;
    for (const CUmemAccessDesc& access : std::span(list, length)) {
      check_device(access.location.id);
      memory.open_to[access.location.id] = access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    address += memory.size;
  }
  return CUDA_SUCCESS;
}

CUresult api::MemExportToShareableHandle(void* fd, CUmemGenericAllocationHandle handle,
                                         CUmemAllocationHandleType type, unsigned long long flags) {
  const Ref<Physical> physical = the<VirtualMemory>().physical(handle);
  require(physical->shareable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0);
  at(static_cast<int*>(fd)) = duplicate_file(physical->fd);
  return CUDA_SUCCESS;
}

CUresult api::MemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* file,
                                           CUmemAllocationHandleType type) {
  const auto fd = static_cast<int>(reinterpret_cast<std::intptr_t>(file));
  struct stat status{};
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && fstat(fd, &status) == 0);
  const auto physical = std::make_shared<Physical>(duplicate_file(fd), status.st_size);
  the<VirtualMemory>().handles[at(handle) = tick()] = physical;
  return CUDA_SUCCESS;
}

}  // namespace test_driver
