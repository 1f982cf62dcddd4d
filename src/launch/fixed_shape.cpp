#include "launch/fixed_shape.hpp"

#include "launch/call.hpp"
#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

/// Tries blocks on the nodes of a graph that is never run.
class BlockTrial {
 public:
  BlockTrial(const Binding& binding, const Dim3& cluster)
      : binding_(binding), zeros_(binding.layout.block_size + 1) {
    config_.grid = cluster == no_cluster ? Dim3{} : cluster;
  }
  BlockTrial(const BlockTrial&) = delete;
  BlockTrial& operator=(const BlockTrial&) = delete;
  ~BlockTrial() {
    if (graph_ != nullptr) undo([&] { return api().GraphDestroy(graph_); }, "destroying a graph");
  }

  Result<bool> accepts(const Dim3& block) {
    if (graph_ == nullptr) SAFECU_TRY(check(api().GraphCreate(&graph_, 0), "creating a graph"));
    config_.block = block;
    CUgraphNodeParams params{};
    params.type = CU_GRAPH_NODE_TYPE_KERNEL;
    params.kernel.func = binding_.function;
    write_shape(config_, Dim3{}, params.kernel);
    const auto add = [&](void** pointers) {
      params.kernel.kernelParams = pointers;
      CUgraphNode node = nullptr;
      return api().GraphAddNode(&node, graph_, nullptr, nullptr, 0, &params);
    };
    const CUresult result = with_pointers(
        binding_.layout.specs.size(), [&](std::size_t) { return zeros_.data(); }, add);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_VALUE) return result == CUDA_SUCCESS;
    // A kernel that cannot be a node for some other reason can still be launched.
    const Status error = driver_failure(result, {"trying a block size"}).value();
    const Errc code = error.code();
    if (code == Errc::driver_error || code == Errc::context_lost || code == Errc::out_of_memory) {
      return Failure(error);
    }
    return true;
  }

 private:
  const Binding& binding_;
  const std::vector<std::byte> zeros_;
  LaunchConfig config_;
  CUgraph graph_ = nullptr;
};

Result<std::uint64_t> search(BlockTrial& trial, const Context& context, std::int64_t threads) {
  if (threads < 3 || (SAFECU_TRY(trial.accepts(2)) && SAFECU_TRY(trial.accepts(3)))) {
    return Binding::any_block;
  }
  if (!SAFECU_TRY(trial.accepts(1))) return Binding::any_block;  // Something else is in the way.
  // Flat blocks come first, as they are by far the most common.
  for (std::int64_t z = 1; z <= context.limits().max_block[2]; ++z) {
    for (std::int64_t y = 1; y * z <= threads; ++y) {
      for (std::int64_t x = y * z == 1 ? 2 : 1; x * y * z <= threads; ++x) {
        if (SAFECU_TRY(trial.accepts({x, y, z}))) return x | y << 16 | z << 32;
      }
    }
  }
  return 1 | 1 << 16 | std::uint64_t{1} << 32;
}

}  // namespace

Result<Dim3> find_grid_unit(const Context& context, CUfunction function) {
  if (context.limits().clusters == 0) return Dim3{};
  const auto get = [&](CUfunction_attribute which) -> Result<int> {
    int value = 0;
    SAFECU_TRY(check(api().FuncGetAttribute(&value, which, function)));
    return value;
  };
  const int width = SAFECU_TRY(get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH));
  if (width == 0 || SAFECU_TRY(get(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)) != 0) return Dim3{};
  const int height = SAFECU_TRY(get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT));
  const Dim3 cluster{width, height, SAFECU_TRY(get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH))};
  if (volume(cluster) <= 1) return Dim3{};
  if (volume(cluster) > portable_cluster_size) return cluster;  // The driver refuses any grid yet.
  // A grid of 1 is whole clusters only if it counts them.
  CUlaunchConfig native{};
  write_shape({}, Dim3{}, native);
  int clusters = 0;
  const CUresult result = api().OccupancyMaxActiveClusters(&clusters, function, &native);
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE || result == CUDA_ERROR_INVALID_VALUE)
    return Dim3{};
  SAFECU_TRY(check(result, "asking what its grid counts"));
  return cluster;
}

Result<std::optional<Dim3>> fixed_block(KernelState& kernel, const Binding& binding,
                                        const Context& context) {
  std::uint64_t known = binding.fixed_block.load(std::memory_order_relaxed);
  if (known == 0) [[unlikely]] {
    const Dim3 cluster = SAFECU_TRY(kernel.required_cluster(context));
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context.native()));
    BlockTrial trial(binding, cluster);
    known = SAFECU_TRY(search(trial, context, binding.max_threads));
    binding.fixed_block.store(known, std::memory_order_relaxed);
  }
  if (known == Binding::any_block) return std::nullopt;
  return Dim3{known & 0xffff, known >> 16 & 0xffff, known >> 32};
}

}  // namespace safecu::detail
