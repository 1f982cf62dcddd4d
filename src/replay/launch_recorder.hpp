// Adding launches to a step, which is what a replay spends its time on.
#pragma once

#include <safecu/detail/short_launch.hpp>

#include "operation/finder.hpp"
#include "replay/step.hpp"

namespace safecu::detail {

/// It keeps the code of a step's kernels loaded. A launch that has the kernel, block and shared
/// bytes of a plain one before it takes a fast path, which refuses nothing.
class LaunchRecorder {
 public:
  /// `notes_accesses` is for a replay that overlaps.
  LaunchRecorder(Step& step, bool notes_accesses) : step_(step), notes_accesses_(notes_accesses) {}

  /// For a call that has been checked, and whose resources have been retained.
  void add(const Call& call, KernelState::Pin& code);
  /// Returns false if it has not added the launch.
  bool try_add(KernelState& kernel, const Timeline& timeline, const LaunchConfig& config,
               std::span<const Arg> args);
  /// The same for the arguments as `try_short_launch` takes them.
  bool try_add_short(KernelState& kernel, const Timeline& timeline, const LaunchConfig& config,
                     std::uint64_t signature, const std::uint64_t* words);
  /// Lets the code go.
  void clear();

 private:
  /// A shape that has passed the validator.
  struct Checked {
    [[gnu::always_inline]] bool takes(const KernelState& other, const Context& context,
                                      const LaunchConfig& config) const {
      return kernel == &other && block == config.block && shared_bytes == config.shared_bytes &&
             !has_attributes(config) && within(config.grid, context.limits().max_grid) &&
             !other.is_expired();
    }

    const KernelState* kernel = nullptr;
    Dim3 block;
    std::size_t shared_bytes = 0;
    std::uint64_t packed_block = 0;
    const Layout* layout = nullptr;
    std::uint32_t params = 0;
    std::uint32_t words = 0;
    std::uint64_t signature = 0;  ///< That of the call which has passed.
    std::uint32_t slices = 0;     ///< How many of its arguments were slices.
    std::uint32_t written = 0;    ///< A bit for each of those.
  };
  struct Pinned {
    Ref<KernelState> kernel;
    KernelState::Pin code;
    Checked* checked;
  };

  Checked& checked_for(const KernelState& kernel, const LaunchConfig& config) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    const std::uint64_t key = reinterpret_cast<std::uintptr_t>(&kernel) +
                              static_cast<std::uint64_t>(config.block.x) + config.shared_bytes;
    return checked_[key * golden_ratio >> 56];
  }

  static std::uint64_t packed(const Dim3& grid) {
    return static_cast<std::uint64_t>(grid.x | grid.y << 32) | static_cast<std::uint64_t>(grid.z)
                                                                   << 48;
  }

  Step& step_;
  const bool notes_accesses_;
  std::vector<Pinned> pinned_;
  std::array<Checked, 256> checked_{};
};

// One pass checks and copies the arguments. The step takes them only if all have passed.
inline bool LaunchRecorder::try_add(KernelState& kernel, const Timeline& timeline,
                                    const LaunchConfig& config, std::span<const Arg> args) {
  const Context* const context = timeline.context().get();
  const Checked& checked = checked_for(kernel, config);
  if (!checked.takes(kernel, *context, config) || checked.params != args.size()) [[unlikely]]
    return false;

  const Layout& layout = *checked.layout;
  const std::size_t words = checked.words;
  std::uint64_t* const values = step_.room_for(words);
  values[words - 1] = 0;
  if (layout.has_padding) std::fill_n(values, words, 0);
  values[0] = packed(config.grid);
  values[1] = checked.packed_block;
  auto* const block = reinterpret_cast<std::byte*>(values + LaunchValues::words);

  const auto is_ready = [&](const Resource& resource) {
    return resource.ready_on(timeline) && resource.context().get() == context;
  };
  const ParamSpec* param = layout.specs.data();
  bool hides = false;
  for (const Arg& arg : args) {
    const ParamSpec spec = *param++;
    if (!spec.takes(arg)) [[unlikely]]
      return false;
    for (const Reached& reached : arg.reached) {
      if (!reached.bytes.allocation || !is_ready(*reached.bytes.allocation)) return false;
    }
    if (arg.size == 4) {
      std::memcpy(block + spec.offset, arg.data, 4);
    } else if (arg.extent != 0) {
      if (!is_ready(*resource_of(arg))) [[unlikely]]
        return false;
      std::memcpy(block + spec.offset, arg.data, 8);
    } else {
      if (arg.resource != nullptr && !is_ready(*resource_of(arg))) return false;
      hides |= may_hide(arg, spec.offset);
      copy_argument(arg, block + spec.offset);
    }
  }
  if (hides && !finds_are_ready(layout, timeline, args)) return false;
  step_.add_item(StepItem::Kind::launch, &kernel, 0, words);
  if (notes_accesses_) step_.add_accesses(layout, args);
  return true;
}

[[gnu::always_inline]] inline bool LaunchRecorder::try_add_short(KernelState& kernel,
                                                                 const Timeline& timeline,
                                                                 const LaunchConfig& config,
                                                                 std::uint64_t signature,
                                                                 const std::uint64_t* words) {
  const Context* const context = timeline.context().get();
  const Checked& checked = checked_for(kernel, config);
  if (checked.signature != signature || !checked.takes(kernel, *context, config) ||
      !step_.has_room_for(checked.words)) [[unlikely]]
    return false;
  const std::size_t block_words = checked.words - LaunchValues::words;
  const auto slice = [&](std::size_t index) -> const Bytes& {
    return *reinterpret_cast<const Bytes*>(words[block_words + index]);
  };
  for (std::size_t i = 0; i < checked.slices; ++i) {
    const Resource* memory = slice(i).allocation.get();
    if (memory == nullptr || !memory->ready_on(timeline) || memory->context().get() != context)
        [[unlikely]]
      return false;
  }
  std::uint64_t* const values = step_.next_values();
  values[0] = packed(config.grid);
  values[1] = checked.packed_block;
  // Word by word, since a wider load of what the caller has just written stalls the processor.
  const volatile std::uint64_t* const block = words;
  for (std::size_t i = 0; i < block_words; ++i) values[LaunchValues::words + i] = block[i];
  step_.add_item(StepItem::Kind::launch, &kernel, 0, checked.words);
  for (std::size_t i = 0; notes_accesses_ && i < checked.slices; ++i) {
    step_.add_access({slice(i).address, slice(i).size}, (checked.written >> i & 1) != 0);
  }
  return true;
}

}  // namespace safecu::detail
