#include <array>
#include <safecu/memory/query.hpp>

#include "core/table.hpp"
#include "device/states.hpp"
#include "memory/address_index.hpp"
#include "memory/pool_state.hpp"
#include "memory/usage.hpp"
#include "memory/virtual_range.hpp"
#include "resource/room.hpp"

namespace safecu {

using namespace detail;

namespace {

Failure unknown_address() {
  return fail(Errc::not_found, "it is ordinary host memory, or has been freed");
}

/// The driver would give one chunk.
std::optional<AllocationInfo> in_virtual_buffer(CUdeviceptr address) {
  AddressIndex::Reader reader;
  const Allocation* found = reader.find(address);
  const VirtualRange* range = found != nullptr ? found->source().range : nullptr;
  if (range == nullptr) return std::nullopt;
  const std::size_t offset = address - range->base();
  const std::size_t size = range->size();
  return AllocationInfo{range->base(), offset < size ? size : range->mapped(), offset,
                        MemoryKind::virtual_memory, range->context()->ordinal()};
}

Result<AllocationInfo> look_up(CUdeviceptr address) {
  SAFECU_TRY(open_driver());
  if (const std::optional<AllocationInfo> info = in_virtual_buffer(address)) {
    if (info->offset < info->size) return *info;
    return fail(Errc::not_found, "it lies ", info->offset, " bytes into a VirtualBuffer that has ",
                info->size, " bytes of memory");
  }
  unsigned type = 0;
  unsigned managed = 0;
  int ordinal = -1;
  CUmemoryPool pool = nullptr;
  CUcontext owner = nullptr;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                   CU_POINTER_ATTRIBUTE_CONTEXT};
  std::array<void*, names.size()> values{&type, &managed, &ordinal, &pool, &owner};
  if (address != 0) {
    SAFECU_TRY(
        check(api().PointerGetAttributes(names.size(), names.data(), values.data(), address)));
  }
  if (type == 0) return unknown_address();

  AllocationInfo info;
  info.device_ordinal = ordinal;
  if (pool != nullptr) info.kind = MemoryKind::pool;
  if (type == CU_MEMORYTYPE_HOST) info.kind = MemoryKind::pinned;
  if (managed != 0) info.kind = MemoryKind::managed;

  // The range query needs a context, and pool memory has none of its own.
  Ref<Context> primary;
  if (owner == nullptr) SAFECU_TRY(check(api().CtxGetCurrent(&owner)));
  if (owner == nullptr) {
    primary = SAFECU_TRY(Context::primary(std::max(ordinal, 0)));
    owner = primary->native();
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(owner));
  const CUresult result = api().MemGetAddressRange(&info.base, &info.size, address);
  if (result == CUDA_ERROR_NOT_FOUND) return unknown_address();
  SAFECU_TRY(check(result));
  AddressIndex::Reader reader;
  const Allocation* own = reader.find(address);
  if (own != nullptr && own->is_scratch()) {
    info.base = own->memory().address;
    info.size = own->memory().size;
  }
  // The driver calls a pool's managed memory device memory, and ties its pinned memory to no
  // device.
  if (own != nullptr && own->source().pool != nullptr) {
    info.kind = own->memory().kind;
    info.device_ordinal = own->context()->ordinal();
  }
  info.offset = address - info.base;
  return info;
}

Result<MemoryPoolStatistics> sum_pools(const Device& device) {
  std::vector<MemoryPool> pools;
  pools.push_back(SAFECU_TRY(MemoryPool::current(device)));
  for (Ref<PoolState>& pool : PoolState::owned_on(device.ordinal())) {
    if (pool->kind() != MemoryKind::pool || pool->native == pools.front().native_handle()) continue;
    pools.push_back(Access::make<MemoryPool>(std::move(pool)));
  }
  MemoryPoolStatistics sum;
  for (const MemoryPool& pool : pools) {
    const MemoryPoolStatistics one = SAFECU_TRY(pool.statistics());
    sum.used_bytes += one.used_bytes;
    sum.reserved_bytes += one.reserved_bytes;
    sum.peak_used_bytes += one.peak_used_bytes;
    sum.peak_reserved_bytes += one.peak_reserved_bytes;
  }
  return sum;
}

}  // namespace

Result<AllocationInfo> allocation_info(CUdeviceptr address) {
  return during(look_up(address), "finding the allocation at ",
                reinterpret_cast<const void*>(address));
}

