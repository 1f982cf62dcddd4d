// The checked operation of a node that is to be added or set.
#pragma once

#include <safecu/graph/graph.hpp>

#include "graph/loans.hpp"
#include "operation/operation.hpp"

namespace safecu::detail {

/// Graphs nest at most this deep. The driver takes up to 2 KiB of the caller's stack for each
/// level.
inline constexpr int max_nesting_depth = 256;

struct NodeSpec {
  /// For a node whose parameters the caller fills in.
  explicit NodeSpec(CUgraphNodeType type) : kind(kind_of(type)) { params.type = type; }
  /// For one that `node_params` can describe.
  NodeSpec(Operation checked, const NativeGraph& graph)
      : operation(std::move(checked)),
        params(node_params(operation, *graph.context())),
        kind(kind_of(params.type)) {}

  /// Comes after the driver has taken it, so that no capture waits for an event that it records.
  void accepted() const {
    if (const auto* record = operation.as<EventRecord>()) record->event->recorded = true;
  }

  Operation operation;
  CUgraphNodeParams params{};
  NodeKind kind;
  /// What was made for it, and has no other owner until a graph holds it or the driver copies it.
  std::vector<Ref<Resource>> made;
  Loans::Pause childs_loans;
};

[[nodiscard]] Result<NodeSpec> copy_spec(const NativeGraph& graph, const Bytes& target,
                                         const Bytes& source, std::size_t element);
/// A value that is no single memset becomes a child graph. `replaces` is the node to be set, if
/// any, whose form cannot change.
[[nodiscard]] Result<NodeSpec> fill_spec(const NativeGraph& graph, const Bytes& target,
                                         const void* value, std::size_t element,
                                         const GreenState* green,
                                         const NativeGraph::Node* replaces);
[[nodiscard]] Result<NodeSpec> value_spec(const NativeGraph& graph, const ValueRequest& request);
[[nodiscard]] Result<NodeSpec> callback_spec(const NativeGraph& graph, Callback callback);
[[nodiscard]] Result<NodeSpec> event_spec(const NativeGraph& graph, const Event& event,
                                          bool record);
/// For a node in `green` of the graph with the id `parent`.
[[nodiscard]] Result<NodeSpec> child_spec(std::uint64_t parent, const GreenState* green,
                                          const Graph& child);

}  // namespace safecu::detail
