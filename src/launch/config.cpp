// Checking a launch's shape.
#include <algorithm>

#include "launch/call.hpp"
#include "launch/fixed_shape.hpp"

namespace safecu::detail {
namespace {

std::array<std::int64_t, 3> extents(const Dim3& dim) { return {dim.x, dim.y, dim.z}; }

[[gnu::cold]] Failure bad_extents(const char* what, const Dim3& dim,
                                  const std::array<int, 3>& most) {
  if (dim.x < 1 || dim.y < 1 || dim.z < 1) {
    return fail(Errc::out_of_range, "the ", what, " is ", to_text(dim),
                ", and every dimension must be at least 1");
  }
  return fail(Errc::out_of_range, "the ", what, " is ", to_text(dim), ", and the limit is ",
              to_text(Dim3(most[0], most[1], most[2])));
}

Result<void> check_extents(const char* what, const Dim3& dim, const std::array<int, 3>& most) {
  if (within(dim, most)) [[likely]]
    return {};
  return bad_extents(what, dim, most);
}

Result<void> require_clusters(const Context& context) {
  if (context.limits().clusters != 0) return {};
  return fail(Errc::not_supported, "clusters need compute capability 9.0, and device ",
              context.ordinal(), " has ", context.limits().major, ".", context.limits().minor);
}

Result<void> check_cluster(KernelState& kernel, const Context& context, const Dim3& cluster) {
  const int ordinal = context.ordinal();
  SAFECU_TRY(require_clusters(context));
  SAFECU_TRY(check_extents("cluster", cluster, {1024, 1024, 1024}));
  const Dim3 required = SAFECU_TRY(kernel.required_cluster(context));
  if (required != no_cluster && cluster != required) {
    return fail(Errc::invalid_argument, "the cluster is ", to_text(cluster),
                ", and the kernel requires ", to_text(required));
  }
  if (volume(cluster) > portable_cluster_size &&
      SAFECU_TRY(kernel.attribute(FunctionAttribute::non_portable_cluster_size_allowed, ordinal)) ==
          0) {
    return fail(Errc::out_of_range, "the cluster has ", volume(cluster),
                " blocks, and the limit is ", portable_cluster_size,
                " unless non_portable_cluster_size_allowed is set");
  }
  return {};
}

[[gnu::cold]] Result<void> check_whole_clusters(const Dim3& grid, const Dim3& cluster) {
  const auto divides = [](std::int64_t part, std::int64_t whole) {
    return part == 0 || whole % part == 0;
  };
  if (std::ranges::equal(extents(cluster), extents(grid), divides)) return {};
  return fail(Errc::invalid_argument, "the grid is ", to_text(grid),
              " blocks, which is no multiple of the kernel's cluster size ", to_text(cluster));
}

Result<void> check_grid_extents(KernelState& kernel, const Context& context,
                                const LaunchConfig& config) {
  std::array<int, 3> most = context.limits().max_grid;
  if (config.cluster == no_cluster) [[likely]] {
    SAFECU_TRY(check_extents("grid", config.grid, most));
    const Dim3 required = SAFECU_TRY(kernel.required_cluster(context));
    return required.x == 0 ? Result<void>() : check_whole_clusters(config.grid, required);
  }
  for (std::size_t i = 0; i < 3; ++i) most[i] /= static_cast<int>(extents(config.cluster)[i]);
  return check_extents("grid, in clusters,", config.grid, most);
}

Result<void> check_cooperative(KernelState& kernel, const Binding& binding, const Context& context,
                               const LaunchConfig& config, const GreenState* green = nullptr) {
  if (context.limits().cooperative == 0) {
    return fail(Errc::not_supported, "device ", context.ordinal(), " has no cooperative launch");
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context.native()));
  const Dim3 block = SAFECU_TRY(fixed_block(kernel, binding, context)).value_or(config.block);
  RaisedLimit limit;
  SAFECU_TRY(limit.raise(kernel, context, config.shared_bytes));
  int resident = 0;
  SAFECU_TRY(check(api().OccupancyMaxActiveBlocksPerMultiprocessor(
      &resident, binding.function, static_cast<int>(volume(block)), config.shared_bytes)));
  const auto grid = grid_in_blocks(config);
  const std::int64_t blocks = volume({grid[0], grid[1], grid[2]});
  const std::int64_t most =
      std::int64_t{resident} *
      (green != nullptr ? green->multiprocessors : context.limits().multiprocessors);
  if (blocks <= most) return {};
  return fail(Errc::out_of_range, "the cooperative grid has ", blocks, " blocks, and ",
              green != nullptr ? "its green context on " : "", "device ", context.ordinal(),
              " can hold ", most, " of this size at once");
}

Result<void> check_scheduling_policy(const Context& context, ClusterSchedulingPolicy policy) {
  if (policy == ClusterSchedulingPolicy::of_kernel) return {};
  if (policy <= ClusterSchedulingPolicy::load_balancing) return require_clusters(context);
  return fail(Errc::invalid_argument, static_cast<int>(policy),
              " is not a ClusterSchedulingPolicy");
}

}  // namespace

