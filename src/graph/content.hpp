// What a node holds, and how the driver is told.
#pragma once

#include <algorithm>
#include <cstring>
#include <safecu/graph/updatable.hpp>

#include "graph/edges.hpp"
#include "graph/fixed_attributes.hpp"
#include "graph/loans.hpp"
#include "graph/memory.hpp"

namespace safecu::detail {

/// Graphs nest at most this deep. The driver takes up to 2 KiB of the caller's stack for each
/// level.
inline constexpr int max_nesting_depth = 256;

/// What an executable must know about a graph as a whole, its bodies and children included.
struct Survey {
  FixedAttributes fixed;
  EdgeHazards hazards;
  std::size_t largest_frame = 0;  ///< The most local memory that a kernel takes for a thread.

  /// Fails if the driver must not be given the graph.
  [[nodiscard]] Result<void> check_runnable() const;
};

/// What a child graph node has beside its holds.
struct Nested {
  std::vector<Ref<CodeOwner>> owners;
  Survey survey;
  int depth = 1;
  std::vector<EventState*> awaited;
  std::vector<std::uint64_t> words;  ///< The distinct aligned words of its kernels' arguments.
};

/// All that a node keeps alive and, for a kernel node, its values.
struct Content {
  std::vector<Hold> holds;
  KernelCall call;
  std::shared_ptr<const Nested> nested;
  EventState* awaited = nullptr;  ///< That of an event wait node, which is among the holds.

  template <class Visit>
  void for_each_resource(Visit visit) const {
    for (const Hold& each : holds) visit(*each.resource);
    if (call.owner) visit(*call.owner->code());
  }

  /// Appends a use for each piece of graph memory that it names.
  void add_memory_uses(NodeIndex node, std::vector<MemoryUse>& uses) const;
};

/// Drops the items whose key is that of another.
template <class T, class Key>
void keep_distinct(std::vector<T>& items, Key key) {
  std::ranges::sort(items, {}, key);
  items.erase(std::ranges::unique(items, {}, key).begin(), items.end());
}

/// Appends the code that `contents` launch, with few repeats.
void add_code(const std::vector<Content>& contents, std::vector<Ref<Resource>>& code);

/// A node of any kind but kernel, to be added or set.
struct NodeSpec {
  explicit NodeSpec(CUgraphNodeType type) : kind(kind_of(type)) { params.type = type; }
  explicit NodeSpec(const CUgraphNodeParams& given) : kind(kind_of(given.type)), params(given) {}

  /// Comes after the driver has taken it.
  void accepted() const {
    if (recorded != nullptr) recorded->recorded = true;  // So that no capture waits for it.
  }

  NodeKind kind;
  CUgraphNodeParams params{};
  Content content;
  EventState* recorded = nullptr;
  // What the graph in `params` needs until the driver has copied it.
  Ref<NativeGraph> made_child;
  Loans::Pause childs_loans;
};

[[nodiscard]] Result<NodeSpec> copy_spec(const NativeGraph& graph, const Bytes& target,
                                         const Bytes& source, std::size_t element);
/// A value that is no single memset becomes a child graph. `replaces` is the node to be set, if
/// any, whose form cannot change.
[[nodiscard]] Result<NodeSpec> fill_spec(const NativeGraph& graph, const Bytes& target,
                                         const void* value, std::size_t element,
                                         const NativeGraph::Node* replaces);
[[nodiscard]] Result<NodeSpec> callback_spec(const NativeGraph& graph, Callback callback);
[[nodiscard]] Result<NodeSpec> event_spec(const NativeGraph& graph, const Event& event,
                                          bool record);
[[nodiscard]] Result<NodeSpec> child_spec(const NativeGraph& graph, const Graph& child);

/// A checked change to some of a kernel node's argument bytes.
struct ArgWrite {
  std::uint32_t offset = 0;
  std::uint32_t size = 0;
  const void* data = nullptr;
  Resource* resource = nullptr;
  bool is_field = false;
};

/// Runs `use()` while `native`, either kind of kernel node parameters, holds `call`'s values.
template <class Native, class Use>
auto with_kernel_params(const KernelCall& call, Native& native, Use use) {
  native.func = call.function();
  write_shape(call.config, call.binding->grid_unit, native);
  const std::vector<ParamSpec>& specs = call.layout().specs;
  return with_pointers(
      specs.size(), [&](std::size_t i) { return call.bytes.data() + specs[i].offset; },
      [&](void** pointers) {
        native.kernelParams = pointers;
        return use();
      });
}

}  // namespace safecu::detail
