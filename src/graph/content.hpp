// What a node holds, and how the driver is told.
#pragma once

#include <algorithm>
#include <cstring>
#include <safecu/graph/updatable.hpp>

#include "graph/memory.hpp"
#include "launch/call.hpp"

namespace safecu::detail {

/// The launch attributes that the driver would silently keep through an update of a whole graph or
/// a child graph, and where in the graph they lie. It is empty if no node has any.
struct FixedAttributes {
  struct Node {
    std::size_t position = 0;  ///< In `Graph::nodes()`, counted on through the bodies.
    Dim3 cluster;
    int priority = 0;
    friend bool operator==(const Node&, const Node&) = default;
  };
  std::vector<Node> nodes;
  std::vector<std::pair<std::size_t, std::size_t>> edges;

  /// Fails with `update_refused` unless an executable with these can take a graph with `next`.
  [[nodiscard]] Result<void> check_update(const FixedAttributes& next) const;
  bool has_priorities() const;
};

/// What a child graph node has beside its holds.
struct Nested {
  std::vector<Ref<CodeOwner>> owners;
  FixedAttributes fixed;
};

/// All that a node keeps alive and, for a kernel node, its values.
struct Content {
  std::vector<Hold> holds;
  KernelCall call;
  std::shared_ptr<const Nested> nested;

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
  explicit NodeSpec(CUgraphNodeType type) { params.type = type; }

  CUgraphNodeParams params{};
  Content content;
};

[[nodiscard]] Result<NodeSpec> copy_spec(const NativeGraph& graph, const Bytes& target,
                                         const Bytes& source, std::size_t element);
[[nodiscard]] Result<NodeSpec> fill_spec(const NativeGraph& graph, const Bytes& target,
                                         const void* value, std::size_t element);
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
};

/// Updates `content`'s holds for `write`, which has not been applied to the bytes yet. It calls
/// `let_go(Resource&)` on each that it drops. An address that stays the same stays held.
template <class LetGo>
void rehold(Content& content, const ArgWrite& write, LetGo let_go) {
  const auto replaced = [&](const Hold& held) {
    if (held.offset == Hold::no_offset) return false;
    if (held.offset == write.offset && write.resource != nullptr) return true;
    const std::uint32_t first = std::max(held.offset, write.offset);
    const std::uint32_t last = std::min(held.offset + 8, write.offset + write.size);
    return first < last &&
           std::memcmp(content.call.bytes.data() + first,
                       static_cast<const std::byte*>(write.data) + (first - write.offset),
                       last - first) != 0;
  };
  std::vector<Hold>& holds = content.holds;
  for (std::size_t i = holds.size(); i-- > 0;) {
    if (!replaced(holds[i])) continue;
    std::swap(holds[i], holds.back());
    let_go(*holds.back().resource);
    holds.pop_back();
  }
  if (write.resource != nullptr) {
    holds.push_back({Ref<Resource>::share(write.resource), write.offset});
  }
}

/// Runs `use()` while `native`, either kind of kernel node parameters, holds `call`'s values.
template <class Native, class Use>
auto with_kernel_params(const KernelCall& call, Native& native, Use use) {
  native.func = call.function;
  write_shape(call.config, native);
  const std::vector<ParamSpec>& specs = call.layout->specs;
  return with_pointers(
      specs.size(), [&](std::size_t i) { return call.bytes.data() + specs[i].offset; },
      [&](void** pointers) {
        native.kernelParams = pointers;
        return use();
      });
}

/// Whether a change from one config to the other needs more than new kernel parameters.
inline bool same_attributes(const LaunchConfig& left, const LaunchConfig& right) {
  return left.cluster == right.cluster && left.cooperative == right.cooperative &&
         left.priority.value_or(0) == right.priority.value_or(0);
}

}  // namespace safecu::detail