Result<void> check_fits(KernelState& kernel, const Binding& binding, const Context& context,
                        const LaunchConfig& config, const GreenState* green) {
  if (green == nullptr || !config.cooperative) return {};
  return check_cooperative(kernel, binding, context, config, green);
}

std::string to_text(const Dim3& dim) { return text("(", dim.x, ", ", dim.y, ", ", dim.z, ")"); }

Result<void> check_grid(KernelState& kernel, const Binding& binding, const Context& context,
                        const LaunchConfig& config) {
  SAFECU_TRY(check_grid_extents(kernel, context, config));
  if (config.cooperative) [[unlikely]]
    return check_cooperative(kernel, binding, context, config);
  return {};
}

Result<void> check_config(KernelState& kernel, const Binding& binding, const Context& context,
                          const LaunchConfig& config) {
  SAFECU_TRY(check_extents("block", config.block, context.limits().max_block));
  if (volume(config.block) > binding.max_threads) [[unlikely]] {
    return fail(Errc::out_of_range, "the block has ", volume(config.block),
                " threads, and the kernel's limit is ", binding.max_threads);
  }
  if (config.block != Dim3{}) {
    const std::optional<Dim3> fixed = SAFECU_TRY(fixed_block(kernel, binding, context));
    if (fixed && config.block != *fixed) [[unlikely]] {
      return fail(Errc::invalid_argument, "the block is ", to_text(config.block),
                  ", and the kernel fixes its block size at ", to_text(*fixed));
    }
  }
  if (config.cluster != no_cluster) SAFECU_TRY(check_cluster(kernel, context, config.cluster));
  SAFECU_TRY(check_grid_extents(kernel, context, config));
  SAFECU_TRY(check_scheduling_policy(context, config.cluster_scheduling_policy_preference));
  if (config.priority) SAFECU_TRY(check_priority(context, *config.priority));
  if (config.shared_bytes != 0) SAFECU_TRY(kernel.check_shared(config.shared_bytes, context));
  if (config.cooperative) SAFECU_TRY(check_cooperative(kernel, binding, context, config));
  return {};
}

LaunchAttributes::LaunchAttributes(const LaunchConfig& config) {
  const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    attributes_[count_].id = id;
    return attributes_[count_++].value;
  };
  if (config.cluster != no_cluster) {
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
        static_cast<unsigned>(config.cluster.x), static_cast<unsigned>(config.cluster.y),
        static_cast<unsigned>(config.cluster.z)};
  }
  if (config.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  if (config.priority) add(CU_LAUNCH_ATTRIBUTE_PRIORITY).priority = *config.priority;
  if (config.cluster_scheduling_policy_preference != ClusterSchedulingPolicy::of_kernel) {
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
        .clusterSchedulingPolicyPreference =
        static_cast<CUclusterSchedulingPolicy>(config.cluster_scheduling_policy_preference);
  }
  if (config.programmatic_stream_serialization) {
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        .programmaticStreamSerializationAllowed = 1;
  }
}

CUlaunchConfig LaunchAttributes::native(const LaunchConfig& config, const Binding& binding,
                                        CUstream stream) {
  CUlaunchConfig native{};
  write_shape(config, binding.grid_unit, native);
  native.hStream = stream;
  native.attrs = attributes_.data();
  native.numAttrs = count_;
  return native;
}

}  // namespace safecu::detail
