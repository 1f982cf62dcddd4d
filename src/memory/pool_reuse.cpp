#include "memory/pool_reuse.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "resource/drop.hpp"
#include "resource/pool_memory.hpp"

namespace safecu::detail {
namespace {

/// A pool is destroyed only when this many that retired after it are waiting too.
constexpr std::size_t most_kept = 32;

struct Retired {
  CUmemoryPool pool;
  PoolShape shape;
  bool reusable;
};

struct RetiredPools {
  std::mutex mutex;
  std::deque<Retired> oldest_first;
};

CUmemoryPool take_reusable(const PoolShape& shape) {
  auto& [mutex, pools] = immortal<RetiredPools>();
  const std::lock_guard lock(mutex);
  const auto found = std::ranges::find_if(
      pools, [&](const Retired& each) { return each.reusable && each.shape == shape; });
  if (found == pools.end()) return nullptr;
  const CUmemoryPool pool = found->pool;
  pools.erase(found);
  return pool;
}

CUmemoryPool take_surplus() {
  auto& [mutex, pools] = immortal<RetiredPools>();
  const std::lock_guard lock(mutex);
  if (pools.size() <= most_kept) return nullptr;
  const CUmemoryPool pool = pools.front().pool;
  remove_known_pool(pool, pools.front().shape.ordinal);
  pools.pop_front();
  return pool;
}

}  // namespace

Result<CUmemoryPool> obtain_pool(const PoolShape& shape) {
  if (const CUmemoryPool pool = take_reusable(shape)) return pool;
  // Here and not in retire_pool, where a burst of drops would destroy pools that were just in use.
  while (const CUmemoryPool surplus = take_surplus()) {
    undo([&] { return api().MemPoolDestroy(surplus); }, "destroying a dropped pool");
  }
  CUmemPoolProps properties{};
  properties.allocType = shape.kind == MemoryKind::managed ? CU_MEM_ALLOCATION_TYPE_MANAGED
                                                           : CU_MEM_ALLOCATION_TYPE_PINNED;
  const MemoryLocation location = shape.kind == MemoryKind::pool
                                      ? MemoryLocation{MemoryLocation::Type::device, shape.ordinal}
                                      : shape.location;
  properties.location.type = static_cast<CUmemLocationType>(location.type);
  properties.location.id = location.id;
  if (shape.ipc_enabled) properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.maxSize = shape.max_size;
  CUmemoryPool pool = nullptr;
  const auto limit = [&] {
    return shape.max_size != 0 ? text(" of at most ", shape.max_size, " bytes") : std::string();
  };
  const auto node = [&] {
    const bool has_node = location.type == MemoryLocation::Type::host_numa;
    return has_node ? text(" and NUMA node ", location.id) : std::string();
  };
  SAFECU_TRY(check(api().MemPoolCreate(&pool, &properties), "creating a pool", limit, " on device ",
                   shape.ordinal, node));
  if (!shape.ipc_enabled) add_known_pool(pool, shape.ordinal);
  return pool;
}

void retire_pool(CUmemoryPool pool, const PoolShape& shape, bool reusable) {
  auto& [mutex, pools] = immortal<RetiredPools>();
  const std::lock_guard lock(mutex);
  pools.push_back({.pool = pool, .shape = shape, .reusable = reusable});
}

}  // namespace safecu::detail
