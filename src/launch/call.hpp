// The one checked call that feeds a direct launch, a new node and a node update.
#pragma once

#include <array>
#include <safecu/launch/config.hpp>
#include <span>

#include "launch/arguments.hpp"
#include "resource/green_state.hpp"

namespace safecu::detail {

/// A launch that has passed the validator. It refers to the caller's values.
struct Call {
  KernelState* kernel;
  Context* context;
  const Binding* binding;
  const LaunchConfig* config;
  std::span<const Arg> args;
  Dim3 required_cluster = no_cluster;
};

/// The validator, for work in `context` and `graph`, which is 0 on a stream. The code must be
/// pinned or owned. It changes nothing, so the driver's call may need a `RaisedLimit`.
[[nodiscard]] Result<Call> check_call(KernelState& kernel, Context& context, std::uint64_t graph,
                                      const LaunchConfig& config, std::span<const Arg> args);

/// The part of it that concerns the launch's shape.
[[nodiscard]] Result<void> check_config(KernelState& kernel, const Binding& binding,
                                        const Context& context, const LaunchConfig& config);

/// The part of that which a new grid can break.
[[nodiscard]] Result<void> check_grid(KernelState& kernel, const Binding& binding,
                                      const Context& context, const LaunchConfig& config);

/// The part that depends on the green context, which may be null, that a checked launch runs in.
[[nodiscard]] Result<void> check_fits(KernelState& kernel, const Binding& binding,
                                      const Context& context, const LaunchConfig& config,
                                      const GreenState* green);

inline bool has_attributes(const LaunchConfig& config) {
  return config.cluster != no_cluster || config.cooperative || config.priority ||
         config.programmatic_stream_serialization ||
         config.cluster_scheduling_policy_preference != ClusterSchedulingPolicy::of_kernel;
}

/// Whether each extent is at least 1 and at most its limit.
inline bool within(const Dim3& dim, const std::array<int, 3>& most) {
  const auto fits = [](std::uint64_t extent, std::uint64_t limit) { return extent - 1 < limit; };
  return fits(dim.x, most[0]) && fits(dim.y, most[1]) && fits(dim.z, most[2]);
}

/// Only for extents that are `within` a limit, which cannot overflow it.
inline std::int64_t volume(const Dim3& dim) { return dim.x * dim.y * dim.z; }

/// Whether the config has no attributes, and is known to be within the limits. Only a fixed block
/// size can still be wrong.
[[gnu::always_inline]] inline bool is_plain_config(const KernelState& kernel,
                                                   const Binding& binding, const Context& context,
                                                   const LaunchConfig& config) {
  return !has_attributes(config) && within(config.grid, context.limits().max_grid) &&
         within(config.block, context.limits().max_block) &&
         volume(config.block) <= binding.max_threads && kernel.known_to_need_no_cluster(context) &&
         kernel.known_to_allow_shared(config.shared_bytes, context);
}

/// Whether `param` takes `arg`, which is a value or ordinary memory of `context`, and has no
/// `uses`.
[[gnu::always_inline]] inline bool is_plain_arg(const ParamSpec& param, const Arg& arg,
                                                const Context& context) {
  const Resource* resource = resource_of(arg);
  return param.takes(arg) && arg.reached.empty() &&
         (resource == nullptr || (resource->graph() == 0 && resource->context().get() == &context));
}

/// The fast paths keep the pointers to this many arguments on the stack.
inline constexpr std::size_t most_plain_args = 32;

/// The kernel's binding, if all of the call is plain, so that `check_call` would pass it and the
/// driver needs no `RaisedLimit`. Otherwise it is null.
[[gnu::always_inline]] inline const Binding* plain_binding(const KernelState& kernel,
                                                           const Context& context,
                                                           const LaunchConfig& config,
                                                           std::span<const Arg> args) {
  const Binding* binding = kernel.known_binding(context);
  if (binding == nullptr || !is_plain_config(kernel, *binding, context, config) ||
      (binding->fixed_block.load(std::memory_order_relaxed) != Binding::any_block &&
       volume(config.block) != 1) ||
      args.size() != binding->layout.specs.size() || args.size() > most_plain_args) [[unlikely]]
    return nullptr;
  const ParamSpec* param = binding->layout.specs.data();
  for (const Arg& arg : args) {
    if (!is_plain_arg(*param++, arg, context)) [[unlikely]]
      return nullptr;
  }
  return binding;
}

/// The grid of a checked config, in blocks.
inline std::array<unsigned, 3> grid_in_blocks(const LaunchConfig& config) {
  const Dim3 scale = config.cluster == no_cluster ? Dim3{} : config.cluster;
  return {static_cast<unsigned>(config.grid.x * scale.x),
          static_cast<unsigned>(config.grid.y * scale.y),
          static_cast<unsigned>(config.grid.z * scale.z)};
}

/// The same as the driver takes it, for a kernel with that `Binding::grid_unit`.
inline std::array<unsigned, 3> native_grid(const LaunchConfig& config, const Dim3& unit) {
  const auto blocks = grid_in_blocks(config);
  if (unit == Dim3{}) [[likely]]
    return blocks;
  return {static_cast<unsigned>(blocks[0] / unit.x), static_cast<unsigned>(blocks[1] / unit.y),
          static_cast<unsigned>(blocks[2] / unit.z)};
}

/// A plain config as the driver takes it. The three kinds of struct share these field names.
template <class Native>
[[gnu::always_inline]] inline void write_plain_shape(const LaunchConfig& config, Native& native) {
  native.gridDimX = static_cast<unsigned>(config.grid.x);
  native.gridDimY = static_cast<unsigned>(config.grid.y);
  native.gridDimZ = static_cast<unsigned>(config.grid.z);
  native.blockDimX = static_cast<unsigned>(config.block.x);
  native.blockDimY = static_cast<unsigned>(config.block.y);
  native.blockDimZ = static_cast<unsigned>(config.block.z);
  native.sharedMemBytes = static_cast<unsigned>(config.shared_bytes);
}

/// The same for any checked config.
template <class Native>
void write_shape(const LaunchConfig& config, const Dim3& grid_unit, Native& native) {
  write_plain_shape(config, native);
  const auto grid = native_grid(config, grid_unit);
  native.gridDimX = grid[0];
  native.gridDimY = grid[1];
  native.gridDimZ = grid[2];
}

/// The launch attributes that a config asks for.
class LaunchAttributes {
 public:
  explicit LaunchAttributes(const LaunchConfig& config);

  /// A config that points into this.
  CUlaunchConfig native(const LaunchConfig& config, const Binding& binding, CUstream stream);

 private:
  std::array<CUlaunchAttribute, 5> attributes_{};
  unsigned count_ = 0;
};

/// Runs `use(void**)` with the array that the driver takes, where entry `i` is `address(i)`.
template <class Address, class Use>
auto with_pointers(std::size_t count, const Address& address, const Use& use) {
  // On the stack, so that no launch allocates. A kernel's parameter space bounds the count.
  auto** pointers = static_cast<void**>(__builtin_alloca((count + 1) * sizeof(void*)));
  for (std::size_t i = 0; i < count; ++i) {
    pointers[i] = const_cast<void*>(static_cast<const void*>(address(i)));
  }
  return use(pointers);
}

/// "(4, 6, 1)".
std::string to_text(const Dim3& dim);

}  // namespace safecu::detail
