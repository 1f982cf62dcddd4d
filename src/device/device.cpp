#include <array>
#include <safecu/device/properties.hpp>
#include <safecu/device/unsafe.hpp>

#include "device/states.hpp"
#include "resource/room.hpp"
#include "resource/unload.hpp"

namespace safecu {

using namespace detail;

namespace {

Result<Device> device_over(Result<Ref<Context>> context) {
  return Access::make<Device>(SAFECU_TRY(std::move(context)));
}

Result<const char*> limit_name(ContextLimit limit) {
  switch (limit) {
    case ContextLimit::stack_size:
      return "stack_size";
    case ContextLimit::printf_fifo_size:
      return "printf_fifo_size";
    case ContextLimit::malloc_heap_size:
      return "malloc_heap_size";
  }
  return fail(Errc::invalid_argument, static_cast<int>(limit), " is not a ContextLimit");
}

Result<void> enable_peer(Context& context, const Context& peer) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context.native()));
  const CUresult enabled = api().CtxEnablePeerAccess(peer.native(), 0);
  if (enabled != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) SAFECU_TRY(check(enabled));
  // That covers plain memory alone: each pool has its own list.
  if (peer.limits().memory_pools != 0 && context.limits().memory_pools != 0) {
    CUmemoryPool pool = nullptr;
    SAFECU_TRY(check(api().DeviceGetMemPool(&pool, peer.ordinal())));
    SAFECU_TRY(grant_pool_access(pool, context.ordinal()));
  }
  context.add_peer(peer);
  return {};
}

}  // namespace

Result<void> detail::synchronize(const Context& context) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context.native()));
  std::vector<Fence> fences;
  Split split;
  for (Ref<Timeline>& timeline : Timeline::all()) {
    if (timeline->context()->id() != context.id()) continue;
    SAFECU_TRY(split.add(*timeline, "a sync of the device"));
    if (SAFECU_TRY(timeline->stream_is_capturing())) {
      return fail(Errc::invalid_state,
                  "one of its streams is capturing, and this would invalidate the capture");
    }
    const Position position =
        timeline->is_green() ? timeline->fence_after_raw_work() : timeline->fence();
    fences.push_back({std::move(timeline), position});
  }
  const HostWait wait([&](StreamRaces& races) { return races.end_of_context(context.id()); });
  SAFECU_TRY(check(api().CtxSynchronize()));
  // With driver 580, that waits for kernels on a green context's streams, but not for graphs.
  for (const Fence& fence : fences) {
    if (fence.timeline->is_green()) SAFECU_TRY(fence.timeline->wait(fence.position));
  }
  wait.succeeded();
  for (const Fence& fence : fences) fence.timeline->advance(fence.position);
  return {};
}

Result<void> detail::check_cache_config(FunctionCache config) {
  if (config >= FunctionCache::prefer_none && config <= FunctionCache::prefer_equal) return {};
  return fail(Errc::invalid_argument, static_cast<int>(config), " is not a FunctionCache");
}

Result<void> detail::require_feature(const Context& context, DeviceAttribute attribute) {
  int value = 0;
  SAFECU_TRY(check(api().DeviceGetAttribute(&value, static_cast<CUdevice_attribute>(attribute),
                                            context.ordinal())));
  if (value != 0) return {};
  return fail(Errc::not_supported, "it needs ", to_string(attribute), ", which device ",
              context.ordinal(), " lacks");
}

Result<void> detail::require_peer(int ordinal, int home) {
  int can = 0;
  SAFECU_TRY(check(api().DeviceCanAccessPeer(&can, ordinal, home)));
  if (can != 0) return {};
  return fail(Errc::not_supported, "device ", ordinal, " cannot access the memory of device ",
              home);
}

Result<void> detail::grant_pool_access(CUmemoryPool pool, int ordinal) {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = ordinal;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return check(api().MemPoolSetAccess(pool, &access, 1), "opening a pool to device ", ordinal);
}

Result<void> detail::in_context(const Device& device, const Callback& callback) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  return callback.call(callback.object.get());
}

Result<int> driver_version() {
  SAFECU_TRY(open_driver());
  return api().version;
}

Device::Device(Ref<Context> context) noexcept
    : state_(std::move(context)), ordinal_(state_->ordinal()) {}

Result<Device> Device::open(int ordinal) {
  SAFECU_TRY(open_driver());
  serve_drops();
  return during(device_over(Context::primary(ordinal)), "opening device ", ordinal);
}

Result<Device> Device::current() {
  SAFECU_TRY(open_driver());
  return open(SAFECU_TRY(default_ordinal(0)));
}

Result<std::vector<Device>> Device::all() {
  std::vector<Device> devices;
  for (const int total = SAFECU_TRY(count()); std::ssize(devices) < total;) {
    devices.push_back(SAFECU_TRY(open(static_cast<int>(devices.size()))));
  }
  return devices;
}

Result<int> Device::count() {
  SAFECU_TRY(open_driver());
  return api().device_count;
}

