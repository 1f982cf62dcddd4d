#include "launch/call.hpp"

#include <cstring>

namespace safecu::detail {
namespace {

CUresult submit(const Call& call, CUstream stream, void** pointers) {
  const LaunchConfig& config = *call.config;
  if (config.cluster == no_cluster && !config.cooperative && !config.priority &&
      !config.programmatic_stream_serialization) [[likely]] {
    CUlaunchConfig shape;
    write_shape(config, shape);
    return api().LaunchKernel(call.function, shape.gridDimX, shape.gridDimY, shape.gridDimZ,
                              shape.blockDimX, shape.blockDimY, shape.blockDimZ,
                              shape.sharedMemBytes, stream, pointers, nullptr);
  }
  LaunchAttributes attributes(config);
  const CUlaunchConfig native = attributes.native(config, stream);
  return api().LaunchKernelEx(&native, call.function, pointers, nullptr);
}

/// The driver says "out of memory" or "invalid value" when a kernel's frames do not fit.
[[gnu::cold]] Failure refused(const Call& call, CUresult result) {
  constexpr int default_stack_bytes = 1024;
  const int frame =
      call.kernel->attribute(FunctionAttribute::local_size_bytes, call.context->ordinal())
          .value_or(0);
  if (frame > default_stack_bytes &&
      (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_INVALID_VALUE)) {
    return driver_failure(
        result, {"its local memory needs ", local_reservation(frame, *call.context), " bytes (",
                 frame, " for each of the ", call.context->limits().resident_threads(),
                 " threads that can be resident, whatever the grid)"});
  }
  if (is_fatal(result)) return driver_failure(result, {});
  return driver_failure(
      result, {"grid ", to_text(call.config->grid), ", block ", to_text(call.config->block)});
}

}  // namespace

std::uint64_t local_reservation(std::size_t frame_bytes, const Context& context) {
  return frame_bytes * context.limits().resident_threads();
}

Result<Call> check_call(KernelState& kernel, Context& context, std::uint64_t graph,
                        const LaunchConfig& config, std::span<const Arg> args) {
  const Binding& binding = *SAFECU_TRY(kernel.bind(context));
  SAFECU_TRY(check_signature(binding.layout, args));
  for (std::size_t i = 0; i < args.size(); ++i) SAFECU_TRY(check_reach(args[i], i, context, graph));
  SAFECU_TRY(check_config(kernel, binding, context, config));
  return Call{&kernel, &context, binding.function, &binding.layout, &config, args};
}

KernelCall::KernelCall(const Call& call, Ref<CodeOwner> library) {
  assign(call, std::move(library));
}

void KernelCall::assign(const Call& call, Ref<CodeOwner> library) {
  kernel = call.kernel;
  owner = std::move(library);
  if (context.get() != call.context) context = Ref<Context>::share(call.context);
  function = call.function;
  config = *call.config;
  layout = call.layout;
  bytes.assign(layout->block_size, std::byte{});
  for (std::size_t i = 0; i < call.args.size(); ++i) {
    std::memcpy(bytes.data() + layout->specs[i].offset, call.args[i].data, call.args[i].size);
  }
}

void add_holds(const Call& call, std::vector<Hold>& holds) {
  for (std::size_t i = 0; i < call.args.size(); ++i) {
    if (call.args[i].resource == nullptr) continue;
    holds.push_back({Ref<Resource>::share(call.args[i].resource), call.layout->specs[i].offset});
  }
}

Result<void> launch(KernelState& kernel, StreamState& stream, const LaunchConfig& config,
                    std::span<const Arg> args) {
  const auto code = SAFECU_TRY(kernel.pin());
  Work work(stream);
  SAFECU_TRY(work.begin_launch());
  const Call call = SAFECU_TRY(check_call(kernel, work.context(), work.graph_id(), config, args));

  std::any node;
  if (work.graph_id() != 0) [[unlikely]] {
    // Our own graph becomes an owner of the library, and knows which argument holds what.
    node = KernelCall(call, SAFECU_TRY(kernel.own()));
    add_holds(call, work.holds());
  } else {
    SAFECU_TRY(work.retain(*code));
    for (const Arg& arg : args) {
      if (arg.resource != nullptr) SAFECU_TRY(work.retain(*resource_of(arg)));
    }
  }
  const CUresult result = with_pointers(
      args.size(), [&](std::size_t i) { return args[i].data; },
      [&](void** pointers) { return submit(call, work.native(), pointers); });
  if (result != CUDA_SUCCESS) [[unlikely]]
    return refused(call, result);
  work.queued(std::move(node));
  return {};
}

}  // namespace safecu::detail
