// The life of an allocation, and who may touch it.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

// From this size on, pages cost nothing until they are touched, so tests can fill a device.
constexpr std::size_t mapped_size = 16 * mebibyte;

struct Heap {
  std::map<CUdeviceptr, Allocation*> by_address;
  std::array<std::size_t, 2> used{};

  // Freed allocations keep their addresses for a while, so that a late access is recognized.
  std::deque<Ref<Allocation>> quarantine;
  std::size_t quarantined_bytes = 0;
};

// What it costs to keep a freed allocation; one that is mapped has given its pages back.
std::size_t weight(const Allocation& allocation) {
  return allocation.size >= mapped_size ? mebibyte : allocation.size;
}

void quarantine(Ref<Allocation> allocation) {
  auto& heap = the<Heap>();
  heap.quarantined_bytes += weight(*allocation);
  heap.quarantine.push_back(std::move(allocation));
  while (heap.quarantine.size() > 4096 || heap.quarantined_bytes > 32 * mebibyte) {
    heap.quarantined_bytes -= weight(*heap.quarantine.front());
    heap.quarantine.pop_front();
  }
}

void* host_memory(std::size_t bytes, bool whole_pages) {
  void* data = nullptr;
  if (bytes < mapped_size) {
    const std::size_t room = whole_pages ? round_up(bytes, page_size) : bytes;
    require(posix_memalign(&data, whole_pages ? page_size : 256, room) == 0,
            CUDA_ERROR_OUT_OF_MEMORY);
    ASAN_POISON_MEMORY_REGION(static_cast<char*>(data) + bytes, room - bytes);
    return data;
  }
  // The extra page keeps the end of one allocation from being the start of the next.
  data = mmap(nullptr, bytes + 4096, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(data != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return data;
}

void account(const Allocation& allocation, int sign) {
  const Memory kind = allocation.kind;
  if (kind == Memory::pinned) count(Object::pinned_memory, sign);
  // Pool memory counts from the call that asks for it.
  if (kind == Memory::plain || kind == Memory::managed || kind == Memory::graph ||
      kind == Memory::imported || (kind == Memory::pool && sign < 0)) {
    count(Object::device_memory, sign);
  }
  if (kind == Memory::graph) {
    note_graph_memory(allocation.device, sign * static_cast<std::int64_t>(allocation.size));
  }
  if (kind == Memory::plain && sign < 0) give_memory(allocation.device, allocation.size);
}

bool is_reachable(const Allocation& allocation, const Context& context) {
  if (allocation.kind == Memory::mapped) return allocation.open_to[context.device];
  if (allocation.is_host() && allocation.pool) return allocation.pool->open_to[context.device];
  if (allocation.is_host() || allocation.is_managed()) return true;
  if (allocation.context != nullptr) {
    return allocation.context.get() == &context || context.peers.contains(allocation.context->id);
  }
  const auto& open_to = allocation.pool != nullptr ? allocation.pool->open_to : allocation.open_to;
  return allocation.device == context.device || open_to[context.device];
}

/// The bytes from `address` to the end of its allocation, or of the mappings that follow it.
std::size_t room_from(const Allocation& allocation, CUdeviceptr address) {
  CUdeviceptr end = allocation.address() + allocation.size;
  while (allocation.kind == Memory::mapped) {
    const Allocation* next = allocation_at(end);
    if (next == nullptr || next->kind != Memory::mapped || !next->usable) break;
    end += next->size;
  }
  return end - address;
}

const char* objection(const Context* context, CUdeviceptr address, std::size_t bytes) {
  const Allocation* allocation = allocation_at(address);
  if (allocation == nullptr && bytes == 0) allocation = allocation_at(address - 1);
  if (allocation == nullptr) return context != nullptr ? "memory that CUDA does not know" : nullptr;
  if (!allocation->usable) {
    return allocation->ended ? "freed memory" : "memory that is not yet allocated in stream order";
  }
  if (allocation->freed_at.stream != nullptr && !allocation->freed_at.follows_running_operation()) {
    return "memory whose free is not ordered after it";
  }
  if (bytes > room_from(*allocation, address)) return "memory out of bounds";
  if (context != nullptr && !is_reachable(*allocation, *context)) {
    return "memory that its context cannot reach";
  }
  return nullptr;
}

}  // namespace

Allocation::Allocation(Memory memory, CUdevice on, std::size_t bytes, void* existing,
                       bool shareable)
    : kind(memory),
      device(on),
      size(bytes),
      owns_data(existing == nullptr),
      whole_pages(shareable),
      data(existing ? existing : host_memory(bytes, shareable)) {
  the<Heap>().by_address[address()] = this;
}

Allocation::~Allocation() {
  the<Heap>().by_address.erase(address());
  if (!owns_data) return;
  if (file >= 0) {
    const int unshared = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(data, size, PROT_READ | PROT_WRITE, unshared, -1, 0) == MAP_FAILED) std::abort();
    close(file);
  }
  if (size >= mapped_size) {
    munmap(data, size + 4096);
  } else {
    ASAN_UNPOISON_MEMORY_REGION(data, size);
    std::free(data);
  }
}

