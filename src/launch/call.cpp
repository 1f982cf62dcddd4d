#include "launch/call.hpp"

#include <cstring>

#include "launch/local_memory.hpp"

namespace safecu::detail {
namespace {

[[gnu::always_inline]] inline CUresult submit_plain(CUfunction function, const LaunchConfig& config,
                                                    CUstream stream, void** pointers) {
  const auto narrow = [](auto value) { return static_cast<unsigned>(value); };
  return api().LaunchKernel(function, narrow(config.grid.x), narrow(config.grid.y),
                            narrow(config.grid.z), narrow(config.block.x), narrow(config.block.y),
                            narrow(config.block.z), narrow(config.shared_bytes), stream, pointers,
                            nullptr);
}

CUresult submit(const Call& call, CUstream stream, void** pointers) {
  const LaunchConfig& config = *call.config;
  const Binding& binding = *call.binding;
  if (!has_attributes(config) && binding.grid_unit == Dim3{}) {
    return submit_plain(binding.function, config, stream, pointers);
  }
  LaunchAttributes attributes(config);
  const CUlaunchConfig native = attributes.native(config, binding, stream);
  return api().LaunchKernelEx(&native, binding.function, pointers, nullptr);
}

[[gnu::cold]] Failure refused(const Call& call, CUresult result) {
  if (is_fatal(result)) return driver_failure(result, {});
  if (result == CUDA_ERROR_INVALID_VALUE) {
    // The short way leaves a fixed block size to the driver.
    const auto checked = check_config(*call.kernel, *call.binding, *call.context, *call.config);
    if (!checked) return Failure(checked.error());
  }
  // The driver says "out of memory" or "invalid value" when a kernel's frames do not fit.
  if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_INVALID_VALUE) {
    const std::string note =
        local_memory_note(frame_bytes(*call.kernel, *call.context).value_or(0), *call.context);
    if (!note.empty()) return driver_failure(result, {note});
  }
  return driver_failure(
      result, {"grid ", to_text(call.config->grid), ", block ", to_text(call.config->block)});
}

}  // namespace

Result<Call> check_call(KernelState& kernel, Context& context, std::uint64_t graph,
                        const LaunchConfig& config, std::span<const Arg> args) {
  const Binding& binding = *SAFECU_TRY(kernel.bind(context));
  SAFECU_TRY(check_signature(binding.layout, args));
  for (std::size_t i = 0; i < args.size(); ++i) SAFECU_TRY(check_reach(args[i], i, context, graph));
  SAFECU_TRY(check_config(kernel, binding, context, config));
  const Dim3 cluster = SAFECU_TRY(kernel.required_cluster(context));
  return Call{&kernel, &context, &binding, &config, args, cluster};
}

KernelCall::KernelCall(const Call& call, Ref<CodeOwner> library) {
  assign(call, std::move(library));
}

void KernelCall::assign(const Call& call, Ref<CodeOwner> library) {
  kernel = call.kernel;
  owner = std::move(library);
  if (context.get() != call.context) context = Ref<Context>::share(call.context);
  binding = call.binding;
  config = *call.config;
  required_cluster = call.required_cluster;
  bytes.assign(layout().block_size, std::byte{});
  for (std::size_t i = 0; i < call.args.size(); ++i) {
    std::memcpy(bytes.data() + layout().specs[i].offset, call.args[i].data, call.args[i].size);
  }
}

void add_holds(const Call& call, std::vector<Hold>& holds) {
  for (std::size_t i = 0; i < call.args.size(); ++i) {
    if (call.args[i].resource == nullptr) continue;
    holds.push_back(
        {Ref<Resource>::share(call.args[i].resource), call.binding->layout.specs[i].offset});
  }
}

