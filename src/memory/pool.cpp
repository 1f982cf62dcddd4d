#include <sched.h>

#include <safecu/memory/pool.hpp>

#include "device/states.hpp"
#include "memory/host_access.hpp"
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

Result<CUmemPool_attribute> attribute_of(PoolReuse policy) {
  if (policy < PoolReuse::follow_event_dependencies ||
      policy > PoolReuse::allow_internal_dependencies) {
    return fail(Errc::invalid_argument, static_cast<int>(policy), " is not a PoolReuse");
  }
  return static_cast<CUmemPool_attribute>(policy);
}

/// Pools take a NUMA node by its number only.
Result<MemoryLocation> with_numbered_node(MemoryLocation location) {
  const CUmemLocation checked = SAFECU_TRY(native_location(location));
  if (location.type != MemoryLocation::Type::host_numa_current) {
    return MemoryLocation{location.type, checked.id};
  }
  unsigned node = 0;
  if (getcpu(nullptr, &node) != 0) return errno_failure("finding the thread's NUMA node");
  return MemoryLocation::host_numa(static_cast<int>(node));
}

Result<MemoryLocation> place_pinned_pool(const Context& context, MemoryLocation location) {
  if (location.type == MemoryLocation::Type::device) {
    return fail(Errc::invalid_argument, "pinned memory cannot be placed on a device");
  }
  if (api().version >= 12090) {  // Older drivers only tell by refusing the pool.
    SAFECU_TRY(require_feature(context, DeviceAttribute::host_numa_memory_pools_supported));
  }
  if (location.type == MemoryLocation::Type::host_numa) return location;
  int nearest = 0;
  SAFECU_TRY(check(
      api().DeviceGetAttribute(&nearest, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, context.ordinal())));
  return MemoryLocation::host_numa(std::max(nearest, 0));
}

Result<PoolShape> shape_of(const Context& context, const MemoryPoolOptions& options) {
  PoolShape shape{context.ordinal(), options.max_size, options.kind,
                  SAFECU_TRY(with_numbered_node(options.location)), options.ipc_enabled};
  if (options.kind == MemoryKind::pinned) {
    shape.location = SAFECU_TRY(place_pinned_pool(context, shape.location));
  } else if (options.kind == MemoryKind::managed) {
    if (options.max_size != 0 || options.ipc_enabled) {
      return fail(Errc::invalid_argument, "managed memory takes no max_size and no ipc_enabled");
    }
    SAFECU_TRY(require_driver(13000, "a pool of managed memory"));
    SAFECU_TRY(require_concurrent_access(context, "a pool of managed memory"));
  } else if (options.kind != MemoryKind::pool) {
    return fail(Errc::invalid_argument, "its kind must be pool, pinned or managed");
  } else if (options.location != MemoryLocation()) {
    return fail(Errc::invalid_argument, "only pinned and managed memory take a location");
  }
  if (options.ipc_enabled) {
    SAFECU_TRY(require_feature(context, DeviceAttribute::mempool_supported_handle_types));
  }
  return shape;
}

}  // namespace

PoolState::PoolState(Ref<Context> context, CUmemoryPool pool)
    : Resource(std::move(context)), native(pool), owned(false) {}

PoolState::PoolState(Ref<Context> context, CUmemoryPool pool, const PoolShape& shape)
    : Resource(std::move(context)), native(pool), owned(true), shape_(shape) {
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
  if (result == CUDA_SUCCESS) result = confirm_host_frees();
  if (result != CUDA_SUCCESS) return result;
  // The driver does not trim a shared pool, so keeping it would keep all its memory.
  if (shape_.ipc_enabled) return api().MemPoolDestroy(native);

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
  retire_pool(native, shape_, as_new);
  return CUDA_SUCCESS;
}

// Destroying a pool is safest while no host callback can run: see pool_reuse.hpp.
Blocking PoolState::blocking() const noexcept {
  return shape_.ipc_enabled ? Blocking::plain : Blocking::no;
}

CUresult PoolState::confirm_host_frees() const {
  const CUstream idle = context()->pool_stream();
  if (kind() == MemoryKind::pool || idle == nullptr) return CUDA_SUCCESS;
  const CUresult result = api().StreamSynchronize(idle);
  return is_fatal(result) ? CUDA_SUCCESS : result;
}

Result<void> PoolState::share() {
  if (getentropy(&ipc_id_, sizeof ipc_id_) != 0) return errno_failure("numbering a shared pool");
  int fd = -1;
  SAFECU_TRY(check(api().MemPoolExportToShareableHandle(
                       &fd, native, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                   "opening a shared pool's file"));
  ipc_file_ = OwnedFile(fd);
  return {};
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
  serve_drops({.blocking = options.ipc_enabled ? WaitPolicy::when_idle : WaitPolicy::never,
               .only = Blocking::plain});
  const Ref<Context>& context = context_of(device);
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  const PoolShape shape = SAFECU_TRY(during(shape_of(*context, options), "creating a pool"));
  if (shape.kind != MemoryKind::pool) SAFECU_TRY(context->prepare_pools());
  const CUmemoryPool native = SAFECU_TRY(obtain_pool(shape));
  MemoryPool pool(make_ref<PoolState>(context, native, shape));
  // At first only the host can reach such memory.
  if (shape.kind == MemoryKind::pinned) SAFECU_TRY(grant_pool_access(native, shape.ordinal));
  if (shape.ipc_enabled) SAFECU_TRY(pool.state_->share());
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

Result<bool> MemoryPool::reuse(PoolReuse policy) const {
  Scope scope;
  const CUmemoryPool pool = SAFECU_TRY(enter(state_, scope));
  int allowed = 0;
  SAFECU_TRY(check(api().MemPoolGetAttribute(pool, SAFECU_TRY(attribute_of(policy)), &allowed),
                   "reading a pool's settings"));
  return allowed != 0;
}

Result<void> MemoryPool::set_reuse(PoolReuse policy, bool allowed) const {
  Scope scope;
  const CUmemoryPool pool = SAFECU_TRY(enter(state_, scope));
  const CUmemPool_attribute attribute = SAFECU_TRY(attribute_of(policy));
  int value = allowed ? 1 : 0;
  state_->exposed = true;
  return check(api().MemPoolSetAttribute(pool, attribute, &value), "changing a pool's settings");
}

Result<void> MemoryPool::trim(std::size_t keep_bytes) const {
  serve_drops();
  Scope scope;
  const CUmemoryPool pool = SAFECU_TRY(enter(state_, scope));
  CUresult result = state_->confirm_host_frees();
  if (result == CUDA_SUCCESS) result = api().MemPoolTrimTo(pool, keep_bytes);
  return check(result, "trimming a pool to ", keep_bytes, " bytes");
}

Result<void> MemoryPool::enable_access_from(const Device& peer) const {
  Scope scope;
  const CUmemoryPool pool = SAFECU_TRY(enter(state_, scope));
  if (state_->kind() == MemoryKind::managed) return {};  // Every device reaches it.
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
