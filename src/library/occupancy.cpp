#include <algorithm>
#include <numeric>
#include <safecu/library/occupancy.hpp>

#include "launch/call.hpp"
#include "launch/fixed_shape.hpp"
#include "library/library_state.hpp"
#include "resource/callback.hpp"

namespace safecu {

using namespace detail;

namespace {

/// A kernel, loaded in the chosen context, which is current.
struct Subject {
  KernelState& kernel;
  const Context& context;
  const Binding& binding;

  Result<void> check_block(int block_size) const {
    if (block_size >= 1 && block_size <= binding.max_threads) return {};
    return fail(Errc::out_of_range, "the block has ", block_size, " threads, and the kernel takes ",
                "1 to ", binding.max_threads);
  }

  /// It needs a `RaisedLimit` of at least `shared_bytes`.
  Result<int> resident_blocks(int block_size, std::size_t shared_bytes) const {
    int blocks = 0;
    SAFECU_TRY(check(api().OccupancyMaxActiveBlocksPerMultiprocessor(&blocks, binding.function,
                                                                     block_size, shared_bytes)));
    return blocks;
  }
};

template <class T, class Query>
Result<T> ask(KernelState& kernel, DeviceChoice device, Query query) {
  const auto run = [&]() -> Result<T> {
    const auto code = SAFECU_TRY(kernel.pin());
    const Ref<Context> context = SAFECU_TRY(context_for(device, code->context()));
    const Binding* binding = SAFECU_TRY(kernel.load(*context));
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context->native()));
    return query(Subject{kernel, *context, *binding});
  };
  return during(run(), "occupancy of ", kernel.label());
}

template <class Query>
Result<int> ask_about_clusters(KernelState& kernel, DeviceChoice device, CUstream stream,
                               LaunchConfig config, Query query) {
  config.cooperative = false;
  config.priority.reset();
  config.programmatic_stream_serialization = false;
  return ask<int>(kernel, device, [&](const Subject& subject) -> Result<int> {
    if (subject.context.limits().clusters == 0) {
      return fail(Errc::not_supported, "device ", subject.context.ordinal(), " has no clusters");
    }
    SAFECU_TRY(check_config(kernel, subject.binding, subject.context, config));
    RaisedLimit limit;
    SAFECU_TRY(limit.raise(kernel, subject.context, config.shared_bytes));
    LaunchAttributes attributes(config);
    const CUlaunchConfig native = attributes.native(config, subject.binding, stream);
    int answer = 0;
    SAFECU_TRY(check(query(&answer, subject.binding.function, &native), "grid ",
                     to_text(config.grid), ", cluster ", to_text(config.cluster)));
    return answer;
  });
}

Result<int> largest_cluster(KernelState& kernel, DeviceChoice device, CUstream stream,
                            LaunchConfig config) {
  config.cluster = no_cluster;
  return ask_about_clusters(kernel, device, stream, config, api().OccupancyMaxPotentialClusterSize);
}

Result<int> active_clusters(KernelState& kernel, DeviceChoice device, CUstream stream,
                            const LaunchConfig& config) {
  // The driver would answer even so.
  if (config.cluster == no_cluster) {
    const int ordinal = SAFECU_TRY(kernel.ordinal_for(device));
    const auto width = kernel.attribute(FunctionAttribute::required_cluster_width, ordinal);
    if (SAFECU_TRY(during(Result<int>(width), "occupancy of ", kernel.label())) == 0) {
      return fail(Errc::invalid_argument, "occupancy of ", kernel.label(),
                  ": neither the config nor the kernel has a cluster size");
    }
  }
  return ask_about_clusters(kernel, device, stream, config, api().OccupancyMaxActiveClusters);
}

struct Candidate {
  int block_size;
  std::size_t shared_bytes = 0;
};

/// Largest first: the kernel's own size, or else whole warps and the largest size itself.
Result<std::vector<Candidate>> candidates(const Subject& subject, int limit) {
  if (limit < 0) return fail(Errc::out_of_range, "the block size limit is ", limit);
  const int most = subject.binding.max_threads;
  const int largest = limit == 0 ? most : std::min(limit, most);
  if (const auto fixed =
          SAFECU_TRY(fixed_block(subject.kernel, subject.binding, subject.context))) {
    if (fixed->x == volume(*fixed) && fixed->x <= largest) {
      return std::vector<Candidate>{{static_cast<int>(fixed->x)}};
    }
    return fail(fixed->x == volume(*fixed) ? Errc::out_of_range : Errc::not_supported,
                "the kernel fixes its block size at ", to_text(*fixed),
                ", so there is no flat one up to ", largest, " to suggest");
  }
  constexpr int warp = 32;
  std::vector<Candidate> sizes;
  for (int size = largest; size > 0; size = (size - 1) / warp * warp) sizes.push_back({size});
  return sizes;
}

