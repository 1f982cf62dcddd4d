#include "launch/kernel_state.hpp"

#include <algorithm>

#include "debug/modes.hpp"
#include "launch/arguments.hpp"
#include "launch/fixed_shape.hpp"
#include "resource/registry.hpp"
#include "symbol/mangled_name.hpp"

namespace safecu::detail {
namespace {

/// Code that somebody else loaded, and unloads.
class BorrowedCode final : public Resource {
 public:
  BorrowedCode(Ref<Context> context, KeepAlive keep)
      : Resource(std::move(context)), keep_(std::move(keep)) {}

 private:
  UserObject keep_;
};

}  // namespace

KernelState::KernelState(CodeOwner& owner, CUkernel kernel, CUfunction function,
                         KernelSource source)
    : kernel_(kernel),
      function_(function),
      source_(std::move(source)),
      label_(short_name(symbol())),
      home_ordinal_(owner.home()->ordinal()),
      home_context_(owner.home()->id()),
      code_(owner.code()),
      owner_(&owner),
      rows_(api().device_count),
      shared_limit_is_users_(api().device_count) {
  for (int ordinal = 0; ordinal < api().device_count; ++ordinal) forget_attributes(ordinal);
}

KernelState::~KernelState() { delete bindings_.load(); }

Failure KernelState::gone() {
  return fail(
      Errc::expired,
      "its library is gone (keep the Library, or an owning Kernel, for as long as the view)");
}

Result<void> KernelState::check_alive() const {
  if (expired_.load()) return gone();
  return {};
}

Result<Ref<CodeOwner>> KernelState::own() const {
  SAFECU_TRY(may_call_driver());
  const std::lock_guard lock(mutex_);
  if (owner() == nullptr || !owner()->try_add_ref()) return gone();
  return Ref<CodeOwner>::adopt(owner());
}

void KernelState::expire() {
  std::unique_lock lock(mutex_);
  owner_ = nullptr;
  expired_.store(true);
  param_cache_.count.store(0);
  for (int ordinal = 0; ordinal < api().device_count; ++ordinal) forget_attributes(ordinal);
  lock.unlock();
  unpin();
}

// Before CUDA 13.2 the driver has no call for the count. Asking for one parameter too many finds it
// too, but compute-sanitizer reports that as an error of the program.
Result<Layout> KernelState::read_layout(const Context& context, CUfunction function) const {
  const auto& home = code_->context()->limits();
  const bool same_architecture =
      context.limits().major == home.major && context.limits().minor == home.minor;
  std::optional<std::vector<ArgType>> proven = parameter_types(symbol());
  const std::size_t named = proven ? proven->size() : SIZE_MAX;
  std::size_t count = source_.param_count.value_or(named);
  // Another architecture's code may differ, unless the name vouches for it.
  if (!same_architecture && count != named) count = SIZE_MAX;
  Layout layout;
  while (layout.params.size() < count) {
    KernelParamInfo param;
    const std::size_t index = layout.params.size();
    const CUresult result =
        kernel_ != nullptr ? api().KernelGetParamInfo(kernel_, index, &param.offset, &param.size)
                           : api().FuncGetParamInfo(function, index, &param.offset, &param.size);
    if (result == CUDA_ERROR_INVALID_VALUE) break;
    SAFECU_TRY(check(result, "reading its parameters"));
    layout.block_size = std::max(layout.block_size, param.offset + param.size);
    if (layout.block_size > UINT16_MAX) {
      return fail(Errc::not_supported, "its parameters take more than ", UINT16_MAX, " bytes");
    }
    layout.params.push_back(param);
  }
  std::size_t used = 0;
  for (const KernelParamInfo& param : layout.params) used += param.size;
  layout.has_padding = used != layout.block_size;
  describe_parameters(std::move(proven).value_or(std::vector<ArgType>()),
                      source_.strict_types || debug_modes().types, layout);
  return layout;
}

Result<const Binding*> KernelState::add_binding(const Context& context) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context.native()));
  auto binding = std::make_unique<Binding>();
  binding->context = context.id();
  binding->ordinal = context.ordinal();
  binding->function = function_;
  if (kernel_ != nullptr) {
    const CUresult loaded = api().KernelGetFunction(&binding->function, kernel_);
    SAFECU_TRY(
        with_remark(check(loaded, "loading it on device ", context.ordinal()), source_.unlinked));
  } else if (context.id() != home_context_) {
    return fail(Errc::not_found, "it is a CUfunction of another context, on device ",
                home_ordinal_);
  } else {
    // One from cuModuleEnumerateFunctions may not be loaded yet, and then has no thread limit.
    SAFECU_TRY(check(api().FuncLoad(function_), "loading it"));
  }
  SAFECU_TRY(check(api().FuncGetAttribute(
      &binding->max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, binding->function)));
  binding->layout = SAFECU_TRY(read_layout(context, binding->function));
  binding->grid_unit = SAFECU_TRY(find_grid_unit(context, binding->function));
  if (context.id() == home_context_) prefetch_attributes();

  const std::lock_guard lock(mutex_);
  if (context.id() == home_context_ && param_cache_.params == nullptr && owner_ != nullptr) {
    param_cache_.params = binding->layout.params.data();
    param_cache_.count.store(binding->layout.params.size());
  }
  binding->next.reset(bindings_.load());
  bindings_.store(binding.get());
  return binding.release();
}

Result<Ref<CodeOwner>> CodeOwner::borrow(Ref<Context> context, CUkernel kernel, CUfunction function,
                                         KeepAlive keep) {
  if (kernel == nullptr && function == nullptr) return fail(Errc::invalid_argument, "it is null");
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  const char* symbol = nullptr;
  SAFECU_TRY(check(kernel != nullptr ? api().KernelGetName(&symbol, kernel)
                                     : api().FuncGetName(&symbol, function),
                   "reading its name"));
  auto owner = make_ref<CodeOwner>(
      make_ref<BorrowedCode>(std::move(context), std::move(keep)).as<Resource>());
  owner->exposed_ = true;
  SAFECU_TRY(owner->add_kernel(kernel, function, {symbol}).bind(*owner->home()));
  return owner;
}

CodeOwner::~CodeOwner() {
  for (const Ref<KernelState>& kernel : kernels_) kernel->expire();
  for (const Ref<CodeWatcher>& watcher : registry<CodeWatcher>().all()) watcher->kernels_expired();
}

KernelState& CodeOwner::add_kernel(CUkernel kernel, CUfunction function, KernelSource source) {
  KernelState& added =
      *kernels_.emplace_back(make_ref<KernelState>(*this, kernel, function, std::move(source)));
  if (exposed_) added.stop_caching_settable();
  return added;
}

void CodeOwner::expose() {
  if (process() == Process::forked) return;
  const std::lock_guard lock(mutex);
  if (std::exchange(exposed_, true)) return;
  for (const Ref<KernelState>& kernel : kernels_) kernel->stop_caching_settable();
}

void CodeOwner::keep_context(const Ref<Context>& context) {
  const std::lock_guard lock(mutex);
  if (std::ranges::find(contexts_, context.get(), &Ref<Context>::get) == contexts_.end()) {
    contexts_.push_back(context);
  }
}

}  // namespace safecu::detail