namespace {

[[gnu::noinline]] Result<void> check_and_launch(KernelState& kernel, Resource& code,
                                                StreamState& stream, const LaunchConfig& config,
                                                std::span<const Arg> args) {
  Work work(stream);
  SAFECU_TRY(work.begin_launch());
  const Call call = SAFECU_TRY(check_call(kernel, work.context(), work.graph_id(), config, args));

  std::any node;
  if (work.graph_id() != 0) [[unlikely]] {
    // Our own graph becomes an owner of the library, and knows which argument holds what.
    KernelCall captured(call, SAFECU_TRY(kernel.own()));
    SAFECU_TRY(check(api().StreamGetPriority(work.native(), &captured.inherited_priority)));
    if (config.priority) captured.inherited_priority = 0;
    node = std::move(captured);
    add_holds(call, work.holds());
  } else {
    SAFECU_TRY(work.retain(code));
    for (const Arg& arg : args) {
      if (arg.resource != nullptr) SAFECU_TRY(work.retain(*resource_of(arg)));
    }
  }
  RaisedLimit limit;
  SAFECU_TRY(limit.raise(kernel, work.context(), config.shared_bytes));
  const CUresult result = with_pointers(
      args.size(), [&](std::size_t i) { return args[i].data; },
      [&](void** pointers) { return submit(call, work.native(), pointers); });
  if (result != CUDA_SUCCESS) [[unlikely]]
    return refused(call, result);
  limit.keep();
  work.queued(std::move(node));
  return {};
}

constexpr std::size_t most_routine_args = 32;

/// Whether `check_and_launch` would find nothing to refuse, to note or to wait for. If so, this has
/// filled `pointers`.
[[gnu::always_inline]] inline bool is_routine(const KernelState& kernel, const Binding& binding,
                                              const Timeline& timeline, const LaunchConfig& config,
                                              std::span<const Arg> args, void** pointers) {
  const Context& context = *timeline.context();
  if (timeline.may_capture() || has_attributes(config) ||
      !within(config.grid, context.limits().max_grid) ||
      !within(config.block, context.limits().max_block) ||
      volume(config.block) > binding.max_threads || !kernel.known_to_need_no_cluster(context) ||
      !kernel.known_to_allow_shared(config.shared_bytes, context) ||
      args.size() != binding.layout.specs.size() || args.size() > most_routine_args) [[unlikely]]
    return false;
  const ParamSpec* spec = binding.layout.specs.data();
  for (const Arg& arg : args) {
    const Resource* resource = resource_of(arg);
    if (!spec++->takes(arg)) [[unlikely]]
      return false;
    if (resource != nullptr && (!resource->ready_on(timeline) || resource->graph() != 0 ||
                                resource->context().get() != &context)) [[unlikely]]
      return false;
    *pointers++ = const_cast<void*>(arg.data);
  }
  return true;
}

}  // namespace

// The driver's own code evicts ours from the processor's caches, so each instruction here costs
// several times the usual. Most launches therefore take a short way, which refuses nothing itself.
Result<void> launch(KernelState& kernel, StreamState& stream, const LaunchConfig& config,
                    std::span<const Arg> args) {
  const auto code = SAFECU_TRY(kernel.pin());
  Context& context = *stream.context();
  Timeline& timeline = stream.timeline();
  const Binding* binding = kernel.known_binding(context);
  std::array<void*, most_routine_args> pointers;  // NOLINT(*-member-init): as far as it is used.
  if (binding == nullptr || !code->ready_on(timeline) ||
      !is_routine(kernel, *binding, timeline, config, args, pointers.data())) [[unlikely]]
    return check_and_launch(kernel, *code, stream, config, args);

  Scope scope;
  SAFECU_TRY(scope.enter_for(stream.native(), context.native()));
  SAFECU_TRY(timeline.before_work());
  const StreamGate::Queuing at_gate(timeline.gate());
  const CUresult result = submit_plain(binding->function, config, stream.native(), pointers.data());
  if (result != CUDA_SUCCESS) [[unlikely]]
    return refused({&kernel, &context, binding, &config, args}, result);
  timeline.after_work();
  return {};
}

}  // namespace safecu::detail
