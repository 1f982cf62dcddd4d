// The operations of a graph's or an executable's nodes.
#pragma once

#include "operation/argument_editor.hpp"
#include "operation/holdings.hpp"

namespace safecu::detail {

/// Operations by index, and the holdings that keep what they name alive. An operation stays at its
/// address.
class OperationTable {
 public:
  explicit OperationTable(Holdings::Watcher* watcher = nullptr) : holdings_(watcher) {}

  std::size_t size() const { return operations_.size(); }
  /// An empty operation where none has been set.
  const Operation& operator[](std::size_t index) const {
    return index < size() ? operations_[index] : none();
  }
  const Holdings& holdings() const { return holdings_; }
  UseCounts& uses() { return holdings_.uses(); }

  /// Sets an index that has no operation.
  void add(std::size_t index, Operation&& operation);
  /// The same for a launch, which is made in its place.
  void add_launch(std::size_t index, const PlainCall& call);
  /// Sets any index, in the memory that it has.
  Holdings::Removed set(std::size_t index, const Operation& operation);
  Holdings::Removed erase(std::span<const std::uint32_t> indices);
  /// Becomes a copy of the first `count` indices of `other`. It must be empty.
  void copy_from(const OperationTable& other, std::size_t count);
  /// Both must have the same watcher.
  void swap(OperationTable& other) noexcept;

  /// Changes part of a launch's arguments in place.
  Holdings::Removed write(std::size_t index, const ArgWrite& write, ArgumentEditor& editor,
                          Finder& finder);
  /// Gives `access`, which is of one of these operations, another resource, and approves that.
  [[gnu::always_inline]] Holdings::Removed exchange(ResourceAccess& access, Resource& next) {
    holdings_.add(next);
    uses().approve(&next);
    holdings_.remove(*static_cast<Resource*>(std::exchange(access.resource, &next)));
    return Holdings::Removed(holdings_);
  }
  /// An operation that has been set, for changes to values that name nothing.
  Operation& values(std::size_t index) { return operations_[index]; }

 private:
  static const Operation& none() { return immortal<Operation>(); }
  /// Grows to include `index`.
  Operation& place(std::size_t index);
  [[gnu::noinline]] void add_finds(Operation& operation, std::uint64_t graph);

  Arena arena_;  // For each index's first operation alone, so that edits do not fill it.
  std::unique_ptr<std::byte[]> copied_;  // NOLINT(*-avoid-c-arrays): the same for `copy_from`.
  ChunkList<Operation> operations_;
  Holdings holdings_;
};

}  // namespace safecu::detail