/// The largest of the candidates that keep the most threads resident.
Result<BlockSizeSuggestion> best_of(const Subject& subject, std::vector<Candidate> sizes) {
  const std::size_t least = std::ranges::min(sizes, {}, &Candidate::shared_bytes).shared_bytes;
  SAFECU_TRY(subject.kernel.check_shared(least, subject.context));
  const std::size_t ceiling =
      std::max(least, SAFECU_TRY(subject.kernel.most_shared(subject.context)));
  std::erase_if(sizes, [&](const Candidate& each) { return each.shared_bytes > ceiling; });

  RaisedLimit limit;
  SAFECU_TRY(limit.raise(subject.kernel, subject.context,
                         std::ranges::max(sizes, {}, &Candidate::shared_bytes).shared_bytes));
  int best_size = 0;
  int best_blocks = 0;
  for (const auto& [size, shared_bytes] : sizes) {
    const int blocks = SAFECU_TRY(subject.resident_blocks(size, shared_bytes));
    if (blocks * size <= best_blocks * best_size) continue;
    best_size = size;
    best_blocks = blocks;
  }
  if (best_blocks == 0) return fail(Errc::out_of_range, "no block fits on a multiprocessor");
  const auto cluster = static_cast<int>(
      std::max<std::int64_t>(SAFECU_TRY(subject.kernel.required_cluster(subject.context)).x, 1));
  const int grid = best_blocks * subject.context.limits().multiprocessors;
  return BlockSizeSuggestion{std::max(grid / cluster, 1) * cluster, best_size};
}

}  // namespace

Result<int> KernelOccupancy::max_active_blocks_per_multiprocessor(int block_size,
                                                                  std::size_t shared_bytes,
                                                                  DeviceChoice device) const {
  return ask<int>(*state_, device, [&](const Subject& subject) -> Result<int> {
    SAFECU_TRY(subject.check_block(block_size));
    RaisedLimit limit;
    SAFECU_TRY(limit.raise(subject.kernel, subject.context, shared_bytes));
    return subject.resident_blocks(block_size, shared_bytes);
  });
}

Result<BlockSizeSuggestion> KernelOccupancy::suggest(std::size_t (*shared_bytes)(void*, int),
                                                     void* callable, int block_size_limit,
                                                     DeviceChoice device) const {
  using Answer = Result<BlockSizeSuggestion>;
  return ask<BlockSizeSuggestion>(*state_, device, [&](const Subject& subject) -> Answer {
    auto sizes = SAFECU_TRY(candidates(subject, block_size_limit));
    const auto ask_user = [&]() -> Result<void> {
      for (Candidate& each : sizes) each.shared_bytes = shared_bytes(callable, each.block_size);
      return {};
    };
    SAFECU_TRY(during(guarded(ask_user), "asking for a block's shared memory"));
    return best_of(subject, std::move(sizes));
  });
}

// The driver's own answer leaves out what it reserves for each block, so that fewer blocks fit.
Result<std::size_t> KernelOccupancy::available_dynamic_shared_memory_per_block(
    int blocks, int block_size, DeviceChoice device) const {
  return ask<std::size_t>(*state_, device, [&](const Subject& subject) -> Result<std::size_t> {
    SAFECU_TRY(subject.check_block(block_size));
    const int most = SAFECU_TRY(subject.resident_blocks(block_size, 0));
    if (blocks < 1 || blocks > most) {
      return fail(Errc::out_of_range, blocks, " blocks of ", block_size,
                  " threads were asked for, and a multiprocessor holds 1 to ", most);
    }
    std::size_t fits = 0;
    std::size_t too_much = SAFECU_TRY(subject.kernel.most_shared(subject.context)) + 1;
    RaisedLimit limit;
    SAFECU_TRY(limit.raise(subject.kernel, subject.context, too_much - 1));
    while (too_much - fits > 1) {
      const std::size_t bytes = std::midpoint(fits, too_much);
      (SAFECU_TRY(subject.resident_blocks(block_size, bytes)) >= blocks ? fits : too_much) = bytes;
    }
    return fits;
  });
}

Result<int> KernelOccupancy::max_potential_cluster_size(const LaunchConfig& config,
                                                        DeviceChoice device) const {
  return largest_cluster(*state_, device, nullptr, config);
}

Result<int> KernelOccupancy::max_potential_cluster_size_on(const Stream& stream,
                                                           const LaunchConfig& config) const {
  const Ref<StreamState> on = SAFECU_TRY(held(Access::state(stream), "Stream"));
  return largest_cluster(*state_, Access::make<Device>(on->context()), on->native(), config);
}

Result<int> KernelOccupancy::max_active_clusters(const LaunchConfig& config,
                                                 DeviceChoice device) const {
  return active_clusters(*state_, device, nullptr, config);
}

Result<int> KernelOccupancy::max_active_clusters_on(const Stream& stream,
                                                    const LaunchConfig& config) const {
  const Ref<StreamState> on = SAFECU_TRY(held(Access::state(stream), "Stream"));
  return active_clusters(*state_, Access::make<Device>(on->context()), on->native(), config);
}

}  // namespace safecu
