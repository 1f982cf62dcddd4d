// Adding launches to a step, which is what a replay spends its time on.
#pragma once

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
  /// Lets the code go.
  void clear();

 private:
  /// A shape that has passed the validator.
  struct Checked {
    const KernelState* kernel = nullptr;
    Dim3 block;
    std::size_t shared_bytes = 0;
    std::uint64_t packed_block = 0;
    const Layout* layout = nullptr;
    std::uint32_t params = 0;
    std::uint32_t words = 0;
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

  Step& step_;
  const bool notes_accesses_;
  std::vector<Pinned> pinned_;
  std::array<Checked, 256> checked_{};
};

// One pass checks and copies the arguments. The step takes them only if all have passed.
inline bool LaunchRecorder::try_add(KernelState& kernel, const Timeline& timeline,
                                    const LaunchConfig& config, std::span<const Arg> args) {
  const Checked& checked = checked_for(kernel, config);
  const Context* const context = timeline.context().get();
  if (checked.kernel != &kernel || checked.block != config.block ||
      checked.shared_bytes != config.shared_bytes || checked.params != args.size() ||
      has_attributes(config) || !within(config.grid, context->limits().max_grid) ||
      kernel.is_expired()) [[unlikely]]
    return false;

  const Layout& layout = *checked.layout;
  const std::size_t words = checked.words;
  std::uint64_t* const values = step_.room_for(words);
  values[words - 1] = 0;
  if (layout.has_padding) std::fill_n(values, words, 0);
  values[0] = static_cast<std::uint64_t>(config.grid.x | config.grid.y << 32) |
              static_cast<std::uint64_t>(config.grid.z) << 48;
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

}  // namespace safecu::detail
