// Plain memory, pools and events in another process. An export moves the allocation's pages into a
// file in memory, which the importer opens through /proc, so it sees an early free as garbage.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "test_driver/capture.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

/// The contents of each of the driver's opaque handles.
struct Exported {
  pid_t process = getpid();
  int fd = -1;
  CUdevice device = 0;
  std::uint64_t id = 0;
  std::size_t size = 0;
};

template <class Handle>
Handle packed(const Exported& exported) {
  Handle handle{};
  std::memcpy(&handle, &exported, sizeof exported);
  return handle;
}

template <class Handle>
Exported unpacked(const Handle& handle) {
  Exported exported;
  std::memcpy(static_cast<void*>(&exported), &handle, sizeof exported);
  require(exported.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
  return exported;
}

Exported export_allocation(CUdeviceptr address, Memory kind) {
  Allocation* memory = allocation_at(address);
  require(memory != nullptr && memory->address() == address && memory->kind == kind &&
          memory->whole_pages);
  if (!memory->usable)
    refuse("memory that is freed or not yet allocated", CUDA_ERROR_INVALID_VALUE);
  if (memory->file < 0) {
    memory->file = new_memory_file(memory->size);
    require(write(memory->file, memory->data, memory->size) == static_cast<ssize_t>(memory->size));
    map_memory_file(memory->file, memory->size, memory->data);
  }
  return {.fd = memory->file, .device = memory->device, .id = memory->id, .size = memory->size};
}

struct Import {
  Ref<Allocation> memory;
  int opens = 0;
};

struct Imports : std::map<std::pair<pid_t, std::uint64_t>, Import> {};

Import& import_allocation(const Exported& from) {
  if (!the<Imports>().contains({from.process, from.id})) {
    const std::string path =
        "/proc/" + std::to_string(from.process) + "/fd/" + std::to_string(from.fd);
    const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
    require(fd >= 0);
    void* data = map_memory_file(fd, from.size, nullptr);
    close(fd);
    const auto memory =
        std::make_shared<Allocation>(Memory::imported, from.device, from.size, data);
    memory->outstanding = true;
    memory->begin();
    the<Imports>()[{from.process, from.id}] = {memory};
  }
  Import& opened = the<Imports>().at({from.process, from.id});
  ++opened.opens;
  return opened;
}

}  // namespace

int new_memory_file(std::size_t size) {
  const int fd = memfd_create("test driver", MFD_CLOEXEC);
  require(fd >= 0 && ftruncate(fd, static_cast<off_t>(size)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
  return fd;
}

int duplicate_file(int fd) {
  const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  require(copy >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  return copy;
}

void* map_memory_file(int fd, std::size_t size, void* where) {
  void* data =
      mmap(where, size, PROT_READ | PROT_WRITE, MAP_SHARED | (where ? MAP_FIXED : 0), fd, 0);
  require(data != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return data;
}

CUresult close_import(CUdeviceptr address, bool from_pool) {
  check_unsafe_call();
  wait_for_all(*current_context());
  for (auto each = the<Imports>().begin(); each != the<Imports>().end(); ++each) {
    const Ref<Allocation> memory = each->second.memory;
    if (memory->address() != address || (memory->pool != nullptr) != from_pool) continue;
    if (--each->second.opens > 0) return CUDA_SUCCESS;
    the<Imports>().erase(each);
    memory->end();
    munmap(memory->data, memory->size);
    return CUDA_SUCCESS;
  }
  refuse("not an import that this call closes", CUDA_ERROR_INVALID_VALUE);
}

CUresult api::IpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  at(handle) = packed<CUipcMemHandle>(export_allocation(address, Memory::plain));
  return CUDA_SUCCESS;
}

CUresult api::IpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  check_unsafe_call();
  Allocation& memory = *import_allocation(unpacked(handle)).memory;
  memory.context = current_context();
  at(address) = memory.address();
  return CUDA_SUCCESS;
}

CUresult api::IpcCloseMemHandle(CUdeviceptr address) { return close_import(address, false); }

CUresult api::MemPoolExportToShareableHandle(void* fd, CUmemoryPool handle,
                                             CUmemAllocationHandleType type,
                                             unsigned long long flags) {
  const Ref<Pool> pool = get<Pool>(handle);
  require(pool->shareable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0);
  const std::array<int, 2> contents{pool->device, static_cast<int>(pool->kind)};
  const int file = at(static_cast<int*>(fd)) = new_memory_file(0);
  require(write(file, contents.data(), sizeof contents) == sizeof contents);
  return CUDA_SUCCESS;
}

CUresult api::MemPoolImportFromShareableHandle(CUmemoryPool* handle, void* file,
                                               CUmemAllocationHandleType type,
                                               unsigned long long flags) {
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0);
  const auto fd = static_cast<int>(reinterpret_cast<std::intptr_t>(file));
  std::array<int, 2> contents{};
  require(pread(fd, contents.data(), sizeof contents, 0) == sizeof contents);
  const Ref<Pool> pool = publish<Pool>();
  pool->device = contents[0];
  pool->kind = static_cast<Memory>(contents[1]);
  pool->imported = true;
  count(Object::pool, 1);
  at(handle) = pool->handle;
  return CUDA_SUCCESS;
}

CUresult api::MemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr address) {
  at(data) = packed<CUmemPoolPtrExportData>(export_allocation(address, Memory::pool));
  return CUDA_SUCCESS;
}

CUresult api::MemPoolImportPointer(CUdeviceptr* address, CUmemoryPool handle,
                                   CUmemPoolPtrExportData* data) {
  const Ref<Pool> pool = get<Pool>(handle);
  require(pool->imported);
  const Exported exported = unpacked(at(data));
  const Import& opened = import_allocation(exported);
  if (opened.opens > 1) violation("a pool's allocation is imported twice");
  opened.memory->pool = pool;
  at(address) = opened.memory->address();
  return CUDA_SUCCESS;
}

CUresult api::IpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  require(get<Event>(event)->interprocess, CUDA_ERROR_INVALID_HANDLE);
  at(handle) = packed<CUipcEventHandle>({});
  return CUDA_SUCCESS;
}

// Recording such an event runs the work before it, so the other process need not wait.
CUresult api::IpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  unpacked(handle);
  return EventCreate(event, CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS);
}

}  // namespace test_driver