Result<MemoryReport> memory_report(const Device& device) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  MemoryReport report;
  const MemoryInfo info = SAFECU_TRY(device.memory_info());
  report.total_bytes = info.total_bytes;
  report.used_bytes = info.total_bytes - info.free_bytes;

  const Usage usage = usage_on(device.ordinal());
  report.buffer_count = usage.count;
  report.pool_buffer_bytes = usage.of(CountedAs::pool);
  report.plain_buffer_bytes = usage.of(CountedAs::plain);
  report.virtual_buffer_bytes = usage.of(CountedAs::virtual_memory);
  report.pinned_buffer_bytes = usage.of(CountedAs::pinned);
  report.managed_buffer_bytes = usage.of(CountedAs::managed);
  report.imported_buffer_bytes = usage.of(CountedAs::imported);
  report.resource_buffer_bytes = usage.of(CountedAs::resource);
  if (context_of(device)->limits().memory_pools != 0) {
    report.pools = SAFECU_TRY(sum_pools(device));
    report.graph_bytes = SAFECU_TRY(reserved_for_graphs(device.ordinal()));
  }

  report.estimated_local_bytes = SAFECU_TRY(device.limit(ContextLimit::stack_size)) *
                                 context_of(device)->limits().resident_threads();
  report.estimated_heap_bytes = SAFECU_TRY(device.limit(ContextLimit::malloc_heap_size));

  const std::uint64_t explained = report.pools.reserved_bytes + report.plain_buffer_bytes +
                                  report.virtual_buffer_bytes + report.graph_bytes +
                                  report.estimated_local_bytes + report.estimated_heap_bytes;
  report.other_bytes = report.used_bytes - std::min(report.used_bytes, explained);
  return report;
}

std::string to_string(const MemoryReport& report) {
  return aligned({
      {"total", bytes_text(report.total_bytes)},
      {"used", bytes_text(report.used_bytes)},
      {"  pools, reserved", bytes_text(report.pools.reserved_bytes)},
      {"    used", bytes_text(report.pools.used_bytes)},
      {"      by safecu's buffers", bytes_text(report.pool_buffer_bytes)},
      {"    peak used", bytes_text(report.pools.peak_used_bytes)},
      {"    peak reserved", bytes_text(report.pools.peak_reserved_bytes)},
      {"  safecu's plain buffers", bytes_text(report.plain_buffer_bytes)},
      {"  virtual buffers", bytes_text(report.virtual_buffer_bytes)},
      {"  graph memory", bytes_text(report.graph_bytes)},
      {"  local memory (estimate)", bytes_text(report.estimated_local_bytes)},
      {"  device heap (estimate)", bytes_text(report.estimated_heap_bytes)},
      {"  context and others", bytes_text(report.other_bytes)},
      {"live buffers", text(report.buffer_count)},
      {"pinned buffers", bytes_text(report.pinned_buffer_bytes)},
      {"managed buffers", bytes_text(report.managed_buffer_bytes)},
      {"imported buffers", bytes_text(report.imported_buffer_bytes)},
      {"from memory resources", bytes_text(report.resource_buffer_bytes)},
  });
}

std::string_view to_string(MemoryKind kind) noexcept {
  constexpr auto names =
      std::to_array<std::string_view>({"plain", "pool", "pinned", "managed", "virtual_memory"});
  const auto index = static_cast<std::size_t>(kind);
  return index < names.size() ? names[index] : "unknown";
}

Result<MemoryPoolStatistics> graph_memory_statistics(const Device& device) {
  MemoryPoolStatistics statistics;
  if (context_of(device)->limits().memory_pools == 0) return statistics;
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  for (const auto& [bytes, attribute] :
       {std::pair(&statistics.used_bytes, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT),
        {&statistics.reserved_bytes, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT},
        {&statistics.peak_used_bytes, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH},
        {&statistics.peak_reserved_bytes, CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH}}) {
    SAFECU_TRY(check(api().DeviceGetGraphMemAttribute(device.ordinal(), attribute, bytes),
                     "reading the graph memory of device ", device.ordinal()));
  }
  return statistics;
}

Result<void> reset_graph_memory_peaks(const Device& device) {
  if (context_of(device)->limits().memory_pools == 0) return {};
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  for (const auto peak : {CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH}) {
    cuuint64_t zero = 0;
    SAFECU_TRY(check(api().DeviceSetGraphMemAttribute(device.ordinal(), peak, &zero),
                     "resetting the peaks of graph memory on device ", device.ordinal()));
  }
  return {};
}

Result<void> trim_graph_memory(const Device& device) {
  if (context_of(device)->limits().memory_pools == 0) return {};
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  return check(api().DeviceGraphMemTrim(device.ordinal()), "trimming the graph memory of device ",
               device.ordinal());
}

}  // namespace safecu
