#include "operation/operation_table.hpp"

namespace safecu::detail {

void OperationTable::add(std::size_t index, Operation&& operation) {
  if (index >= size()) operations_.resize(index + 1);
  operations_[index] = std::make_unique<Operation>(std::move(operation));
  holdings_.add(*operations_[index]);
}

Holdings::Removed OperationTable::set(std::size_t index, const Operation& operation) {
  if (index < size() && operations_[index]) {
    holdings_.add(operation);
    holdings_.remove(*operations_[index]);
    *operations_[index] = operation;
  } else {
    add(index, Operation(operation));
  }
  return Holdings::Removed(holdings_);
}

Holdings::Removed OperationTable::erase(std::span<const std::uint32_t> indices) {
  for (const std::uint32_t index : indices) {
    if (index >= size() || !operations_[index]) continue;
    holdings_.remove(*operations_[index]);
    operations_[index].reset();
  }
  return Holdings::Removed(holdings_);
}

void OperationTable::copy_from(const OperationTable& other) {
  operations_.resize(other.size());
  for (std::size_t index = 0; index < other.size(); ++index) {
    if (other.operations_[index]) add(index, Operation(other[index]));
  }
}

void OperationTable::swap(OperationTable& other) noexcept {
  operations_.swap(other.operations_);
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
