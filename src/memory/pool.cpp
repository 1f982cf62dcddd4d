#include <safecu/memory/pool.hpp>

#include "device/states.hpp"
#include "memory/pool_reuse.hpp"
#include "memory/pool_state.hpp"
#include "resource/pool_memory.hpp"
#include "resource/registry.hpp"

namespace safecu {

using namespace detail;

namespace {

Result<CUmemoryPool> enter(const Ref<PoolState>& state, Scope& scope) {
  const PoolState* pool = SAFECU_TRY(live(state, "MemoryPool"));
  SAFECU_TRY(scope.enter_relaxed(pool->context()->native()));
  return pool->native;
}

Result<std::size_t> read(CUmemoryPool pool, CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  SAFECU_TRY(check(api().MemPoolGetAttribute(pool, attribute, &value), "reading a pool's figures"));
  return value;
}

Result<void> write(CUmemoryPool pool, CUmemPool_attribute attribute, cuuint64_t value) {
  return check(api().MemPoolSetAttribute(pool, attribute, &value), "changing a pool's settings");
}

/// In a lost context there is nothing left to confirm.
CUresult confirm_frees(Timeline& timeline) {
  const Result<void> seen = timeline.confirm_frees();
  return seen || is_fatal(seen.error().driver_code()) ? CUDA_SUCCESS : seen.error().driver_code();
}

}  // namespace

PoolState::PoolState(Ref<Context> context, CUmemoryPool pool)
    : Resource(std::move(context)), native(pool), owned(false) {}

PoolState::PoolState(Ref<Context> context, CUmemoryPool pool, std::size_t max_size)
    : Resource(std::move(context)), native(pool), owned(true), max_size_(max_size) {
  registry<PoolState>().add(*this);
}

PoolState::~PoolState() { registry<PoolState>().remove(*this); }

// A trim keeps the memory of outstanding frees, and driver 580 crashes if their pool is destroyed.
// So a pool outlives the frees of its buffers. The driver counts a free as outstanding until a
// synchronization with its stream has seen it end: a query, a trim or a synchronization with
// another stream will not do.
CUresult PoolState::release() noexcept {
  if (!owned) return CUDA_SUCCESS;
  CUresult result = CUDA_SUCCESS;
  for_each_timeline([&](Timeline& timeline) {
    if (result == CUDA_SUCCESS) result = confirm_frees(timeline);
  });
  if (result != CUDA_SUCCESS) return result;

  // A threshold of 0 returns to the device whatever raw calls still hold and free later.
  cuuint64_t none = 0;
  result = api().MemPoolSetAttribute(native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &none);
  if (result == CUDA_SUCCESS) result = api().MemPoolTrimTo(native, 0);
  bool as_new = open_to == 0 && !exposed;
  for (const auto bytes :
       {CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT}) {
    cuuint64_t value = 0;
    if (result == CUDA_SUCCESS) result = api().MemPoolGetAttribute(native, bytes, &value);
    as_new = as_new && value == 0;
  }
  if (result != CUDA_SUCCESS) return result;
  retire_pool(native, {.ordinal = context()->ordinal(), .max_size = max_size_}, as_new);
  return CUDA_SUCCESS;
}

void PoolState::forget(Timeline& timeline) noexcept {
  undo([&] { return confirm_frees(timeline); }, "confirming a pool's frees");
}

std::vector<Ref<PoolState>> PoolState::owned_on(int ordinal) {
  std::vector<Ref<PoolState>> found = registry<PoolState>().all();
  std::erase_if(found, [&](const auto& pool) { return pool->context()->ordinal() != ordinal; });
  return found;
}

Result<MemoryPool> MemoryPool::create(const Device& device, const MemoryPoolOptions& options) {
  SAFECU_TRY(require_pools(*context_of(device), "a MemoryPool"));
  serve_drops();
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  const CUmemoryPool native =
      SAFECU_TRY(obtain_pool({.ordinal = device.ordinal(), .max_size = options.max_size}));
  MemoryPool pool(make_ref<PoolState>(context_of(device), native, options.max_size));
  SAFECU_TRY(pool.reset_peaks());
  SAFECU_TRY(write(native, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, options.release_threshold));
  return pool;
}

Result<MemoryPool> MemoryPool::current(const Device& device) {
  SAFECU_TRY(require_pools(*context_of(device), "a MemoryPool"));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  CUmemoryPool native = nullptr;
  SAFECU_TRY(check(api().DeviceGetMemPool(&native, device.ordinal()), "finding the pool of device ",
                   device.ordinal()));
  return MemoryPool(make_ref<PoolState>(context_of(device), native));
}

Result<MemoryPoolStatistics> MemoryPool::statistics() const {
  Scope scope;
  const CUmemoryPool pool = SAFECU_TRY(enter(state_, scope));
  MemoryPoolStatistics statistics;
  statistics.used_bytes = SAFECU_TRY(read(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
  statistics.reserved_bytes = SAFECU_TRY(read(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
  statistics.peak_used_bytes = SAFECU_TRY(read(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH));
  statistics.peak_reserved_bytes = SAFECU_TRY(read(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH));
  return statistics;
}

Result<void> MemoryPool::reset_peaks() const {
  Scope scope;
  const CUmemoryPool pool = SAFECU_TRY(enter(state_, scope));
  SAFECU_TRY(write(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0));
  return write(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0);
}

Result<std::size_t> MemoryPool::release_threshold() const {
  Scope scope;
  return read(SAFECU_TRY(enter(state_, scope)), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
}

Result<void> MemoryPool::set_release_threshold(std::size_t bytes) const {
  Scope scope;
  const CUmemoryPool pool = SAFECU_TRY(enter(state_, scope));
  return check(set_users_threshold(pool, state_->context()->ordinal(), bytes),
               "changing a pool's settings");
}

Result<void> MemoryPool::trim(std::size_t keep_bytes) const {
  serve_drops();
  Scope scope;
  return check(api().MemPoolTrimTo(SAFECU_TRY(enter(state_, scope)), keep_bytes),
               "trimming a pool to ", keep_bytes, " bytes");
}

Result<void> MemoryPool::enable_access_from(const Device& peer) const {
  Scope scope;
  const CUmemoryPool pool = SAFECU_TRY(enter(state_, scope));
  if (peer.ordinal() >= 64) {
    return fail(Errc::not_supported, "a pool can be opened to devices 0 to 63 only");
  }
  SAFECU_TRY(require_pools(*context_of(peer), "access to a pool"));
  SAFECU_TRY(grant_pool_access(pool, peer.ordinal()));
  state_->open_to |= std::uint64_t{1} << peer.ordinal();
  return {};
}

CUmemoryPool MemoryPool::native_handle() const noexcept {
  if (!state_) return nullptr;
  state_->exposed = true;
  return state_->native;
}

}  // namespace safecu
