#include "executable/patcher.hpp"

#include <algorithm>
#include <cstring>

namespace safecu::detail {
namespace {

/// Up to this many patches, the kernel's parameters are the cheaper way.
constexpr std::size_t few_patches = patch_capacities[2];

}  // namespace

Result<std::unique_ptr<Patcher>> Patcher::create(const Ref<Context>& context, std::size_t nodes) {
  PatchKernel& kernel = *SAFECU_TRY(PatchKernel::of(*context));
  const PatchKernel::Channel channel = SAFECU_TRY(kernel.open_channel());
  std::unique_ptr<Patcher> patcher(new Patcher(kernel, channel));
  // Room for three changes to every node. A larger step takes more than one launch.
  const std::size_t expected = 3 * nodes;
  while (patcher->room_ < expected) patcher->grow();
  if (expected <= few_patches) return patcher;

  const Bytes pinned = SAFECU_TRY(allocate_helper(
      context, MemoryKind::pinned, expected * patcher->slots_.size() * sizeof(Patch)));
  patcher->pinned_ = pinned.allocation;
  patcher->slot_capacity_ = expected;
  auto* next = reinterpret_cast<Patch*>(pinned.address);
  for (Slot& slot : patcher->slots_) slot.patches = std::exchange(next, next + expected);
  return patcher;
}

void Patcher::grow() {
  room_ = std::max(2 * room_, few_patches);
  patches_.resize(room_ + kernel_.capacity());
}

void Patcher::add_changes(const NodeTable& table, NodeIndex index) {
  const Stage::Slot& slot = table.slot(index);
  if ((slot.staged & Stage::new_args) != 0) {
    for (const Stage::Range* range = &slot.range;; range = &table.range(range->next)) {
      const std::uint32_t end = range->offset + range->size;
      for (std::uint32_t offset = range->offset; offset < end; offset += 8) {
        const std::uint32_t size = std::min(end - offset, 8U);
        add({slot.device_node, patch_value(slot.bytes + offset, size), offset, size});
      }
      if (range->next == Stage::Range::none) break;
    }
  }
  if ((slot.staged & Stage::new_grid) != 0) {
    const KernelLaunch& launch = table.launch(index);
    const auto grid = native_grid(launch.config(), launch.binding->grid_unit);
    const std::uint64_t value =
        grid[0] | std::uint64_t{grid[1]} << 32 | std::uint64_t{grid[2]} << 48;
    add({slot.device_node, value, 0, Patch::set_grid});
  }
  if ((slot.staged & Stage::new_enabled) != 0) {
    add({slot.device_node, slot.enabled ? 1U : 0U, 0, Patch::set_enabled});
  }
}

Result<Patcher::Slot*> Patcher::free_slot() {
  // They are used in turn, so if the oldest is busy, all are.
  Slot& slot = slots_[next_slot_];
  const Fence& fence = slot.busy_until;
  if (!pinned_ || (fence.timeline && !SAFECU_TRY(fence.timeline->poll(fence.position)))) {
    return nullptr;
  }
  next_slot_ = (next_slot_ + 1) % slots_.size();
  return &slot;
}

Result<void> Patcher::send(Work& work, std::uint64_t& launches) {
  constexpr const char* action = "launching the patch kernel";
  for (std::span<const Patch> rest(patches_.data(), count_); !rest.empty(); ++launches) {
    // With the GPU several steps behind, the parameters serve instead: the driver copies those.
    Slot* slot = rest.size() > few_patches ? SAFECU_TRY(free_slot()) : nullptr;
    const std::size_t count =
        std::min(rest.size(), slot != nullptr ? slot_capacity_ : kernel_.capacity());
    if (slot == nullptr) {
      SAFECU_TRY(check(kernel_.launch_inline(rest.first(count), channel_, work.native()), action));
      work.queued();
    } else {
      std::memcpy(slot->patches, rest.data(), count * sizeof(Patch));
      SAFECU_TRY(work.retain(*pinned_));
      SAFECU_TRY(
          check(kernel_.launch_pinned({slot->patches, count}, channel_, work.native()), action));
      work.queued();
      slot->busy_until = {Ref<Timeline>::share(&work.timeline()), work.timeline().fence()};
      SAFECU_TRY(work.timeline().ensure_event());
    }
    rest = rest.subspan(count);
  }
  return {};
}

}  // namespace safecu::detail
