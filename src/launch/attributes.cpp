// The attribute half of KernelState.
#include <array>

#include "device/states.hpp"
#include "launch/kernel_state.hpp"
#include "resource/deferral.hpp"

namespace safecu {
namespace {

struct AttributeSpec {
  std::string_view name;
  bool settable = false;
  int least = 0;
  int most = 0;
};

constexpr std::array<AttributeSpec, detail::attribute_count> attribute_specs{{
    {"max_threads_per_block"},
    {"shared_size_bytes"},
    {"const_size_bytes"},
    {"local_size_bytes"},
    {"num_regs"},
    {"ptx_version"},
    {"binary_version"},
    {"cache_mode_ca"},
    {"max_dynamic_shared_size_bytes", true, 0, INT_MAX},
    {"preferred_shared_memory_carveout", true, -1, 100},
    {"cluster_size_must_be_set"},
    {"required_cluster_width", true, 0, INT_MAX},
    {"required_cluster_height", true, 0, INT_MAX},
    {"required_cluster_depth", true, 0, INT_MAX},
    {"non_portable_cluster_size_allowed", true, 0, 1},
    {"cluster_scheduling_policy_preference", true, 0, 2},
}};

constexpr auto shared_limit = FunctionAttribute::max_dynamic_shared_size_bytes;

static_assert(static_cast<int>(FunctionAttribute::cluster_scheduling_policy_preference) ==
              CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);

Result<const AttributeSpec*> find_spec(FunctionAttribute attribute) {
  const auto index = static_cast<std::size_t>(attribute);
  if (index < attribute_specs.size()) return &attribute_specs[index];
  return detail::fail(Errc::invalid_argument, static_cast<int>(attribute),
                      " is not a FunctionAttribute");
}

}  // namespace

std::string_view to_string(FunctionAttribute attribute) noexcept {
  const auto index = static_cast<std::size_t>(attribute);
  return index < attribute_specs.size() ? attribute_specs[index].name : "unknown";
}

namespace detail {

void KernelState::forget_attributes(int ordinal) {
  ++changes_;
  for (std::atomic<int>& value : rows_[ordinal].values) {
    value.store(not_cached, std::memory_order_release);
  }
}

/// False for an attribute that a raw call could change.
bool KernelState::may_cache(FunctionAttribute which) const {
  // Setting the cluster's size changes whether it must be set.
  return cache_settable_ || (!attribute_specs[static_cast<std::size_t>(which)].settable &&
                             which != FunctionAttribute::cluster_size_must_be_set);
}

/// Fills the home device's row, so that even a first query is a load. The kernel is loaded there
/// and its context is current, so each value costs one short driver call. What cannot be read now
/// is left to `attribute`, which has a caller to return the failure to.
void KernelState::prefetch_attributes() {
  // This keeps out sets, and a `RaisedLimit`, whose launch may be waiting for its stream.
  const std::unique_lock setting(setting_, std::try_to_lock);
  if (!setting) return;
  std::array<int, attribute_count> values{};
  for (std::size_t i = 0; i < attribute_count; ++i) {
    const auto which = static_cast<FunctionAttribute>(i);
    const bool read =
        may_cache(which) && ask_driver(values[i], which, home_ordinal_) == CUDA_SUCCESS;
    if (!read) values[i] = not_cached;
  }
  const std::lock_guard lock(mutex_);
  if (owner_ == nullptr) return;
  for (std::size_t i = 0; i < attribute_count; ++i) {
    if (!may_cache(static_cast<FunctionAttribute>(i))) continue;
    rows_[home_ordinal_].values[i].store(values[i], std::memory_order_relaxed);
  }
}

CUresult KernelState::ask_driver(int& value, FunctionAttribute which, int ordinal) const {
  const auto native = static_cast<CUfunction_attribute>(which);
  return kernel_ != nullptr ? api().KernelGetAttribute(&value, native, kernel_, ordinal)
                            : api().FuncGetAttribute(&value, native, function_);
}

void KernelState::stop_caching_settable() {
  const std::lock_guard lock(mutex_);
  if (!cache_settable_.exchange(false)) return;
  for (int ordinal = 0; ordinal < api().device_count; ++ordinal) forget_attributes(ordinal);
}

Result<void> KernelState::enter(Scope& scope, const Resource& code, int ordinal) const {
  SAFECU_TRY(check_ordinal(ordinal));
  if (kernel_ != nullptr) return scope.relax();
  if (ordinal != home_ordinal_) {
    return fail(Errc::not_found, "it is a CUfunction on device ", home_ordinal_);
  }
  return scope.enter_relaxed(code.context()->native());
}

/// Calls `visit(CUfunction)` in each context of the device that has loaded the kernel.
template <class Visit>
Result<void> KernelState::for_each_function(int ordinal, Visit visit) const {
  for (const Binding* each = bindings_.load(); each != nullptr; each = each->next.get()) {
    const Ref<Context> context =
        each->ordinal == ordinal ? Context::find(each->context) : Ref<Context>();
    if (!context) continue;
    Scope scope;
    SAFECU_TRY(scope.enter(context->native()));
    SAFECU_TRY(visit(each->function));
  }
  return {};
}

// A value set on a function overrides the kernel's, which does not show it.
Result<int> KernelState::read_attribute(FunctionAttribute which, int ordinal, bool raw_sets) {
  const auto code = SAFECU_TRY(pin());
  Scope scope;
  SAFECU_TRY(enter(scope, *code, ordinal));
  int value = 0;
  SAFECU_TRY(check(ask_driver(value, which, ordinal)));
  if (!raw_sets || kernel_ == nullptr) return value;
  const auto native = static_cast<CUfunction_attribute>(which);
  const int kernels = value;
  SAFECU_TRY(for_each_function(ordinal, [&](CUfunction function) -> Result<void> {
    int functions = 0;
    SAFECU_TRY(check(api().FuncGetAttribute(&functions, native, function)));
    if (functions != kernels) value = functions;
    return {};
  }));
  return value;
}

Result<int> KernelState::attribute(FunctionAttribute which, int ordinal) {
  SAFECU_TRY(find_spec(which));
  SAFECU_TRY(check_alive());
  SAFECU_TRY(check_ordinal(ordinal));
  std::atomic<int>& cached = rows_[ordinal].values[static_cast<std::size_t>(which)];
  if (const int value = cached.load(std::memory_order_relaxed); value != not_cached) return value;

  const auto code = SAFECU_TRY(pin());  // So that it is not dropped under a lock.
  std::unique_lock settled(setting_, std::defer_lock);
  if (which == shared_limit) settled.lock();  // A `RaisedLimit` must not show.
  std::unique_lock lock(mutex_);
  const std::uint64_t changes = changes_;
  lock.unlock();
  const int value = SAFECU_TRY(read_attribute(which, ordinal, !may_cache(which)));
  lock.lock();
  if (changes == changes_ && owner_ != nullptr && may_cache(which)) cached.store(value);
  return value;
}

Result<Dim3> KernelState::fetch_required_cluster(const Context& context) {
  if (context.limits().clusters == 0) return no_cluster;
  const auto get = [&](FunctionAttribute which) { return attribute(which, context.ordinal()); };
  const int width = SAFECU_TRY(get(FunctionAttribute::required_cluster_width));
  if (width == 0) return no_cluster;
  const int height = SAFECU_TRY(get(FunctionAttribute::required_cluster_height));
  return Dim3{width, height, SAFECU_TRY(get(FunctionAttribute::required_cluster_depth))};
}

Result<void> KernelState::store_attribute(FunctionAttribute which, int value, int ordinal) {
  const auto code = SAFECU_TRY(pin());
  Scope scope;
  SAFECU_TRY(enter(scope, *code, ordinal));
  const auto native = static_cast<CUfunction_attribute>(which);
  const CUresult result = kernel_ != nullptr
                              ? api().KernelSetAttribute(native, value, kernel_, ordinal)
                              : api().FuncSetAttribute(function_, native, value);
  if (result == CUDA_ERROR_NOT_PERMITTED) {
    return Failure(Status(Errc::invalid_argument, "it was fixed at compile time", result));
  }
  SAFECU_TRY(check(result));
  if (cache_settable_ || kernel_ == nullptr) return {};
  return for_each_function(ordinal, [&](CUfunction function) -> Result<void> {
    int functions = 0;
    SAFECU_TRY(check(api().FuncGetAttribute(&functions, native, function)));
    return check(functions == value ? CUDA_SUCCESS
                                    : api().FuncSetAttribute(function, native, value));
  });
}

Result<void> KernelState::set_attribute(FunctionAttribute which, std::int64_t value, int ordinal) {
  const AttributeSpec& spec = *SAFECU_TRY(find_spec(which));
  const auto code = SAFECU_TRY(pin());  // So that it is not dropped under the lock.
  SAFECU_TRY(check_ordinal(ordinal));
  if (!spec.settable) return fail(Errc::invalid_argument, "it is read-only: the compiler fixes it");
  SAFECU_TRY(split_own_body("a change of a kernel's attribute"));  // Earlier launches need the old.

  int most = spec.most;
  if (which == shared_limit) {
    SAFECU_TRY(check(api().DeviceGetAttribute(
        &most, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, ordinal)));
    most -= SAFECU_TRY(attribute(FunctionAttribute::shared_size_bytes, ordinal));
  }
  if (value < spec.least || value > most) {
    return fail(
        Errc::out_of_range, "it takes ", spec.least, " to ", most,
        which == shared_limit ? ", the device's maximum less the kernel's static share" : "");
  }
  const std::lock_guard lock(setting_);
  Result<void> stored = store_attribute(which, static_cast<int>(value), ordinal);
  if (stored && which == shared_limit) shared_limit_is_users_[ordinal] = true;
  const std::lock_guard cache(mutex_);
  forget_attributes(ordinal);
  return stored;
}

Result<void> KernelState::set_cache_config(FunctionCache config, int ordinal) {
  const auto code = SAFECU_TRY(pin());
  SAFECU_TRY(check_cache_config(config));
  Scope scope;
  SAFECU_TRY(enter(scope, *code, ordinal));
  const auto native = static_cast<CUfunc_cache>(config);
  return check(kernel_ != nullptr ? api().KernelSetCacheConfig(kernel_, native, ordinal)
                                  : api().FuncSetCacheConfig(function_, native));
}

Result<std::size_t> KernelState::most_shared(const Context& context) {
  const int ordinal = context.ordinal();
  const int fixed = SAFECU_TRY(attribute(FunctionAttribute::shared_size_bytes, ordinal));
  const auto code = SAFECU_TRY(pin());
  const std::lock_guard lock(setting_);
  if (shared_limit_is_users_[ordinal]) return SAFECU_TRY(attribute(shared_limit, ordinal));
  return context.limits().max_shared_bytes - fixed;
}

Result<void> KernelState::check_shared(std::size_t bytes, const Context& context) {
  const int ordinal = context.ordinal();
  const int limit = SAFECU_TRY(attribute(shared_limit, ordinal));
  if (std::cmp_less_equal(bytes, limit) || bytes <= SAFECU_TRY(most_shared(context))) return {};
  const int fixed = SAFECU_TRY(attribute(FunctionAttribute::shared_size_bytes, ordinal));
  const int most = context.limits().max_shared_bytes - fixed;
  if (std::cmp_greater(bytes, most)) {
    return fail(Errc::out_of_range, bytes, " bytes of dynamic shared memory were asked for, and ",
                "device ", ordinal, " allows ", most, " beside the kernel's ", fixed, " static");
  }
  return fail(Errc::out_of_range, bytes, " bytes of dynamic shared memory were asked for, and ",
              "max_dynamic_shared_size_bytes has been set to ", limit);
}

Result<void> RaisedLimit::raise_to(KernelState& kernel, const Context& context, std::size_t bytes) {
  ordinal_ = context.ordinal();
  if (std::cmp_less_equal(bytes, SAFECU_TRY(kernel.attribute(shared_limit, ordinal_)))) return {};
  std::unique_lock lock(kernel.setting_);
  SAFECU_TRY(kernel.check_shared(bytes, context));
  before_ = SAFECU_TRY(kernel.attribute(shared_limit, ordinal_));
  if (std::cmp_less_equal(bytes, before_)) return {};
  kernel_ = &kernel;
  lock_ = std::move(lock);
  return kernel.store_attribute(shared_limit, static_cast<int>(bytes), ordinal_);
}

void RaisedLimit::lower() noexcept {
  const auto restore = [&] { return kernel_->store_attribute(shared_limit, before_, ordinal_); };
  if (!restore() && !restore()) publish();  // It stays raised, which queries must then show.
}

void RaisedLimit::publish() {
  {
    const std::lock_guard lock(kernel_->mutex_);
    kernel_->forget_attributes(ordinal_);
  }
  lock_.unlock();
}

}  // namespace detail
}  // namespace safecu
