#include "launch/call.hpp"

namespace safecu::detail {

Result<Call> check_call(KernelState& kernel, Context& context, std::uint64_t graph,
                        const LaunchConfig& config, std::span<const Arg> args) {
  const Binding& binding = *SAFECU_TRY(kernel.bind(context));
  SAFECU_TRY(check_signature(binding.layout, args));
  for (std::size_t i = 0; i < args.size(); ++i) SAFECU_TRY(check_reach(args[i], i, context, graph));
  SAFECU_TRY(check_config(kernel, binding, context, config));
  const Dim3 cluster = SAFECU_TRY(kernel.required_cluster(context));
  return Call{&kernel, &context, &binding, &config, args, cluster};
}

}  // namespace safecu::detail
