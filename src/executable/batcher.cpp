#include "executable/batcher.hpp"

namespace safecu::detail {
namespace {

// Costs as measured, in host updates of a plain node.
constexpr std::size_t patch_cost = 20;            // Launching the patch kernel.
constexpr std::size_t patchable_update_cost = 8;  // A host update of a device-updatable node.

}  // namespace

Batcher::Batcher(const ExecutableParts& parts, Instance& plain, CUgraphExec handle,
                 std::vector<CUgraphNode> nodes)
    : table_(parts.table),
      order_(parts.order),
      plain_(plain),
      patchable_(parts, handle, std::move(nodes), false),
      plain_missed_(table_.size()),
      patchable_missed_(table_.size()) {}

/// The patchable instance is taken as soon as a step gains by it. It switches back once staying has
/// cost more than resending the nodes that the plain one has missed.
bool Batcher::patching_pays() {
  const std::size_t changes = table_.changed().size();
  const std::size_t cost = patch_cost + patchable_update_cost * table_.host_changes();
  if (changes >= cost) {
    regret_ = 0;
    return true;
  }
  if (order_.last_instance() != patchable_.handle()) return false;
  regret_ += changes == 0 ? 1 : cost - changes;
  return regret_ < plain_missed_.nodes.size();
}

/// Whether updating the patchable instance takes a host update of a node that has been patched.
bool Batcher::host_would_meet_patch() const {
  const auto meets = [&](NodeIndex index) {
    const std::uint8_t due = table_.slot(index).staged | patchable_missed_.bits[index];
    return patchable_.sent(index).patched() && (due & table_.host_bits()) != 0;
  };
  return std::ranges::any_of(patchable_missed_.nodes, meets) ||
         (table_.host_changes() != 0 && std::ranges::any_of(table_.changed(), meets));
}

Result<Instance*> Batcher::choose() {
  if (!patching_pays()) return &plain_;
  const bool would_wait = host_would_meet_patch() && SAFECU_TRY(patchable_.has_running_patch());
  return would_wait ? &plain_ : &patchable_;
}

void Batcher::aim_at(const Instance& instance) {
  const bool plain = &instance == &plain_;
  Missed& own = plain ? plain_missed_ : patchable_missed_;
  Missed& other = plain ? patchable_missed_ : plain_missed_;
  const Stage::Slot* const slots = table_.slots();
  for (const NodeIndex index : table_.changed()) {
    const std::uint8_t staged = slots[index].staged;
    if ((staged & ~other.bits[index]) == 0) [[likely]]
      continue;
    // All its arguments will have to be sent.
    const bool too_large = plain && (staged & Stage::new_args) != 0 &&
                           table_.launch(index).bytes.size() > largest_patch;
    other.add(index, too_large ? staged | Stage::host_only : staged);
  }
  for (const NodeIndex index : own.nodes) {
    table_.stage_change(index, std::exchange(own.bits[index], 0));
  }
  own.nodes.clear();
}

// This takes one pass over the nodes where the general path takes four, and each pass costs as much
// as the rest of the work on a node.
Result<bool> Batcher::try_small_patches(Patcher& patcher, Work& work) {
  if (!patchable_missed_.nodes.empty()) return false;
  constexpr std::uint8_t usual = Stage::listed | Stage::new_args;
  // Copies, as the compiler would load members again after each store of a byte.
  Stage::Slot* const slots = table_.slots();
  Instance::Sent* const sent = patchable_.sent();
  const std::uint8_t* const missed = plain_missed_.bits.data();
  const std::span<const NodeIndex> changed = table_.changed();
  const std::span<Patch> patches = patcher.reset(changed.size());
  Patch* patch = patches.data();
  for (const NodeIndex index : changed) {
    Stage::Slot& slot = slots[index];
    const Stage::Range range = slot.range;
    if (slot.staged != usual || range.next != Stage::Range::none || range.size - 1U >= 8 ||
        slot.device_node == nullptr) [[unlikely]]
      break;
    *patch++ = {slot.device_node, patch_value(slot.bytes + range.offset, range.size), range.offset,
                range.size};
    if ((missed[index] & Stage::new_args) == 0) [[unlikely]]
      plain_missed_.add(index, usual);
    sent[index].patched_params = true;
    slot.staged = 0;
  }
  const auto taken = static_cast<std::size_t>(patch - patches.data());
  const bool all = taken == changed.size();
  Result<void> queued = all ? patchable_.send_patches(patcher, work) : Result<void>();
  if (all && queued) [[likely]] {
    table_.keep_changed(0);
    return true;
  }
  for (const NodeIndex index : changed.first(taken)) slots[index].staged = usual;
  SAFECU_TRY(std::move(queued));
  return false;
}

}  // namespace safecu::detail
