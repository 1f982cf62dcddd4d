#include "operation/launch.hpp"

#include "launch/local_memory.hpp"
#include "operation/work.hpp"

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
    // The fast path leaves a fixed block size to the driver.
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

Result<void> submit_call(const Call& call, CUstream stream) {
  RaisedLimit limit;
  SAFECU_TRY(limit.raise(*call.kernel, *call.context, call.config->shared_bytes));
  const CUresult result = with_pointers(
      call.args.size(), [&](std::size_t i) { return call.args[i].data; },
      [&](void** pointers) { return submit(call, stream, pointers); });
  if (result != CUDA_SUCCESS) [[unlikely]]
    return refused(call, result);
  limit.keep();
  return {};
}

/// Our own graph becomes an owner of the library, and knows which argument names what.
Result<void> record_launch(KernelState& kernel, CodeOwner& owner, Work& work,
                           const LaunchConfig& config, std::span<const Arg> args,
                           std::optional<Finder>& finder) {
  const Call call = SAFECU_TRY(check_call(kernel, work.context(), work.graph_id(), config, args));
  SAFECU_TRY(check_fits(kernel, *call.binding, work.context(), config, work.green()));
  Operation operation;
  KernelLaunch& launch = assign_launch(operation, call, owner);
  finder.emplace(work.graph_id()).search_launch(operation);
  if (!config.priority) launch.inherited_priority = SAFECU_TRY(work.priority());
  SAFECU_TRY(submit_call(call, work.native()));
  work.queued(std::move(operation));
  return {};
}

/// A stream, or a graph that others own, needs no copy of the arguments.
Result<void> queue_launch(KernelState& kernel, Resource& code, Work& work,
                          const LaunchConfig& config, std::span<const Arg> args, Finder& finder) {
  const Call call = SAFECU_TRY(check_call(kernel, work.context(), 0, config, args));
  SAFECU_TRY(check_fits(kernel, *call.binding, work.context(), config, work.green()));
  SAFECU_TRY(work.retain(code));
  for (std::size_t i = 0; i < args.size(); ++i) {
    SAFECU_TRY(work.retain(args[i], call.binding->layout.specs[i].offset, finder));
  }
  if (work.step() != nullptr) {
    RaisedLimit limit;
    SAFECU_TRY(limit.raise(kernel, work.context(), config.shared_bytes));
    limit.keep();
    return work.step()->launch(call);
  }
  SAFECU_TRY(submit_call(call, work.native()));
  work.queued();
  return {};
}

[[gnu::noinline]] Result<void> check_and_launch(KernelState& kernel, StreamState& stream,
                                                const LaunchConfig& config,
                                                std::span<const Arg> args) {
  // Each may have a last reference, which must not go while the work holds the stream.
  Ref<CodeOwner> owner;
  std::optional<Finder> finder;
  KernelState::Pin code;
  Work work(stream);
  SAFECU_TRY(work.begin_deferrable_launch());
  if (work.graph_id() == 0) {
    code = SAFECU_TRY(kernel.pin());
    return queue_launch(kernel, *code, work, config, args, finder.emplace(0));
  }
  owner = SAFECU_TRY(kernel.own());
  return record_launch(kernel, *owner, work, config, args, finder);
}

/// The fast path of a stream that one of our captures began on. While only safecu can reach the
/// capture, it asks the driver nothing beforehand. The capture cannot end while
/// its recorder is locked, and a captured launch never waits, so it needs no place at the gate.
[[gnu::noinline]] Result<void> launch_in_capture(KernelState& kernel, StreamState& stream,
                                                 const LaunchConfig& config,
                                                 const std::span<const Arg>& args) {
  Context& context = *stream.context();
  RecorderSlot& slot = stream.timeline().recorder_slot();
  const Binding* binding = stream.timeline().is_open_to_others()
                               ? nullptr
                               : plain_binding(kernel, context, config, args);
  if (binding == nullptr) return check_and_launch(kernel, stream, config, args);
  std::unique_lock lock(slot.mutex);
  CodeOwner* const owner = kernel.owner();
  if (slot.recorder == nullptr || !slot.recorder->target.holdings->holds(owner)) [[unlikely]] {
    lock.unlock();
    return check_and_launch(kernel, stream, config, args);
  }

  Scope scope;
  SAFECU_TRY(scope.enter_for(stream.native(), context.native()));
  std::array<void*, most_plain_args> pointers;  // NOLINT(*-member-init): as far as it is used.
  for (std::size_t i = 0; i < args.size(); ++i) pointers[i] = const_cast<void*>(args[i].data);
  const int priority = slot.recorder->target.origin_priority;
  const PlainCall call{&kernel,  &config,  owner,   &args,
                       &context, priority, binding, slot.recorder->target.graph_id};
  const CUresult result = submit_plain(binding->function, config, stream.native(), pointers.data());
  if (result != CUDA_SUCCESS) [[unlikely]] {
    const Result<CaptureInfo> info = capture_info(stream.native());
    if (!info && info.error().code() == Errc::capture_invalidated) return Failure(info.error());
    return refused(call.general(), result);
  }
  slot.recorder->record_launch(last_captured_node(stream.native()), call);
  return {};
}

