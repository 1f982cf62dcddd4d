// Getting one executable's patches to the GPU without waiting or allocating.
#pragma once

#include "executable/node_table.hpp"
#include "executable/patch_kernel.hpp"
#include "operation/work.hpp"

namespace safecu::detail {

/// Up to 8 bytes as a patch's value. The usual sizes are spelled out, so that they are one load.
inline std::uint64_t patch_value(const std::byte* from, std::size_t size) {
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

class Patcher {
 public:
  /// `nodes` is how many can be patched. It needs a relaxed scope.
  [[nodiscard]] static Result<std::unique_ptr<Patcher>> create(const Ref<Context>& context,
                                                               std::size_t nodes);

  Patcher(const Patcher&) = delete;
  Patcher& operator=(const Patcher&) = delete;
  ~Patcher() { kernel_.close_channel(channel_); }

  /// Begins a step with `count` patches, for the caller to write.
  std::span<Patch> reset(std::size_t count) {
    while (room_ < count) grow();
    count_ = count;
    return {patches_.data(), count};
  }
  void add(const Patch& patch) {
    if (count_ == room_) [[unlikely]]
      grow();
    patches_[count_++] = patch;
  }
  /// Adds the patches for a node's staged changes.
  void add_changes(const NodeTable& table, NodeIndex index);

  /// Queues what was added, and counts its kernels in `launches`.
  [[nodiscard]] Result<void> send(Work& work, std::uint64_t& launches);

  /// The failure of one of this executable's patches, if there has been one.
  std::optional<Status> failure() const { return channel_.failure(); }

 private:
  /// Pinned memory that the kernel reads in place, which beats its parameters for many patches.
  struct Slot {
    Patch* patches = nullptr;
    Fence busy_until;
  };

  Patcher(PatchKernel& kernel, PatchKernel::Channel channel) : kernel_(kernel), channel_(channel) {}
  void grow();
  Result<Slot*> free_slot();

  PatchKernel& kernel_;
  const PatchKernel::Channel channel_;

  std::vector<Patch> patches_;  // A launch reads up to a full parameter block past the last.
  std::size_t count_ = 0;
  std::size_t room_ = 0;

  Ref<Allocation> pinned_;
  std::array<Slot, 4> slots_;
  std::size_t slot_capacity_ = 0;
  std::size_t next_slot_ = 0;
};

}  // namespace safecu::detail
