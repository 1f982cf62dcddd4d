// One sequence of operations in a replay's cache, and its executables.
#pragma once

#include "replay/cached_executable.hpp"

namespace safecu::detail {

/// It has an executable that the host updates and, once steps have changed many nodes, a second
/// that takes patches. It launches the one that should complete the step sooner.
///
/// It keeps its kernels' code loaded, but owns no library and no buffer.
class Sequence {
 public:
  /// `edges` is null unless the step overlaps.
  Sequence(const Step& step, const std::vector<Arc>* edges);

  /// About how much memory one executable of such a step takes, with the driver's.
  static std::size_t bytes_for(const Step& step);

  bool has_items_of(const Step& step) const {
    return priority_ == step.priority && green_.get() == step.green &&
           have_same_bytes(items_, step.items);
  }
  /// Whether its edges are known to order the step's accesses.
  bool has_accesses_of(const Step& step) const { return have_same_bytes(accesses_, step.accesses); }
  /// Whether those are its edges. If so, it knows the step's accesses from now on.
  bool takes(const Step& step, const std::vector<Arc>& edges);
  bool has_expired_kernel() const;

  /// After a failure, nothing of the step has been queued. A second executable is made only if it
  /// takes at most `spare_bytes`. It needs a relaxed scope.
  [[nodiscard]] Result<void> launch(const Step& step, Work& work, std::size_t spare_bytes,
                                    std::atomic<std::uint64_t>& instantiations);

  std::size_t bytes() const { return patched_ ? 2 * bytes_ : bytes_; }
  /// Whether it has failed so often that a new one is likely to do better.
  bool is_worn_out() const { return !plain_ || failures_in_a_row_ >= 2; }

  std::uint64_t last_use = 0;

 private:
  bool should_switch(bool has_room);

  const std::vector<StepItem> items_;
  const int priority_;
  const Ref<GreenState> green_;
  const std::optional<std::vector<Arc>> edges_;
  std::vector<StepAccess> accesses_;
  std::vector<Ref<KernelState>> kernels_;  // So that no other kernel gets their addresses.
  const std::size_t bytes_;

  std::unique_ptr<CachedExecutable> plain_;
  std::unique_ptr<CachedExecutable> patched_;
  CachedExecutable* current_ = nullptr;
  CachedExecutable::Changes changes_;
  std::size_t regret_ = 0;  // What the other executable would have saved lately, in host updates.
  bool may_patch_ = true;
  int failures_in_a_row_ = 0;
};

}  // namespace safecu::detail
