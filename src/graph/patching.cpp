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
    const auto grid = grid_in_blocks(contents[index].call.config);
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

/// The loop that a batched step spends its time in. It takes nodes from `next` on while their one
/// change is an argument of up to 8 bytes, and gives the first other.
const NodeIndex* ExecutableState::add_usual_patches(Copy& copy, const NodeIndex* next,
                                                    const NodeIndex* end) {
  const Slot* const slots = slots_.data();
  Copy::Node* const told = copy.told.data();
  Patch* const first = patcher_->room_for(end - next);
  Patch* patch = first;
  for (; next != end; ++next) {
    const Slot& slot = slots[*next];
    const Range range = slot.range;
    if (slot.staged != (listed | new_args) || range.next != Range::none || range.size - 1U >= 8)
        [[unlikely]]
      break;
    const std::uint64_t value = read_bytes(slot.bytes + range.offset, range.size);
    *patch++ = {slot.device_node, value, range.offset, range.size};
    told[*next].patched_params = true;
  }
  patcher_->added(patch - first);
  return next;
}

Result<void> ExecutableState::send_by_patch(Copy& copy, Work& work) {
  // A patch is silently lost under an upload that is still to come. The upload also orders it after
  // the launches on other streams, whose values it must not touch.
  if (copy.needs_upload || !stream_follows_) SAFECU_TRY(upload(copy, work));
  patcher_->clear();
  const std::span<const NodeIndex> changed(changed_.data(), changed_count_);
  const NodeIndex* const end = changed.data() + changed.size();
  for (const NodeIndex* next = changed.data(); next != end;) {
    next = add_usual_patches(copy, next, end);
    if (next != end) add_patches(copy, *next++);
  }
  unfollowed_patch_ = true;
  const Result<void> sent = patcher_->send(work, batching_.patch_launches);
  if (last_patch_.timeline.get() != &work.timeline()) last_patch_.timeline = last_stream_;
  last_patch_.position = work.timeline().fence();
  SAFECU_TRY(sent);
  Slot* const slots = slots_.data();
  for (const NodeIndex index : changed) slots[index].staged = 0;
  changed_count_ = 0;
  ranges_.clear();
  return {};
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
