#include "operation/operation_table.hpp"

namespace safecu::detail {
namespace {

/// Makes an action where it is to stay.
struct InPlace {
  using Action = decltype(Operation::action);
  operator Action() const { return Action(std::in_place_type<KernelLaunch>, *call); }
  const PlainCall* call;
};

}  // namespace

Operation& OperationTable::place(std::size_t index) {
  while (index >= size()) operations_.emplace_back();
  return operations_[index];
}

void OperationTable::add(std::size_t index, Operation&& operation) {
  holdings_.add(place(index) = std::move(operation));
}

void OperationTable::add_launch(std::size_t index, const PlainCall& call) {
  const std::span<const Arg> args = *call.args;
  if (index != size()) [[unlikely]] {
    Operation& operation = place(index);
    assign_launch(operation, call.general(), *call.owner).inherited_priority =
        call.inherited_priority;
    return holdings_.add(operation);
  }
  Operation& operation = operations_.emplace_back(InPlace{&call});
  const Layout& layout = call.binding->layout;
  std::size_t count = 0;
  for (const Arg& arg : args) {
    if (arg.resource == nullptr) continue;
    holdings_.add(*resource_of(arg));
    ++count;
  }
  holdings_.add_code(*call.owner, *call.context);
  copy_arguments(
      args, layout,
      std::get_if<KernelLaunch>(&operation.action)->bytes.assign_unset(layout.block_size, arena_),
      operation.accesses.assign_unset(count, arena_));
}

void OperationTable::append(const Operation& operation) {
  Operation& copy = operations_.emplace_back();
  copy.accesses.assign_unset(operation.accesses.size(), arena_);
  if (const auto* launch = operation.as<KernelLaunch>()) {
    copy.action.emplace<KernelLaunch>().bytes.assign_unset(launch->bytes.size(), arena_);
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
  std::swap(arena_, other.arena_);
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
