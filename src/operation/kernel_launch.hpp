// A kernel launch with a copy of its values.
#pragma once

#include "core/inline_vector.hpp"
#include "launch/call.hpp"

namespace safecu::detail {

/// A checked `Dim3` in as few bytes as its limits need.
template <class Extent>
class SmallDim {
 public:
  SmallDim(const Dim3& dim) : x_(narrow(dim.x)), y_(narrow(dim.y)), z_(narrow(dim.z)) {}
  Dim3 get() const { return {x_, y_, z_}; }
  friend bool operator==(const SmallDim&, const SmallDim&) = default;

 private:
  static Extent narrow(std::int64_t extent) { return static_cast<Extent>(extent); }
  Extent x_;
  Extent y_;
  Extent z_;
};

/// A checked `LaunchConfig` in a third of the memory. Touching fresh memory is a large part of what
/// building a graph costs.
class PackedConfig {
 public:
  PackedConfig(const LaunchConfig& config = {})
      : grid_(config.grid),
        shared_bytes_(static_cast<std::uint32_t>(config.shared_bytes)),
        priority_(config.priority.value_or(0)),
        block_(config.block),
        cluster_(config.cluster),
        has_priority_(config.priority.has_value()),
        cooperative_(config.cooperative),
        programmatic_(config.programmatic_stream_serialization),
        scheduling_(config.cluster_scheduling_policy_preference) {}

  /// The same for a config that is known to have no attributes.
  struct Plain {};
  PackedConfig(Plain /*tag*/, const LaunchConfig& config)
      : PackedConfig({config.grid, config.block, config.shared_bytes}) {}

  LaunchConfig get() const {
    return {grid_.get(),    block_.get(), shared_bytes_,
            cluster_.get(), cooperative_, has_priority_ ? std::optional(priority_) : std::nullopt,
            programmatic_,  scheduling_};
  }
  bool has_priority() const { return has_priority_; }
  bool has_cluster() const { return cluster_ != no_cluster; }
  void set_grid(const Dim3& grid) { grid_ = grid; }
  friend bool operator==(const PackedConfig&, const PackedConfig&) = default;

 private:
  SmallDim<std::uint32_t> grid_;
  std::uint32_t shared_bytes_;
  int priority_;
  SmallDim<std::uint16_t> block_;
  SmallDim<std::uint16_t> cluster_;
  bool has_priority_;
  bool cooperative_;
  bool programmatic_;
  ClusterSchedulingPolicy scheduling_;
};

/// A call that `plain_binding` has passed, for a graph that holds the kernel's code already.
struct PlainCall {
  // No two that a `KernelLaunch` takes are neighbours. They would be read as a pair just after
  // being written one by one, which stalls the processor.
  KernelState* kernel;
  const LaunchConfig* config;
  CodeOwner* owner;
  const std::span<const Arg>* args;
  Context* context;
  int inherited_priority;
  const Binding* binding;
  std::uint64_t graph;

  Call general() const { return {kernel, context, binding, config, *args}; }
};

struct KernelLaunch {
  KernelLaunch() = default;
  /// All of `call` but its arguments.
  KernelLaunch(const Call& call, CodeOwner& code_owner)
      : kernel(call.kernel),
        owner(&code_owner),
        context(call.context),
        binding(call.binding),
        packed_config(*call.config),
        required_cluster(call.required_cluster) {}

  explicit KernelLaunch(const PlainCall& call)
      : kernel(call.kernel),
        owner(call.owner),
        context(call.context),
        binding(call.binding),
        packed_config(PackedConfig::Plain(), *call.config),
        inherited_priority(call.inherited_priority) {}

  /// Null, as are `owner` and `binding`, if only the launch attributes are known.
  KernelState* kernel = nullptr;
  CodeOwner* owner = nullptr;
  Context* context = nullptr;
  const Binding* binding = nullptr;
  PackedConfig packed_config;
  /// The kernel's own, which the config need not repeat.
  SmallDim<std::uint16_t> required_cluster = no_cluster;
  bool has_declared = false;   ///< Whether a `uses` may be among its accesses.
  int inherited_priority = 0;  ///< That of the stream that it was captured on.
  /// `ArgumentEditor`'s memory: only words with an access point here from a large parameter.
  AddressRange unnamed;
  InlineVector<std::byte, 8> bytes;  ///< The argument block.

  LaunchConfig config() const { return packed_config.get(); }
  CUfunction function() const { return binding != nullptr ? binding->function : nullptr; }
  const Layout& layout() const { return binding->layout; }
  /// The priority that the driver's node has.
  int node_priority() const { return config().priority.value_or(inherited_priority); }

  /// Whether it has a priority, or a cluster size from its config or its kernel.
  bool has_fixed_attributes() const {
    return packed_config.has_priority() || packed_config.has_cluster() ||
           required_cluster != no_cluster;
  }
  /// Whether it runs in clusters of several blocks only because its kernel asks for them.
  bool has_own_cluster() const {
    return config().cluster == no_cluster && volume(required_cluster.get()) > 1;
  }
  /// The driver keeps more than the grid for such a launch, and a patch would leave that stale.
  bool grid_is_special() const {
    return config().cooperative || config().cluster != no_cluster || required_cluster != no_cluster;
  }

  /// Fails unless it can run with `next` in `green`. Its config has passed all other checks.
  [[nodiscard]] Result<void> check_fits(const LaunchConfig& next, const GreenState* green) const {
    return detail::check_fits(*kernel, *binding, *context, next, green);
  }

  /// Whether the driver would run the same thing.
  friend bool operator==(const KernelLaunch& left, const KernelLaunch& right) {
    return left.function() == right.function() && left.packed_config == right.packed_config &&
           left.bytes == right.bytes;
  }
};

/// Runs `use()` while `native`, either kind of kernel node parameters, holds `launch`'s values
/// for a node in `green`.
template <class Native, class Use>
auto with_kernel_params(const KernelLaunch& launch, const GreenState* green, Native& native,
                        Use use) {
  native.func = launch.function();
  run_in(green, launch.kernel->native(), native);
  write_shape(launch.config(), launch.binding->grid_unit, native);
  const std::vector<ParamSpec>& specs = launch.layout().specs;
  return with_pointers(
      specs.size(), [&](std::size_t i) { return launch.bytes.data() + specs[i].offset; },
      [&](void** pointers) {
        native.kernelParams = pointers;
        return use();
      });
}

/// Runs `send()`, which gives the driver `launch`, with the kernel's limit on shared memory raised
/// to fit. It holds a lock meanwhile, so `send` must drop nothing.
template <class Send>
[[nodiscard]] Result<void> with_shared_limit(const KernelLaunch& launch, Send send) {
  RaisedLimit limit;
  SAFECU_TRY(limit.raise(*launch.kernel, *launch.context, launch.config().shared_bytes));
  SAFECU_TRY(send());
  limit.keep();
  return {};
}

}  // namespace safecu::detail