void Allocation::begin() {
  if (usable) return;
  usable = true;
  ended = false;
  self_ = shared_from_this();
  account(*this, 1);
  if (!owns_data || size >= mapped_size) return;
  ASAN_UNPOISON_MEMORY_REGION(data, size);
  std::memset(data, 0xcd, size);
}

void Allocation::end() {
  if (!usable) return;
  usable = false;
  ended = true;
  freed_at = {};
  account(*this, -1);
  Ref<Allocation> self = std::move(self_);
  if (!owns_data) return;
  if (size >= mapped_size) {
    madvise(data, size, MADV_DONTNEED);
  } else {
    std::memset(data, 0xdd, size);
    ASAN_POISON_MEMORY_REGION(data, size);
  }
  quarantine(std::move(self));
}

Allocation* allocation_at(CUdeviceptr address) {
  auto entry = the<Heap>().by_address.upper_bound(address);
  if (entry == the<Heap>().by_address.begin()) return nullptr;
  --entry;
  return address - entry->first < entry->second->size ? entry->second : nullptr;
}

Allocation* operand_at(CUdeviceptr address, std::size_t bytes) {
  require(address != 0);
  Allocation* allocation = allocation_at(address);
  if (allocation == nullptr) return nullptr;
  if (!allocation->outstanding && allocation->kind != Memory::graph) {
    refuse("freed memory", CUDA_ERROR_INVALID_VALUE);
  }
  require(bytes <= room_from(*allocation, address));
  return allocation;
}

bool may_touch(const std::string& who, const Context* context, CUdeviceptr address,
               std::size_t bytes) {
  const char* problem = objection(context, address, bytes);
  if (problem != nullptr) violation(who + " touches " + problem);
  return problem == nullptr;
}

std::size_t free_memory(CUdevice device) { return total_memory(device) - the<Heap>().used[device]; }

void take_memory(CUdevice device, std::size_t bytes) {
  if (bytes > free_memory(device)) {
    for (const auto& [handle, pool] : the<Table<Pool>>()) pool->trim(0);
  }
  require(bytes <= free_memory(device), CUDA_ERROR_OUT_OF_MEMORY);
  the<Heap>().used[device] += bytes;
}

void give_memory(CUdevice device, std::size_t bytes) { the<Heap>().used[device] -= bytes; }

std::size_t destroy_memory(const Context& context) {
  std::vector<Ref<Allocation>> owned;
  for (const auto& [address, allocation] : the<Heap>().by_address) {
    if (allocation->usable && allocation->context.get() == &context) {
      owned.push_back(allocation->shared_from_this());
    }
  }
  std::size_t callers = 0;
  for (const Ref<Allocation>& allocation : owned) {
    callers += allocation->kind != Memory::registered && allocation->kind != Memory::variable;
    allocation->outstanding = false;
    allocation->end();
  }
  return callers;
}

}  // namespace test_driver
