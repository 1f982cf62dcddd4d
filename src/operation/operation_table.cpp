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
    holdings_.add(operation);
    return add_finds(operation, call.graph);
  }
  Operation& operation = operations_.emplace_back(InPlace{&call});
  const Layout& layout = call.binding->layout;
  std::size_t count = 0;
  bool hides = false;
  const ParamSpec* param = layout.specs.data();
  for (const Arg& arg : args) {
    hides |= may_hide(arg, param++->offset);
    if (arg.resource == nullptr) continue;
    holdings_.add(*resource_of(arg));
    ++count;
  }
  holdings_.add_code(*call.owner, *call.context);
  copy_arguments(
      args, layout,
      std::get_if<KernelLaunch>(&operation.action)->bytes.assign_unset(layout.block_size, arena_),
      operation.accesses.assign_unset(count, arena_));
  if (hides) add_finds(operation, call.graph);
}

void OperationTable::add_finds(Operation& operation, std::uint64_t graph) {
  Finder finder(graph);
  finder.search_launch(operation);
  for (Resource* found : finder.held()) holdings_.add(*found);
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

// A step of updates reads each node's accesses and arguments in turn, so these lie close together.
void OperationTable::copy_from(const OperationTable& other, std::size_t count) {
  const auto words_for = [](std::size_t bytes) { return (bytes + 7) / 8; };
  const auto size_of_arguments = [](const Operation& operation) {
    const auto* launch = operation.as<KernelLaunch>();
    return launch != nullptr ? launch->bytes.size() : 0;
  };
  std::size_t words = 0;
  for (std::size_t index = 0; index < count; ++index) {
    words += words_for(other[index].accesses.size() * sizeof(ResourceAccess) +
                       size_of_arguments(other[index]));
  }
  copied_ = std::make_unique_for_overwrite<std::byte[]>(8 * words);  // NOLINT(*-avoid-c-arrays)
  std::byte* next = copied_.get();
  for (std::size_t index = 0; index < count; ++index) {
    const Operation& original = other[index];
    Operation& copy = operations_.emplace_back();
    copy.accesses.use({reinterpret_cast<ResourceAccess*>(next), original.accesses.size()});
    next += original.accesses.size() * sizeof(ResourceAccess);
    if (const std::size_t size = size_of_arguments(original); size != 0) {
      copy.action.emplace<KernelLaunch>().bytes.use({next, size});
      next += 8 * words_for(size);
    }
    holdings_.add(copy = original);
  }
}

void OperationTable::swap(OperationTable& other) noexcept {
  std::swap(arena_, other.arena_);
  copied_.swap(other.copied_);
  operations_.swap(other.operations_);
  holdings_.swap(other.holdings_);
}

Holdings::Removed OperationTable::write(std::size_t index, const ArgWrite& write,
                                        ArgumentEditor& editor, Finder& finder) {
  editor.reset();
  editor.write(values(index), write, finder);
  for (Resource* found : finder.held()) holdings_.add(*found);
  finder.release();
  editor.pass_on(values(index));
  for (Resource* resource : editor.added()) holdings_.add(*resource);
  editor.for_each_replaced([&](Resource& resource) { holdings_.remove(resource); });
  return Holdings::Removed(holdings_);
}

}  // namespace safecu::detail
