/// \file
/// The inline way for `set_arg` on an executable. Nothing here is public.
#pragma once

#include <cstring>
#include <safecu/graph/node.hpp>
#include <vector>

namespace safecu::detail {

/// The changes to an executable's kernel nodes since its last launch. `set_arg` is the hot loop of
/// graph applications, so what is plainly right is done here, and all else is left to the library,
/// which also words the failures. A `Graph` has no slots.
class SAFECU_API Stage : public Shared {
 public:
  /// Whether the argument has been dealt with.
  template <std::size_t Size>
  [[gnu::always_inline]] bool try_set(const NodeId& node, std::size_t index, const Arg& arg) {
    if (!is_plainly_right(node, index, arg)) [[unlikely]]
      return false;
    Slot& slot = slots_[node.index];
    const ParamSpec spec = slot.specs[index];
    std::byte* place = slot.bytes + spec.offset;
    const bool same = std::memcmp(place, arg.data, Size) == 0;
    if (arg.resource != nullptr) return same && slot.holds_at(spec.offset, arg.resource);
    if (same) return true;
    if ((slot.held_params & param_bit(index)) != 0) [[unlikely]]
      return false;
    std::memcpy(place, arg.data, Size);
    stage_range(slot, node.index, {spec.offset, Size});
    return true;
  }

 protected:
  /// A run of staged argument bytes; a node's runs form a list through `ranges_`.
  struct Range {
    static constexpr std::uint32_t none = UINT32_MAX;

    std::uint16_t offset = 0;
    std::uint16_t size = 0;
    std::uint32_t next = none;
  };

  // The bits of Slot::staged.
  static constexpr std::uint8_t listed = 1;  // It is in changed_.
  static constexpr std::uint8_t new_args = 2;
  static constexpr std::uint8_t new_grid = 4;
  static constexpr std::uint8_t new_enabled = 8;
  static constexpr std::uint8_t host_only = 16;  // The change is not for the patch kernel.

  /// All that setting an argument and building its patch touch, in one cache line.
  struct alignas(64) Slot {
    std::uint32_t generation = 0;    // 0 if the node cannot be updated.
    std::uint16_t quick_params = 0;  // The parameter count, or 0 to rule out the inline way.
    std::uint8_t staged = 0;
    bool enabled = true;
    const ParamSpec* specs = nullptr;
    std::byte* bytes = nullptr;
    std::uint64_t held_params = 0;  // The `param_bit` of each argument with a hold in it.
    Range range;
    CUgraphDeviceNode device_node = nullptr;
    Hold* holds = nullptr;
    std::uint32_t hold_count = 0;
    bool users_patch = false;  // The user's kernels may have changed anything.

    bool holds_at(std::uint32_t offset, const Shared* resource) const {
      for (std::uint32_t i = 0; i < hold_count; ++i) {
        if (holds[i].offset == offset) return holds[i].resource.shared() == resource;
      }
      return false;
    }
  };
  static_assert(sizeof(Slot) == 64);

  static constexpr std::uint64_t param_bit(std::size_t index) {
    return std::uint64_t{1} << (index < 63 ? index : 63);
  }

  /// Whether the node is ours and alive, and its parameter `index` takes `arg`.
  [[gnu::always_inline]] bool is_plainly_right(const NodeId& node, std::size_t index,
                                               const Arg& arg) const {
    if (node.graph != quick_graph_ || node.index >= slot_count_) [[unlikely]]
      return false;
    const Slot& slot = slots_[node.index];
    if (slot.generation != node.generation || index >= slot.quick_params) [[unlikely]]
      return false;
    return slot.specs[index].takes(arg);
  }

  void stage(Slot& slot, std::uint32_t node, std::uint8_t what) {
    const std::uint8_t before = slot.staged;
    if ((before & listed) == 0) changed_[changed_count_++] = node;
    slot.staged = before | listed | what;
  }

  void stage_range(Slot& slot, std::uint32_t node, Range range) {
    if ((slot.staged & new_args) == 0) [[likely]] {
      slot.range = range;
      stage(slot, node, new_args);
    } else if (slot.device_node != nullptr) {
      add_range(slot, range);  // A host update sends all the bytes anyway.
    }
  }

  void add_range(Slot& slot, Range range);

  std::uint64_t quick_graph_ = 0;  // The graph's id while changes may be staged.
  std::size_t slot_count_ = 0;     // The size of slots_, without a subtraction and a shift.
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> changed_;  // The first changed_count_; it has room for every node.
  std::size_t changed_count_ = 0;
  std::vector<Range> ranges_;
};

}  // namespace safecu::detail
