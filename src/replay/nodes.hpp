// A step's items as the nodes of a driver's graph. All here needs a relaxed scope.
#pragma once

#include "graph/dag.hpp"
#include "replay/step.hpp"

namespace safecu::detail {

/// A graph and its executable, which outlive their launches.
class StepGraph final : public Resource {
 public:
  StepGraph(Ref<Context> context, CUgraph owned) : Resource(std::move(context)), graph(owned) {}
  [[nodiscard]] static Result<Ref<StepGraph>> create(const Ref<Context>& context);

  /// With `by_node_priority`, no node takes the priority of the stream that it is launched on.
  [[nodiscard]] Result<void> instantiate(bool by_node_priority);

  const CUgraph graph;
  CUgraphExec executable = nullptr;
  /// The code that it was made with, which the driver may look at in an update.
  std::vector<Ref<Resource>> code;
  /// Whether it has nodes for which the driver frees device memory, and so waits for all kernels.
  bool is_heavy = false;

 private:
  CUresult release() noexcept override;
  Blocking blocking() const noexcept override {
    return is_heavy && executable != nullptr ? Blocking::executable : Blocking::no;
  }
  bool needs_quiet_context() const noexcept override { return executable != nullptr; }
};

/// Runs `use()` while `native`, a launch config or a node's parameters, has a launch's shape. It
/// passes the function and the pointers to the arguments.
template <class Native, class Use>
auto with_launch(const Step& step, const StepItem& item, const Context& context, Native& native,
                 Use use) {
  const Binding& binding = *item.kernel->known_binding(context);
  step.read<LaunchValues>(item).write(native);
  const auto* block =
      reinterpret_cast<const std::byte*>(step.values().data() + item.first + LaunchValues::words);
  const std::vector<ParamSpec>& specs = binding.layout.specs;
  return with_pointers(
      specs.size(), [&](std::size_t i) { return block + specs[i].offset; },
      [&](void** pointers) { return use(binding.function, pointers); });
}

/// Adds the node for an item. Its edges are programmatic if `may_start_early` and the launch asks.
[[nodiscard]] Result<CUgraphNode> add_step_node(const StepGraph& graph, const Step& step,
                                                std::size_t index,
                                                std::span<const CUgraphNode> after,
                                                bool may_start_early);

/// Gives an executable's node the values of an item.
[[nodiscard]] CUresult set_step_node(const StepGraph& graph, CUgraphNode node, const Step& step,
                                     const StepItem& item);

}  // namespace safecu::detail
