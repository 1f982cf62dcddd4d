#include <algorithm>
#include <safecu/library/occupancy.hpp>

#include "launch/call.hpp"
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

  /// The most dynamic shared memory that a launch could get.
  Result<std::size_t> shared_ceiling() const {
    return context.limits().max_shared_bytes -
           SAFECU_TRY(kernel.attribute(FunctionAttribute::shared_size_bytes, context.ordinal()));
  }
};

template <class T, class Query>
Result<T> ask(KernelState& kernel, DeviceChoice device, Query query) {
  const auto run = [&]() -> Result<T> {
    const auto code = SAFECU_TRY(kernel.pin());
    const Ref<Context> context = SAFECU_TRY(context_for(device, code->context()));
    const Binding* binding = SAFECU_TRY(kernel.bind(*context));
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context->native()));
    return query(Subject{kernel, *context, *binding});
  };
  return during(run(), "occupancy of ", kernel.label());
}

template <class Query>
Result<int> ask_about_clusters(KernelState& kernel, DeviceChoice device, LaunchConfig config,
                               Query query) {
  config.cooperative = false;
  config.priority.reset();
  config.programmatic_stream_serialization = false;
  return ask<int>(kernel, device, [&](const Subject& subject) -> Result<int> {
    if (subject.context.limits().clusters == 0) {
      return fail(Errc::not_supported, "device ", subject.context.ordinal(), " has no clusters");
    }
    SAFECU_TRY(check_config(kernel, subject.binding, subject.context, config));
    LaunchAttributes attributes(config);
    const CUlaunchConfig native = attributes.native(config, nullptr);
    int answer = 0;
    SAFECU_TRY(check(query(&answer, subject.binding.function, &native), "grid ",
                     to_text(config.grid), ", cluster ", to_text(config.cluster)));
    return answer;
  });
}

/// The driver's callback for shared memory has no argument for a closure, so the user's callable
/// is asked for every candidate beforehand.
constinit thread_local const std::vector<std::size_t>* shared_by_block_size = nullptr;

std::size_t look_up_shared(int block_size) {
  const std::vector<std::size_t>& table = *shared_by_block_size;
  return table[std::min<std::size_t>(block_size, table.size() - 1)];
}

}  // namespace

Result<int> KernelOccupancy::max_active_blocks_per_multiprocessor(int block_size,
                                                                  std::size_t shared_bytes,
                                                                  DeviceChoice device) const {
  return ask<int>(*state_, device, [&](const Subject& subject) -> Result<int> {
    SAFECU_TRY(subject.check_block(block_size));
    SAFECU_TRY(subject.kernel.reserve_shared(shared_bytes, subject.context));
    int blocks = 0;
    SAFECU_TRY(check(api().OccupancyMaxActiveBlocksPerMultiprocessor(
        &blocks, subject.binding.function, block_size, shared_bytes)));
    return blocks;
  });
}

Result<BlockSizeSuggestion> KernelOccupancy::suggest(std::size_t (*shared_bytes)(void*, int),
                                                     void* callable, int block_size_limit,
                                                     DeviceChoice device) const {
  using Answer = Result<BlockSizeSuggestion>;
  return ask<BlockSizeSuggestion>(*state_, device, [&](const Subject& subject) -> Answer {
    if (block_size_limit < 0) {
      return fail(Errc::out_of_range, "the block size limit is ", block_size_limit);
    }
    const int most = subject.binding.max_threads;
    const int largest = block_size_limit == 0 ? most : std::min(block_size_limit, most);
    const std::size_t ceiling = SAFECU_TRY(subject.shared_ceiling());

    // The candidates are whole warps, and the largest size itself.
    constexpr int warp = 32;
    std::vector<std::size_t> table(largest + 1, ceiling + 1);
    std::size_t least = SIZE_MAX;
    std::size_t most_that_fits = 0;
    const auto tabulate = [&]() -> Result<void> {
      for (int size = largest; size > 0; size = (size - 1) / warp * warp) {
        const std::size_t bytes = shared_bytes(callable, size);
        table[size] = std::min(bytes, ceiling + 1);
        least = std::min(least, bytes);
        if (bytes <= ceiling) most_that_fits = std::max(most_that_fits, bytes);
      }
      return {};
    };
    SAFECU_TRY(during(guarded(tabulate), "asking for a block's shared memory"));
    // Fails if no candidate fits. Past a limit that the user set, the larger ones just drop out.
    SAFECU_TRY(subject.kernel.reserve_shared(least, subject.context));
    if (auto raised = subject.kernel.reserve_shared(most_that_fits, subject.context);
        !raised && raised.error().code() != Errc::out_of_range) {
      return Failure(std::move(raised.error()));
    }

    BlockSizeSuggestion suggestion;
    shared_by_block_size = &table;
    const CUresult result =
        api().OccupancyMaxPotentialBlockSize(&suggestion.min_grid_size, &suggestion.max_block_size,
                                             subject.binding.function, look_up_shared, 0, largest);
    shared_by_block_size = nullptr;
    SAFECU_TRY(check(result));
    return suggestion;
  });
}

Result<std::size_t> KernelOccupancy::available_dynamic_shared_memory_per_block(
    int blocks, int block_size, DeviceChoice device) const {
  return ask<std::size_t>(*state_, device, [&](const Subject& subject) -> Result<std::size_t> {
    SAFECU_TRY(subject.check_block(block_size));
    int most = 0;
    SAFECU_TRY(check(api().OccupancyMaxActiveBlocksPerMultiprocessor(
        &most, subject.binding.function, block_size, 0)));
    if (blocks < 1 || blocks > most) {
      return fail(Errc::out_of_range, blocks, " blocks of ", block_size,
                  " threads were asked for, and a multiprocessor holds 1 to ", most);
    }
    std::size_t bytes = 0;
    SAFECU_TRY(check(api().OccupancyAvailableDynamicSMemPerBlock(&bytes, subject.binding.function,
                                                                 blocks, block_size)));
    return bytes;
  });
}

Result<int> KernelOccupancy::max_potential_cluster_size(const LaunchConfig& config,
                                                        DeviceChoice device) const {
  LaunchConfig unclustered = config;
  unclustered.cluster = no_cluster;
  return ask_about_clusters(*state_, device, unclustered, api().OccupancyMaxPotentialClusterSize);
}

Result<int> KernelOccupancy::max_active_clusters(const LaunchConfig& config,
                                                 DeviceChoice device) const {
  // The driver would answer even so.
  if (config.cluster == no_cluster) {
    const int ordinal = SAFECU_TRY(state_->ordinal_for(device));
    const auto width = state_->attribute(FunctionAttribute::required_cluster_width, ordinal);
    if (SAFECU_TRY(during(Result<int>(width), "occupancy of ", state_->label())) == 0) {
      return fail(Errc::invalid_argument, "occupancy of ", state_->label(),
                  ": neither the config nor the kernel has a cluster size");
    }
  }
  return ask_about_clusters(*state_, device, config, api().OccupancyMaxActiveClusters);
}

}  // namespace safecu
