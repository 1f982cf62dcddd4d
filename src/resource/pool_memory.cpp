#include "resource/pool_memory.hpp"

#include <mutex>
#include <vector>

#include "driver/scope.hpp"
#include "resource/handle.hpp"

namespace safecu::detail {
namespace {

/// The pools of one device.
struct DevicePools {
  std::mutex mutex;
  std::vector<CUmemoryPool> known;
  CUmemoryPool default_pool = nullptr;
  int contexts = 0;
  cuuint64_t idle_bytes = 0;
  cuuint64_t threshold = 0;  ///< As safecu last set it.
  bool is_users = false;

  /// Whether the default pool's threshold is safecu's to change.
  Result<bool> is_managed() {
    if (contexts == 0 || is_users) return false;
    cuuint64_t now = 0;
    SAFECU_TRY(
        check(api().MemPoolGetAttribute(default_pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &now)));
    is_users = now != threshold;
    return !is_users;
  }

  Result<void> set_threshold(cuuint64_t bytes) {
    SAFECU_TRY(
        check(api().MemPoolSetAttribute(default_pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes)));
    threshold = bytes;
    return {};
  }

  Result<void> follow_use() {
    if (!SAFECU_TRY(is_managed())) return {};
    cuuint64_t used = 0;
    SAFECU_TRY(
        check(api().MemPoolGetAttribute(default_pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used)));
    return set_threshold(used + idle_bytes);
  }

  Result<void> return_kept() {
    if (!SAFECU_TRY(is_managed())) return {};
    return check(api().MemPoolTrimTo(default_pool, 0), "trimming a default pool");
  }
};

DevicePools& pools_of(int ordinal) {
  struct All : std::vector<DevicePools> {
    All() : vector(api().device_count) {}
  };
  return immortal<All>()[ordinal];
}

}  // namespace

Result<void> begin_keeping_pool_memory(int ordinal) {
  DevicePools& pools = pools_of(ordinal);
  const std::lock_guard lock(pools.mutex);
  std::size_t free = 0;
  std::size_t total = 0;
  SAFECU_TRY(check(api().MemGetInfo(&free, &total)));
  SAFECU_TRY(check(api().DeviceGetDefaultMemPool(&pools.default_pool, ordinal)));
  pools.idle_bytes = total / idle_share;
  ++pools.contexts;
  Result<void> raised = pools.follow_use();
  if (!raised) --pools.contexts;
  return raised;
}

CUresult end_keeping_pool_memory(int ordinal) {
  DevicePools& pools = pools_of(ordinal);
  const std::lock_guard lock(pools.mutex);
  const auto restore = [&]() -> Result<void> {
    if (pools.contexts > 1 || !SAFECU_TRY(pools.is_managed())) return {};
    SAFECU_TRY(pools.set_threshold(0));
    return pools.return_kept();
  };
  const Result<void> restored = restore();
  if (!restored && !is_fatal(restored.error().driver_code())) return restored.error().driver_code();
  --pools.contexts;
  return CUDA_SUCCESS;
}

void follow_pool_use(int ordinal) noexcept {
  Scope scope;
  if (!scope.relax()) return;
  DevicePools& pools = pools_of(ordinal);
  const std::lock_guard lock(pools.mutex);
  static_cast<void>(pools.follow_use());  // The old threshold serves until the next step.
}

CUresult set_users_threshold(CUmemoryPool pool, int ordinal, std::size_t bytes) {
  DevicePools& pools = pools_of(ordinal);
  const std::lock_guard lock(pools.mutex);
  cuuint64_t value = bytes;
  CUresult result = api().DeviceGetDefaultMemPool(&pools.default_pool, ordinal);
  if (result == CUDA_SUCCESS) {
    result = api().MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &value);
  }
  if (result == CUDA_SUCCESS && pool == pools.default_pool) pools.is_users = true;
  return result;
}

Result<void> return_kept_pool_memory() {
  for (int ordinal = 0; ordinal < api().device_count; ++ordinal) {
    DevicePools& pools = pools_of(ordinal);
    const std::lock_guard lock(pools.mutex);
    if (pools.contexts == 0) continue;
    Scope scope;
    SAFECU_TRY(scope.relax());
    SAFECU_TRY(pools.return_kept());
  }
  return {};
}

void add_known_pool(CUmemoryPool pool, int ordinal) {
  DevicePools& pools = pools_of(ordinal);
  const std::lock_guard lock(pools.mutex);
  pools.known.push_back(pool);
}

void remove_known_pool(CUmemoryPool pool, int ordinal) {
  DevicePools& pools = pools_of(ordinal);
  const std::lock_guard lock(pools.mutex);
  std::erase(pools.known, pool);
}

// A failure here only leaves less room, which the caller finds out.
void trim_all_pools(int ordinal) {
  for (const auto find : {api().DeviceGetDefaultMemPool, api().DeviceGetMemPool}) {
    CUmemoryPool pool = nullptr;
    if (find(&pool, ordinal) == CUDA_SUCCESS) api().MemPoolTrimTo(pool, 0);
  }
  DevicePools& pools = pools_of(ordinal);
  const std::lock_guard lock(pools.mutex);
  for (const CUmemoryPool pool : pools.known) api().MemPoolTrimTo(pool, 0);
}

}  // namespace safecu::detail
