#include "executable/definition.hpp"

#include "graph/clone.hpp"
#include "graph/edges.hpp"
#include "graph/kernel_node.hpp"
#include "graph/survey.hpp"

namespace safecu::detail {
namespace {

constexpr const char* open_to_raw_calls = "raw calls may have changed it or its graph";
constexpr const char* set_since_update =
    "a node has been set or disabled since it was updated from another graph";

/// Puts an empty node in the place of each disabled one.
Result<void> leave_out_disabled(GraphState& copy, const NodeTable& table) {
  NativeGraph& graph = copy.graph();
  std::unordered_map<NodeIndex, NodeIndex> stand_ins;
  for (NodeIndex index = 0; index < table.size(); ++index) {
    if (graph.nodes[index].generation == 0 || table.slot(index).enabled) continue;
    NodeSpec empty(CU_GRAPH_NODE_TYPE_EMPTY);
    stand_ins[index] = SAFECU_TRY(copy.add(copy.place_in(0), {}, empty));
  }
  if (stand_ins.empty()) return {};
  const auto place_of = [&](NodeIndex index) {
    const auto found = stand_ins.find(index);
    return found != stand_ins.end() ? found->second : index;
  };
  std::vector<std::pair<NodeIndex, NodeIndex>> edges;
  for (NodeIndex to = 0; to < table.size(); ++to) {
    if (graph.nodes[to].generation == 0) continue;
    for (const NativeGraph::Edge& edge : SAFECU_TRY(edges_into(graph, to))) {
      if (place_of(edge.from) != edge.from || place_of(to) != to) edges.emplace_back(edge.from, to);
    }
  }
  for (const auto& [from, to] : edges) {
    SAFECU_TRY(check(add_edge(graph, place_of(from), place_of(to), {})));
  }
  for (const auto& [disabled, empty] : stand_ins) {
    SAFECU_TRY(check(api().GraphDestroyNode(graph.nodes[disabled].native)));
    copy.forget(disabled);
  }
  return {};
}

}  // namespace

Ref<NativeGraph> Definition::took(NativeGraph& graph, bool paired) {
  obstacle_ = nullptr;
  if (graph.exposed) obstacle_ = open_to_raw_calls;
  if (!graph.memory.empty()) obstacle_ = "the driver cannot copy a graph with allocate nodes";
  version_ = graph.version();
  paired_ = paired;
  set_nodes_.clear();
  return std::exchange(graph_, Ref<NativeGraph>::share(obstacle_ == nullptr ? &graph : nullptr));
}

void Definition::node_was_set(NodeIndex index, CUgraphNodeType type) {
  if (obstacle_ != nullptr) return;
  if (!paired_) {
    obstacle_ = set_since_update;
  } else if (type == CU_GRAPH_NODE_TYPE_GRAPH) {
    obstacle_ = "a child graph or a fill of a wide value has been set in it";
  } else if (type != CU_GRAPH_NODE_TYPE_KERNEL) {
    set_nodes_.insert(index);
  }
}

Result<void> Definition::check_known(const NodeTable& table) const {
  const char* obstacle = obstacle_;
  if (obstacle == nullptr && (is_exposed_ || graph_->exposed)) obstacle = open_to_raw_calls;
  if (obstacle == nullptr &&
      (graph_->version() != version_ || graph_->state() != NativeGraph::State::usable)) {
    obstacle = "its graph has been changed since it was made or last updated";
  }
  for (NodeIndex index = 0; obstacle == nullptr && !paired_ && index < table.size(); ++index) {
    if (!table.slot(index).enabled) obstacle = set_since_update;
  }
  if (obstacle == nullptr) return check_clonable(*graph_);
  return fail(Errc::not_supported, obstacle, " (use GraphCapture::add_child_graph)");
}

Result<void> Definition::write_values(GraphState& copy) const {
  NativeGraph& graph = copy.graph();
  for (NodeIndex index = 0; index < copy.operations().size(); ++index) {
    const NativeGraph::Node& node = graph.nodes[index];
    const Operation& operation = copy.operations()[index];
    if (const KernelLaunch* launch = operation.known_launch()) {
      SAFECU_TRY(
          with_shared_limit(*launch, [&] { return check(set_kernel_params(node, *launch)); }));
    } else if (set_nodes_.contains(index)) {
      CUgraphNodeParams params = node_params(operation, *graph.context());
      run_in(node.green, params);
      SAFECU_TRY(check(api().GraphNodeSetParams(node.native, &params)));
    }
  }
  return {};
}

Result<Ref<GraphState>> Definition::to_graph(const NodeTable& table, const Holdings& kept) const {
  SAFECU_TRY(check_known(table));
  std::vector<Ref<Resource>> named;
  const auto name = [&](const Holdings& holdings) {
    holdings.for_each_resource([&](Resource& each) { named.push_back(hold(each)); });
  };
  name(kept);
  table.for_each_kept(name);
  std::unique_lock lock(graph_->mutex);
  if (!paired_) {
    for (const Ref<GreenState>& green : graph_->greens) named.push_back(hold(*green));
    return clone_unread(graph_->context(), graph_->handle(), graph_->green(), named);
  }
  Ref<GraphState> copy = SAFECU_TRY(clone_with(*graph_, table.operations()));
  lock.unlock();
  copy->has_added_edges = true;
  for (const Ref<Resource>& each : named) copy->add_kept(each);
  SAFECU_TRY(write_values(*copy));
  SAFECU_TRY(leave_out_disabled(*copy, table));
  return copy;
}

}  // namespace safecu::detail
