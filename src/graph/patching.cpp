// Turning an executable's staged changes into patches.
#include "graph/executable_state.hpp"

namespace safecu::detail {
namespace {

/// Up to 8 bytes as a patch's value. The usual sizes are spelled out, so that they are one load.
std::uint64_t read_bytes(const std::byte* from, std::size_t size) {
  const auto read = [from](auto word) {
    std::memcpy(&word, from, sizeof word);
    return word;
  };
  if (size == 4) return read(std::uint32_t{});
  if (size == 8) return read(std::uint64_t{});
  std::uint64_t value = 0;
  while (size-- > 0) value = value << 8 | std::to_integer<std::uint64_t>(from[size]);
  return value;
}

}  // namespace

void ExecutableState::add_patches(Copy& copy, NodeIndex index) {
  const Slot& slot = slots_[index];
  Copy::Node& told = copy.told[index];
  if ((slot.staged & new_args) != 0) {
    for (const Range* range = &slot.range;; range = &ranges_[range->next]) {
      const std::uint32_t end = range->offset + range->size;
      for (std::uint32_t offset = range->offset; offset < end; offset += 8) {
        const std::uint32_t size = std::min(end - offset, 8U);
        patcher_->add({slot.device_node, read_bytes(slot.bytes + offset, size), offset, size});
      }
      if (range->next == Range::none) break;
    }
    told.patched_params = true;
  }
  if ((slot.staged & new_grid) != 0) {
    const auto grid =
        native_grid(contents[index].call.config, contents[index].call.binding->grid_unit);
    const std::uint64_t value =
        grid[0] | std::uint64_t{grid[1]} << 32 | std::uint64_t{grid[2]} << 48;
    patcher_->add({slot.device_node, value, 0, Patch::set_grid});
    told.patched_params = true;
  }
  if ((slot.staged & new_enabled) != 0) {
    patcher_->add({slot.device_node, slot.enabled ? 1U : 0U, 0, Patch::set_enabled});
    told.patched_enabled = true;
  }
}

Result<void> ExecutableState::launch_patches(Copy& copy, Work& work) {
  // A patch is silently lost under an upload that is still to come. The upload also orders it after
  // the launches on other streams, whose values it must not touch.
  if (copy.needs_upload || !stream_follows_) SAFECU_TRY(upload(copy, work));
  unfollowed_patch_ = true;
  Result<void> sent = patcher_->send(work, batching_.patch_launches);
  if (last_patch_.timeline.get() != &work.timeline()) last_patch_.timeline = last_stream_;
  last_patch_.position = work.timeline().fence();
  return sent;
}

Result<void> ExecutableState::send_by_patch(Copy& copy, Work& work) {
  patcher_->reset(0);
  const std::span<const NodeIndex> changed(changed_.data(), changed_count_);
  for (const NodeIndex index : changed) add_patches(copy, index);
  SAFECU_TRY(launch_patches(copy, work));
  for (const NodeIndex index : changed) slots_[index].staged = 0;
  changed_count_ = 0;
  ranges_.clear();
  return {};
}

/// Sends a step to the marked copy, which has missed nothing, if each of its changes is one
/// argument of up to 8 bytes. That takes one pass over the nodes where the general way takes four,
/// and each pass costs as much as the rest of the work on a node.
Result<bool> ExecutableState::try_usual_patches(Work& work) {
  constexpr std::uint8_t usual = listed | new_args;
  // Copies, as the compiler would load members again after each store of a byte.
  Slot* const slots = slots_.data();
  Copy::Node* const marked = marked_.told.data();
  const Copy::Node* const plain = plain_.told.data();
  const std::span<const NodeIndex> changed(changed_.data(), changed_count_);
  const std::span<Patch> patches = patcher_->reset(changed.size());
  std::size_t taken = 0;
  for (const NodeIndex index : changed) {
    Slot& slot = slots[index];
    const Range range = slot.range;
    if (slot.staged != usual || range.next != Range::none || range.size - 1U >= 8 ||
        slot.device_node == nullptr) [[unlikely]]
      break;
    patches[taken++] = {slot.device_node, read_bytes(slot.bytes + range.offset, range.size),
                        range.offset, range.size};
    if ((plain[index].missed & new_args) == 0) plain_.miss(index, usual);
    marked[index].patched_params = true;
    slot.staged = 0;
  }
  const bool all = taken == changed.size();
  Result<void> sent = all ? launch_patches(marked_, work) : Result<void>();
  if (all && sent) [[likely]] {
    changed_count_ = 0;
    return true;
  }
  for (const NodeIndex index : changed.first(taken)) slots[index].staged = usual;
  SAFECU_TRY(std::move(sent));
  return false;
}

void ExecutableState::stop_patching(std::string reason) {
  if (!patcher_) return;
  patcher_.reset();
  batching_.active = false;
  batching_.reason = std::move(reason);
  for (NodeIndex index = 0; index < slots_.size(); ++index) {
    if (plain_.told[index].patched()) stage_change(index, host_only);
  }
}

Result<void> ExecutableState::check_patches() {
  const std::optional<Status> failure = patcher_->failure();
  if (!failure) [[likely]]
    return {};
  stop_patching("a patch failed on the GPU");
  return fail(failure->code(), failure->message(), "; from now on the host sends the changes");
}

}  // namespace safecu::detail
