// Getting one executable's patches to the GPU without waiting or allocating.
#pragma once

#include "graph/patch_kernel.hpp"
#include "memory/allocation.hpp"

namespace safecu::detail {

class Patcher {
 public:
  /// `nodes` is how many can be patched. It needs a relaxed scope.
  [[nodiscard]] static Result<std::unique_ptr<Patcher>> create(const Ref<Context>& context,
                                                               std::size_t nodes);

  void clear() { count_ = 0; }
  void add(const Patch& patch) {
    if (count_ == room_) [[unlikely]]
      grow();
    patches_[count_++] = patch;
  }

  /// Queues what was added, and counts its kernels in `launches`.
  [[nodiscard]] Result<void> send(Work& work, std::uint64_t& launches);

  /// Whether a patch of any executable in the context has failed since the last call. Only the
  /// last failure is kept, so one of this executable may hide behind another's.
  bool any_failed() {
    const std::uint64_t failure = kernel_.last_failure();
    return std::exchange(seen_, failure) != failure;
  }
  /// That failure, if it was this executable's.
  std::optional<Status> own_failure() const;

 private:
  /// Pinned memory that the kernel reads in place, which beats its parameters for many patches.
  struct Slot {
    Patch* patches = nullptr;
    Fence busy_until;
  };

  explicit Patcher(const PatchKernel& kernel);
  void grow();
  Result<Slot*> free_slot();

  const PatchKernel& kernel_;
  const std::uint32_t token_;
  std::uint64_t seen_;

  std::vector<Patch> patches_;  // A launch reads up to a full parameter block past the last.
  std::size_t count_ = 0;
  std::size_t room_ = 0;

  Ref<Allocation> pinned_;
  std::array<Slot, 4> slots_;
  std::size_t slot_capacity_ = 0;
  std::size_t next_slot_ = 0;
};

}  // namespace safecu::detail