/// Whether other code, or a replay on a blocking stream, may be capturing what a launch would
/// queue.
bool may_be_captured(const StreamState& stream) {
  return is_capturing(stream.native()).value_or(true) ||
         (stream.native() == CU_STREAM_LEGACY && stream.context()->has_had_blocking_body.load());
}

/// Whether, outside a capture, `check_and_launch` would find nothing to refuse, to note or to wait
/// for. If so, this has filled `pointers`.
[[gnu::always_inline]] inline bool is_routine(const KernelState& kernel, const Binding& binding,
                                              const Timeline& timeline, const LaunchConfig& config,
                                              std::span<const Arg> args, void** pointers) {
  const Context& context = *timeline.context();
  if (!is_plain_config(kernel, binding, context, config) ||
      args.size() != binding.layout.specs.size() || args.size() > most_plain_args) [[unlikely]]
    return false;
  const ParamSpec* spec = binding.layout.specs.data();
  bool hides = false;
  for (const Arg& arg : args) {
    hides |= may_hide(arg, spec->offset);
    if (!is_plain_arg(*spec++, arg, context) ||
        (arg.resource != nullptr && !resource_of(arg)->ready_on(timeline))) [[unlikely]]
      return false;
    *pointers++ = const_cast<void*>(arg.data);
  }
  return !hides || finds_are_ready(binding.layout, timeline, args);
}

}  // namespace

// The driver's own code evicts ours from the processor's caches, so each instruction here costs
// several times the usual. Most launches therefore take a fast path, which refuses nothing itself.
Result<void> launch(KernelState& kernel, StreamState& stream, const LaunchConfig& config,
                    std::span<const Arg> args) {
  SAFECU_TRY(may_call_driver());
  Timeline& timeline = stream.timeline();
  if (timeline.is_in_our_capture()) return launch_in_capture(kernel, stream, config, args);
  if (timeline.deferral().has_body()) return check_and_launch(kernel, stream, config, args);
  const auto code = SAFECU_TRY(kernel.pin());
  Context& context = *stream.context();
  const Binding* binding = kernel.known_binding(context);
  std::array<void*, most_plain_args> pointers;  // NOLINT(*-member-init): as far as it is used.
  if (binding == nullptr || !code->ready_on(timeline) ||
      !is_routine(kernel, *binding, timeline, config, args, pointers.data())) [[unlikely]]
    return check_and_launch(kernel, stream, config, args);

  Scope scope;
  SAFECU_TRY(scope.enter_for(stream.native(), context.native()));
  if (timeline.is_open_to_others() && may_be_captured(stream)) [[unlikely]]
    return check_and_launch(kernel, stream, config, args);
  SAFECU_TRY(timeline.before_work());
  const StreamGate::Queuing at_gate(timeline.gate());
  const CUresult result = submit_plain(binding->function, config, stream.native(), pointers.data());
  if (result != CUDA_SUCCESS) [[unlikely]]
    return refused({&kernel, &context, binding, &config, args}, result);
  timeline.after_work();
  return {};
}

Queued describe_launch(KernelState& kernel, Context& context, const LaunchConfig& config,
                       std::span<const Arg> args) {
  Operation operation;
  Finder finder(0);
  const Result<Ref<CodeOwner>> owner = kernel.own();
  if (owner) {
    assign_launch(operation, {&kernel, &context, kernel.known_binding(context), &config, args},
                  **owner);
    finder.search_launch(operation);
  }
  return Queued::of(text("kernel ", kernel.label()), operation);
}

}  // namespace safecu::detail