ComputeCapability Device::compute_capability() const noexcept {
  return {state_->limits().major, state_->limits().minor};
}

Result<std::string> Device::name() const {
  SAFECU_TRY(may_call_driver());
  std::array<char, 256> name{};
  SAFECU_TRY(check(api().DeviceGetName(name.data(), name.size() - 1, ordinal_),
                   "reading the name of device ", ordinal_));
  return name.data();
}

Result<std::string> Device::uuid() const {
  SAFECU_TRY(may_call_driver());
  CUuuid uuid{};
  SAFECU_TRY(check(api().DeviceGetUuid(&uuid, ordinal_), "reading the UUID of device ", ordinal_));
  constexpr std::string_view digits = "0123456789abcdef";
  std::string out;
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) out += '-';
    const auto byte = static_cast<unsigned char>(uuid.bytes[i]);
    out += {digits[byte / 16], digits[byte % 16]};
  }
  return out;
}

Result<std::string> Device::pci_bus_id() const {
  SAFECU_TRY(may_call_driver());
  std::array<char, 32> id{};
  SAFECU_TRY(check(api().DeviceGetPCIBusId(id.data(), id.size() - 1, ordinal_),
                   "reading the PCI address of device ", ordinal_));
  return id.data();
}

DeviceProperties Device::properties() const noexcept { return DeviceProperties(ordinal_); }

Result<MemoryInfo> Device::memory_info() const {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(native_handle()));
  MemoryInfo info;
  SAFECU_TRY(check(api().MemGetInfo(&info.free_bytes, &info.total_bytes),
                   "reading the free memory of device ", ordinal_));
  return info;
}

Result<std::size_t> Device::limit(ContextLimit which) const {
  const char* name = SAFECU_TRY(limit_name(which));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(native_handle()));
  std::size_t value = 0;
  SAFECU_TRY(check(api().CtxGetLimit(&value, static_cast<CUlimit>(which)), "reading ", name,
                   " of device ", ordinal_));
  return value;
}

Result<void> Device::set_limit(ContextLimit which, std::size_t value) const {
  const char* name = SAFECU_TRY(limit_name(which));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(native_handle()));
  return with_room(*state_, [&] {
    return check(api().CtxSetLimit(static_cast<CUlimit>(which), value), "setting ", name,
                 " of device ", ordinal_, " to ", value);
  });
}

Result<FunctionCache> Device::cache_config() const {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(native_handle()));
  CUfunc_cache config = CU_FUNC_CACHE_PREFER_NONE;
  SAFECU_TRY(
      check(api().CtxGetCacheConfig(&config), "reading the cache config of device ", ordinal_));
  return static_cast<FunctionCache>(config);
}

Result<void> Device::set_cache_config(FunctionCache config) const {
  SAFECU_TRY(check_cache_config(config));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(native_handle()));
  return check(api().CtxSetCacheConfig(static_cast<CUfunc_cache>(config)),
               "setting the cache config of device ", ordinal_);
}

Result<bool> Device::can_access_peer(const Device& peer) const {
  SAFECU_TRY(may_call_driver());
  if (peer.ordinal_ == ordinal_) return true;
  int can = 0;
  SAFECU_TRY(check(api().DeviceCanAccessPeer(&can, ordinal_, peer.ordinal_),
                   "asking whether device ", ordinal_, " can reach device ", peer.ordinal_));
  return can != 0;
}

Result<void> Device::enable_peer_access(const Device& peer) const {
  if (!SAFECU_TRY(can_access_peer(peer))) {
    return fail(Errc::not_supported, "device ", ordinal_, " has no path to the memory of device ",
                peer.ordinal_);
  }
  if (peer == *this) return {};
  return during(enable_peer(*state_, *peer.state_), "giving device ", ordinal_,
                " access to device ", peer.ordinal_);
}

Result<void> Device::set_current() const {
  SAFECU_TRY(may_call_driver());
  SAFECU_TRY(check(api().CtxSetCurrent(native_handle()), "making device ", ordinal_, " current"));
  static ThreadSlot current([](void* context) { static_cast<Shared*>(context)->drop_ref(); });
  state_->add_ref();
  Ref<Context>::adopt(static_cast<Shared*>(current.exchange(state_.shared())));  // Drops the old.
  return {};
}

Result<void> Device::sync() const {
  Result<void> result = synchronize(*state_);
  if (result) {
    serve_drops({.blocking = WaitPolicy::always, .context = state_.get()});
    result = state_->take_failure();
  }
  return during(std::move(result), "sync of device ", ordinal_);
}

CUcontext Device::native_handle() const noexcept { return state_->native(); }

Result<Device> unsafe::borrow_context(CUcontext context, KeepAlive keep) {
  return during(device_over(Context::wrap(context, std::move(keep), false)), "borrowing a context");
}

Result<Device> unsafe::adopt_context(CUcontext context, KeepAlive keep) {
  return during(device_over(Context::wrap(context, std::move(keep), true)), "adopting a context");
}

}  // namespace safecu
