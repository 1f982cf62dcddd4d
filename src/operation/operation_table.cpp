#include "operation/operation_table.hpp"

namespace safecu::detail {

void OperationTable::add_block() {
  if (!arena_) arena_ = std::make_unique<std::pmr::monotonic_buffer_resource>();
  blocks_.push_back(std::make_unique_for_overwrite<std::array<Operation, block_size>>());
}

void OperationTable::add(std::size_t index, Operation&& operation) {
  holdings_.add(place(index) = std::move(operation));
}

void OperationTable::add_launch(std::size_t index, const Call& call, CodeOwner& owner,
                                int inherited_priority) {
  const bool is_new = index >= size();
  Operation& operation = place(index);
  KernelLaunch& launch = is_new ? assign_launch(operation, call, owner, *arena_)
                                : assign_launch(operation, call, owner);
  launch.inherited_priority = inherited_priority;
  holdings_.add_launch(operation, launch);
}

void OperationTable::append(const Operation& operation) {
  Operation& copy = place(size());
  copy.accesses.reserve_in(*arena_, operation.accesses.size());
  if (const auto* launch = operation.as<KernelLaunch>()) {
    copy.action.emplace<KernelLaunch>().bytes.reserve_in(*arena_, launch->bytes.size());
  }
  holdings_.add(copy = operation);
}

Holdings::Removed OperationTable::set(std::size_t index, const Operation& operation) {
  holdings_.add(operation);
  holdings_.remove(place(index));
  values(index) = operation;
  return Holdings::Removed(holdings_);
}

Holdings::Removed OperationTable::erase(std::span<const std::uint32_t> indices) {
  for (const std::uint32_t index : indices) {
    if (index >= size()) continue;
    holdings_.remove(values(index));
    values(index) = {};
  }
  return Holdings::Removed(holdings_);
}

void OperationTable::copy_from(const OperationTable& other) {
  for (std::size_t index = 0; index < other.size(); ++index) append(other[index]);
}

void OperationTable::swap(OperationTable& other) noexcept {
  arena_.swap(other.arena_);
  blocks_.swap(other.blocks_);
  std::swap(size_, other.size_);
  holdings_.swap(other.holdings_);
}

Holdings::Removed OperationTable::write(std::size_t index, const ArgWrite& write,
                                        ArgumentEditor& editor) {
  editor.reset();
  editor.write(values(index), write);
  editor.pass_on(values(index));
  for (Resource* resource : editor.added()) holdings_.add(*resource);
  editor.for_each_replaced([&](Resource& resource) { holdings_.remove(resource); });
  return Holdings::Removed(holdings_);
}

}  // namespace safecu::detail
