/// \file
/// The fast path of `set_arg` on an executable. Nothing here is public.
#pragma once

#include <cstring>
#include <memory>
#include <safecu/detail/address_bounds.hpp>
#include <safecu/detail/resource_access.hpp>
#include <safecu/detail/use_counts.hpp>
#include <safecu/graph/node.hpp>
#include <safecu/launch/uses.hpp>
#include <vector>

namespace safecu::detail {

/// The changes to an executable's kernel nodes since its last launch. `set_arg` is the hot loop of
/// graph applications, so the common cases are handled here, inline. The rest, and every failure,
/// takes the checked path in the library. Every `Stage` is a `NodeTable`.
class SAFECU_API Stage {
 public:
  struct Unowned {
    void operator()(Stage* /*stage*/) const noexcept {}
  };
  /// It owns nothing, and is null once moved from.
  using Pointer = std::unique_ptr<Stage, Unowned>;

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
    std::uint32_t generation = 0;   // 0 if the node cannot be updated.
    std::uint16_t fast_params = 0;  // The parameter count, or 0 to rule out the fast path.
    std::uint8_t staged = 0;
    bool enabled = true;
    const ParamSpec* specs = nullptr;
    std::byte* bytes = nullptr;
    std::uint64_t held_params = 0;  // The `param_bit` of each argument with an access in it.
    Range range;
    CUgraphDeviceNode device_node = nullptr;
    ResourceAccess* accesses = nullptr;
    std::uint32_t access_count = 0;
    bool users_patch = false;  // The user's kernels may have changed anything.
    bool in_graphs_context = true;
  };
  static_assert(sizeof(Slot) == 64);

  /// Returns false if the caller must take the checked path. `arg` is that of a `T`.
  template <class T>
  [[gnu::always_inline]] bool try_set(const NodeId& node, std::size_t index, const Arg& arg) {
    if (Slice<T> && arg.resource == nullptr) [[unlikely]]
      return false;
    if (node.graph != fast_graph_ || node.index >= slot_count_) [[unlikely]]
      return false;
    Slot& slot = slots_[node.index];
    if (slot.generation != node.generation || index >= slot.fast_params) [[unlikely]]
      return false;
    const ParamSpec spec = slot.specs[index];
    if (!spec.takes(arg)) [[unlikely]]
      return false;
    if (Slice<T>) return try_set_buffer(slot, node.index, spec, arg);
    constexpr std::size_t size = Address<T> ? sizeof(CUdeviceptr) : sizeof(T);
    if (arg.resource != nullptr || has_likely_address(arg.data, size, size == 8 ? 0 : spec.offset))
        [[unlikely]]
      return false;
    std::byte* place = slot.bytes + spec.offset;
    if (std::memcmp(place, arg.data, size) == 0) return true;
    if ((slot.held_params & param_bit(index)) != 0) [[unlikely]]
      return false;
    std::memcpy(place, arg.data, size);
    stage_range(slot, node.index, {spec.offset, size});
    return true;
  }

 protected:
  static constexpr std::uint64_t param_bit(std::size_t index) {
    return std::uint64_t{1} << (index < 63 ? index : 63);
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

  std::uint64_t fast_graph_ = UINT64_MAX;  // The graph's id while the fast path is allowed.
  std::size_t slot_count_ = 0;             // The size of slots_, without a subtraction and a shift.
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> changed_;  // The first changed_count_; it has room for every node.
  std::size_t changed_count_ = 0;
  std::vector<Range> ranges_;
  // It approves the buffers that any node in the graph's context can have.
  UseCounts* uses_ = nullptr;

 private:
  [[gnu::always_inline]] bool try_set_buffer(Slot& slot, std::uint32_t node, ParamSpec spec,
                                             const Arg& arg) {
    const bool writes = spec.may_write(arg);
    ResourceAccess* access = slot.accesses;
    for (std::uint32_t left = slot.access_count;; --left, ++access) {
      if (left == 0) [[unlikely]]
        return false;
      if (access->is_argument(spec.offset, writes)) break;
    }
    if (access->resource == arg.resource) {
      if (access->address == address_in(arg) && access->size == arg.extent) return true;
    } else if (!slot.in_graphs_context || !uses_->try_move_use(access->resource, arg.resource))
        [[unlikely]] {
      return try_set_new_buffer(node, *access, arg.resource, address_in(arg), arg.extent);
    }
    access->resource = arg.resource;
    set_range(slot, node, *access, address_in(arg), arg.extent);
    return true;
  }

  static std::uint64_t address_in(const Arg& arg) {
    std::uint64_t address = 0;
    std::memcpy(&address, arg.data, sizeof address);
    return address;
  }

  [[gnu::always_inline]] void set_range(Slot& slot, std::uint32_t node, ResourceAccess& access,
                                        std::uint64_t address, std::size_t size) {
    const auto offset = static_cast<std::uint16_t>(access.offset);
    if (access.size != size) [[unlikely]]
      access.size = size & ResourceAccess::largest_size;
    if (std::exchange(access.address, address) == address) [[unlikely]]
      return;
    std::memcpy(slot.bytes + offset, &address, sizeof address);
    stage_range(slot, node, {offset, sizeof address});
  }

  void add_range(Slot& slot, Range range);
  /// Gives `access` a buffer that needs a check or changes what is held. It returns false as
  /// `try_set` does. The reference to the old buffer goes last, as that can run a user's
  /// destructor.
  bool try_set_new_buffer(std::uint32_t node, ResourceAccess& access, Shared* resource,
                          std::uint64_t address, std::size_t size);
};

}  // namespace safecu::detail
