#include "resource/context.hpp"

#include <algorithm>

#include "resource/drop.hpp"
#include "resource/pool_memory.hpp"
#include "resource/registry.hpp"

namespace safecu::detail {
namespace {

Result<DeviceLimits> read_limits(CUdevice device) {
  DeviceLimits limits;
  for (const auto& [value, attribute] : std::initializer_list<std::pair<int*, CUdevice_attribute>>{
           {&limits.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
           {&limits.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
           {&limits.max_grid.at(0), CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X},
           {&limits.max_grid.at(1), CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y},
           {&limits.max_grid.at(2), CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z},
           {&limits.max_block.at(0), CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X},
           {&limits.max_block.at(1), CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y},
           {&limits.max_block.at(2), CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z},
           {&limits.max_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
           {&limits.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
           {&limits.threads_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
           {&limits.reads_host_pages,
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES},
           {&limits.memory_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED},
           {&limits.managed_memory, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY},
           {&limits.concurrent_managed_access, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS},
           {&limits.maps_host_memory, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY},
           {&limits.unified_addressing, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
           {&limits.clusters, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH},
           {&limits.cooperative, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH}}) {
    SAFECU_TRY(check(api().DeviceGetAttribute(value, attribute, device)));
  }
  SAFECU_TRY(
      check(api().CtxGetStreamPriorityRange(&limits.least_priority, &limits.greatest_priority)));
  return limits;
}

/// One retain of a primary context, given back unless a `Context` takes it over.
class PrimaryRetain {
 public:
  explicit PrimaryRetain(CUdevice device) : device_(device) {}
  PrimaryRetain(const PrimaryRetain&) = delete;
  PrimaryRetain& operator=(const PrimaryRetain&) = delete;
  ~PrimaryRetain() {
    if (held_) undo([&] { return api().DevicePrimaryCtxRelease(device_); }, "releasing a context");
  }

  Result<CUcontext> retain() {
    CUcontext context = nullptr;
    SAFECU_TRY(check(api().DevicePrimaryCtxRetain(&context, device_)));
    held_ = true;
    return context;
  }
  void hand_over() { held_ = false; }

 private:
  CUdevice device_;
  bool held_ = false;
};

}  // namespace

Result<Ref<Context>> Context::find_or_add(CUcontext native) {
  Scope scope;
  SAFECU_TRY(scope.enter(native));
  unsigned long long id = 0;
  CUdevice device = 0;
  SAFECU_TRY(check(api().CtxGetId(native, &id)));
  SAFECU_TRY(check(api().CtxGetDevice(&device)));
  const DeviceLimits limits = SAFECU_TRY(read_limits(device));

  return registry<Context>().find_or_add([&](const Context& other) { return other.id_ == id; },
                                         [&] { return new Context(native, id, device, limits); });
}

Ref<Context> Context::find(std::uint64_t id) {
  return registry<Context>().find([&](const Context& other) { return other.id_ == id; });
}

std::vector<Ref<Context>> Context::all() { return registry<Context>().all(); }

bool Context::take_ownership(Ownership ownership) {
  Ownership expected = Ownership::borrowed;
  return ownership_.compare_exchange_strong(expected, ownership);
}

Result<Ref<Context>> Context::primary(int ordinal) {
  SAFECU_TRY(open_driver());
  SAFECU_TRY(check_ordinal(ordinal));
  const auto is_open = [&](const Context& other) {
    return other.ordinal_ == ordinal && other.ownership_ == Ownership::primary;
  };
  if (auto open = registry<Context>().find(is_open)) return open;
  Scope scope;
  SAFECU_TRY(scope.relax());
  PrimaryRetain retain(ordinal);
  auto context = SAFECU_TRY(find_or_add(SAFECU_TRY(retain.retain())));
  if (context->take_ownership(Ownership::primary)) retain.hand_over();
  return context;
}

Result<Ref<Context>> Context::wrap(CUcontext native, KeepAlive keep, bool adopt) {
  SAFECU_TRY(open_driver());
  if (native == nullptr) return fail(Errc::invalid_argument, "the context is null");
  auto context = SAFECU_TRY(find_or_add(native));

  // The driver tells a primary context from others only by handing it out.
  unsigned flags = 0;
  int active = 0;
  SAFECU_TRY(check(api().DevicePrimaryCtxGetState(context->ordinal_, &flags, &active)));
  PrimaryRetain retain(context->ordinal_);
  const bool is_primary = active != 0 && SAFECU_TRY(retain.retain()) == native;

  if (adopt && is_primary) {
    return fail(Errc::invalid_argument, "a primary context cannot be adopted; borrow it");
  }
  if (adopt && !context->take_ownership(Ownership::adopted)) {
    return fail(Errc::invalid_argument, "the context has been adopted before");
  }
  if (is_primary && context->take_ownership(Ownership::primary)) retain.hand_over();

  const std::lock_guard lock(context->mutex_);
  const auto same_owner = [&](const UserObject& other) {
    return !other.get().owner_before(keep) && !keep.owner_before(other.get());
  };
  if (std::ranges::none_of(context->keep_, same_owner))
    context->keep_.emplace_back(std::move(keep));
  return context;
}

Context::~Context() {
  delete attachment_.load();
  registry<Context>().remove(*this);
}

Result<void> Context::prepare_pools() {
  if (limits_.memory_pools == 0 || pool_stream() != nullptr) return {};
  const std::lock_guard lock(preparing_);
  if (pool_stream() != nullptr) return {};
  if (!keeps_pool_memory_) SAFECU_TRY(begin_keeping_pool_memory(ordinal_));
  keeps_pool_memory_ = true;
  CUstream stream = nullptr;
  SAFECU_TRY(check(api().StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0)));
  pool_stream_.store(stream);
  return {};
}

Blocking Context::blocking() const noexcept {
  // Destroying an adopted context waits for whatever other code has queued in it.
  const bool blocks = attachment_ != nullptr || ownership_ == Ownership::adopted;
  return blocks ? Blocking::context : Blocking::no;
}

CUresult Context::release_own_objects() {
  const auto failed = [](CUresult result) { return result != CUDA_SUCCESS && !is_fatal(result); };
  if (attachment_ == nullptr && !keeps_pool_memory_) return CUDA_SUCCESS;
  Scope scope;
  if (const auto entered = scope.enter(native_); !entered) return entered.error().driver_code();
  if (Attachment* attachment = attachment_) {
    if (const CUresult result = attachment->release(); failed(result)) return result;
  }
  if (pool_stream() != nullptr) {
    if (const CUresult result = api().StreamDestroy(pool_stream()); failed(result)) return result;
    pool_stream_.store(nullptr);
  }
  const CUresult result = keeps_pool_memory_ ? end_keeping_pool_memory(ordinal_) : CUDA_SUCCESS;
  keeps_pool_memory_ = result != CUDA_SUCCESS;
  return result;
}

CUresult Context::release() noexcept {
  Scope relaxed;
  if (const auto entered = relaxed.relax(); !entered) return entered.error().driver_code();
  if (const CUresult own = release_own_objects(); own != CUDA_SUCCESS && !is_fatal(own)) return own;
  CUresult result = CUDA_SUCCESS;
  if (ownership_ == Ownership::primary) result = api().DevicePrimaryCtxRelease(ordinal_);
  if (ownership_ == Ownership::adopted) result = api().CtxDestroy(native_);
  if (result == CUDA_SUCCESS) ownership_ = Ownership::released;
  return result;
}

void Context::add_peer(const Context& peer) {
  if (has_peer(peer)) return;
  const std::lock_guard lock(mutex_);
  peers_.push_back({peer.id_, peer.ordinal_});
}

bool Context::has_peer(const Context& peer) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::find(peers_, peer.id_, &Peer::id) != peers_.end();
}

bool Context::has_peer_device(int ordinal) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::find(peers_, ordinal, &Peer::ordinal) != peers_.end();
}

void Context::post_failure(Status failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
}

Result<void> Context::take_failure() {
  const std::lock_guard lock(mutex_);
  std::optional<Status> failure = std::exchange(failure_, std::nullopt);
  if (Attachment* attachment = attachment_; !failure && attachment != nullptr) {
    failure = attachment->take_failure();
  }
  if (failure) return Failure(std::move(*failure));
  return {};
}

Result<Attachment*> Context::attachment(
    Result<std::unique_ptr<Attachment>> (*make)(const Context&)) {
  const std::lock_guard lock(attaching_);
  if (attachment_ == nullptr) attachment_ = SAFECU_TRY(make(*this)).release();
  return attachment_.load();
}

Result<void> require_pools(const Context& context, const char* feature) {
  if (context.limits().memory_pools != 0) return {};
  return fail(Errc::not_supported, feature, " needs memory_pools_supported, which device ",
              context.ordinal(), " lacks");
}

Result<void> check_ordinal(int ordinal) {
  if (ordinal >= 0 && ordinal < api().device_count) return {};
  return fail(Errc::out_of_range, "there is no device ", ordinal, "; this machine has ",
              api().device_count);
}

Result<int> default_ordinal(int otherwise) {
  if (api().device_count == 1) return 0;
  SAFECU_TRY(may_call_driver());
  CUdevice device = 0;
  CUcontext current = nullptr;
  SAFECU_TRY(check(api().CtxGetCurrent(&current), "reading the current context"));
  if (current == nullptr) return otherwise;
  SAFECU_TRY(check(api().CtxGetDevice(&device), "reading the current device"));
  return device;
}

Result<void> check_priority(const Context& context, int priority) {
  const DeviceLimits& limits = context.limits();
  if (priority >= limits.greatest_priority && priority <= limits.least_priority) return {};
  return fail(Errc::out_of_range, "priority ", priority, " is outside the device's range, ",
              limits.greatest_priority, " (first) to ", limits.least_priority);
}

Failure unreachable(const Resource& resource, const Context& context) {
  const int home = resource.context()->ordinal();
  if (home == context.ordinal()) {
    return fail(Errc::invalid_argument, "the buffer belongs to another context on device ", home);
  }
  return fail(Errc::invalid_argument, "the buffer is on device ", home, ", which device ",
              context.ordinal(),
              " cannot reach (enable peer access, or call enable_access_from on its pool or "
              "VirtualBuffer, or copy it)");
}

}  // namespace safecu::detail
