// Changing a launch's arguments, so that a buffer keeps its access while they point into it.
#pragma once

#include "operation/finder.hpp"

namespace safecu::detail {

/// A checked change to some of a launch's argument bytes.
struct ArgWrite {
  const Arg& arg;
  std::uint32_t offset = 0;  ///< In the argument block.
  bool is_field = false;
  std::optional<ResourceAccess> access;
};

/// Remembers the accesses that an update replaces. The new arguments may still have their addresses
/// where a `Finder` finds none: that of an `unsafe::pointer`, or one in a packed struct. The
/// resources must stay alive until `reset`. It keeps its memory, so a steady update allocates
/// nothing.
class ArgumentEditor {
 public:
  /// Begins an update.
  void reset() {
    replaced_.clear();
    dropped_.clear();
    added_.clear();
  }

  /// Writes to a launch's arguments, and takes out the accesses whose addresses that overwrites.
  void write(Operation& operation, const ArgWrite& write, Finder& finder);
  /// Notes the accesses of an operation that is being replaced.
  void note_all(std::span<const ResourceAccess> accesses);
  /// Notes only those that are in fields.
  void note_fields(std::span<const ResourceAccess> accesses);
  bool has_replaced() const { return !replaced_.empty() || !dropped_.empty(); }

  /// Gives `operation` an access for each place where it names one of the replaced buffers.
  void pass_on(Operation& operation);

  /// The resource of each access that `write` and `pass_on` have added, but for the finder's.
  const std::vector<Resource*>& added() const { return added_; }
  template <class Visit>
  void for_each_replaced(Visit visit) const {
    for (const Replaced& each : replaced_) visit(*each.resource);
    for (Resource* each : dropped_) visit(*each);
  }

 private:
  struct Replaced {
    AddressRange range;
    std::uint32_t offset;
    Resource* resource;
  };

  void note(const ResourceAccess& access);
  void sort_replaced();
  const Replaced* find(std::uint64_t address) const;
  void check_word(Operation& operation, std::size_t offset, AddressRange& unnamed);
  void pass_on_to_launch(Operation& operation, KernelLaunch& launch);

  std::vector<Replaced> replaced_;
  bool sorted_ = true;                    // Then the two that follow are true of `replaced_`.
  AddressRange span_;                     // It covers all their ranges.
  std::vector<std::uint32_t> unaligned_;  // Their offsets that are no multiple of 8.
  std::vector<Resource*> dropped_;        // Replaced too, but never passed on.
  std::vector<Resource*> added_;
};

/// Drops the items whose key is that of another.
template <class T, class Key>
void keep_distinct(std::vector<T>& items, Key key) {
  std::ranges::sort(items, {}, key);
  items.erase(std::ranges::unique(items, {}, key).begin(), items.end());
}

/// Drops the repeats among accesses that have no offsets.
void keep_distinct_accesses(Operation& operation);

}  // namespace safecu::detail
