#include "executable/update_rules.hpp"

#include "graph/edges.hpp"
#include "graph/memory.hpp"
#include "launch/local_memory.hpp"

namespace safecu::detail {
namespace {

const char* refusal(CUgraphExecUpdateResult result) {
  switch (result) {
    case CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED:
      return "the topology differs";
    case CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED:
      return "the kind of node differs";
    case CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED:
    case CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE:
      return "the kernel changes in a way that the driver cannot apply";
    case CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED:
      return "the parameters change in a way that the driver cannot apply";
    case CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED:
      return "the launch attributes differ";
    default:
      return "the driver cannot update such a node";
  }
}

}  // namespace

Result<void> UpdateRules::check_graph_memory(NodeIndex index, const Resource& memory) const {
  if (paired_ && pairs_with(graph_) && memory_order_) {
    return check_memory_order(graph_, *memory_order_, memory, index);
  }
  return fail(Errc::update_refused,
              "a node cannot be given graph memory once the graph has been edited, or the "
              "executable updated from another");
}

/// The flag stands for the node's edges, which an executable cannot change. Setting it only allows
/// an early start, but a kernel without it relies on a late one.
Result<void> UpdateRules::check_programmatic(CUgraphNode node) const {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph_.context()->native()));
  if (pairs_with(graph_) && !SAFECU_TRY(InEdges::of(node)).has_programmatic()) return {};
  return fail(Errc::update_refused,
              "the node was made with programmatic_stream_serialization, and an executable cannot "
              "take that back; keep it in the config, or change the graph and instantiate again");
}

Result<void> UpdateRules::check_launch(CUgraphNode node, const KernelLaunch& old,
                                       const KernelLaunch& next) const {
  if (old.kernel == next.kernel && old.packed_config == next.packed_config) return {};
  SAFECU_TRY(fixed_.check_update(old, next));
  if (old.config().programmatic_stream_serialization &&
      !next.config().programmatic_stream_serialization) {
    SAFECU_TRY(check_programmatic(node));
  }
  if (old.kernel == next.kernel) return {};
  return make_room_for_frames(SAFECU_TRY(frame_bytes(*next.kernel, *next.context)), *next.context);
}

Result<void> UpdateRules::check_child(const Nested* old, const Nested& next) const {
  FixedAttributes fixed = old != nullptr ? old->survey.fixed : FixedAttributes();
  fixed.has_priorities = fixed_.has_priorities;
  SAFECU_TRY(next.survey.check_runnable());
  SAFECU_TRY(fixed.check_update(next.survey.fixed));
  return make_room_for_frames(next.survey.largest_frame, *graph_.context());
}

Result<void> UpdateRules::check_graph(const Survey& next) const {
  SAFECU_TRY(fixed_.check_update(next.fixed));
  return make_room_for_frames(next.largest_frame, *graph_.context());
}

void UpdateRules::took_launch(const KernelLaunch& old, const KernelLaunch& next) {
  if (next.has_own_cluster() && !old.has_own_cluster()) {
    fixed_.own_clusters.push_back(FixedAttributes::somewhere);
  }
}

void UpdateRules::took_child(const Nested* old, const Nested& next) {
  const std::size_t before = old != nullptr ? old->survey.fixed.own_clusters.size() : 0;
  fixed_.own_clusters.insert(fixed_.own_clusters.end(),
                             next.survey.fixed.own_clusters.size() - before,
                             FixedAttributes::somewhere);
}

bool UpdateRules::took_graph(FixedAttributes next, bool paired) {
  const bool gained = !paired && next.own_clusters.size() > fixed_.own_clusters.size();
  next.has_priorities = fixed_.has_priorities;  // That is fixed by instantiating.
  fixed_ = std::move(next);
  paired_ = paired;
  return gained;
}

Result<void> check_enabling(const NativeGraph::Node& node, NodeIndex index, bool enabled,
                            const NodeTable& table, const Instance& plain) {
  const bool changes = table.slot(index).enabled != enabled;
  if (const auto* set = table[index].as<Memset>(); set != nullptr && changes) {
    if (set->rows > 1) {
      return fail(Errc::not_supported, "the driver cannot safely disable a fill of several rows");
    }
    if (set->target != 0) return {};
    return fail(Errc::update_refused,
                "the fill's values are unknown since an update from another graph, or from its own "
                "after that was edited; set them with set_fill");
  }
  if (enabled) return {};
  if (node.kind == NodeKind::kernel && table.launch(index).config().cooperative) {
    return fail(Errc::not_supported,
                "the driver loses the context over a disabled cooperative node (put it in the body "
                "of an if node instead)");
  }
  if (node.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    return fail(Errc::not_supported,
                "a fill whose value does not repeat 1, 2 or 4 bytes is a child graph, which the "
                "driver cannot disable");
  }
  if (node.kind == NodeKind::copy && changes && !plain.may_upload() &&
      plain.has_unloaded_update(index)) {
    return fail(Errc::update_refused,
                "the driver would drop this copy's last update, and a graph with a "
                "launch_completion edge cannot be uploaded before its first launch");
  }
  return {};
}

Failure update_failure(const CUgraphExecUpdateResultInfo& info, GraphState& other,
                       std::size_t node_count) {
  const std::string where =
      info.errorNode != nullptr
          ? text(" at ", describe_node(other, info.errorNode))
          : text(" in the number of nodes, which goes from ", node_count, " to ",
                 std::ranges::count_if(other.graph().nodes.all(), &NativeGraph::Node::generation));
  return Failure(Status(Errc::update_refused, text(refusal(info.result), where),
                        CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE));
}

}  // namespace safecu::detail
