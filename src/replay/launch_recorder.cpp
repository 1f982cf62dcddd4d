#include "replay/launch_recorder.hpp"

namespace safecu::detail {

void LaunchRecorder::add(const Call& call, KernelState::Pin& code) {
  const LaunchConfig& config = *call.config;
  const Layout& layout = call.binding->layout;
  const LaunchTraits traits = LaunchTraits::of(config, call.required_cluster);
  const auto shape = LaunchValues::of(native_grid(config, call.binding->grid_unit), config.block,
                                      config.shared_bytes);
  Checked& checked = checked_for(*call.kernel, config);
  pinned_.push_back({Ref<KernelState>::share(call.kernel), std::move(code), &checked});
  std::byte* const block = step_.add_launch(*call.kernel, layout, traits, shape);
  const ParamSpec* param = layout.specs.data();
  for (const Arg& arg : call.args) copy_argument(arg, block + param++->offset);
  if (notes_accesses_) step_.add_accesses(layout, call.args);

  if (std::bit_cast<std::uint64_t>(traits) != 0 || call.binding->grid_unit != Dim3{}) return;
  checked = {call.kernel,
             config.block,
             config.shared_bytes,
             shape.block,
             &layout,
             static_cast<std::uint32_t>(layout.specs.size()),
             static_cast<std::uint32_t>(LaunchValues::words_for(layout))};

  Signature signature;
  param = layout.specs.data();
  for (const Arg& arg : call.args) {
    signature.add(param->offset, arg.size, arg.type);
    if (arg.is_address()) {
      if (checked.slices == 32) return;
      checked.written |= std::uint32_t{param->may_write(arg)} << checked.slices++;
    }
    ++param;
  }
  checked.signature = signature.value;
}

void LaunchRecorder::clear() {
  for (const Pinned& each : pinned_) each.checked->kernel = nullptr;
  pinned_.clear();
}

}  // namespace safecu::detail
