#include "graph/survey.hpp"

#include "graph/edges.hpp"
#include "graph/memory.hpp"
#include "launch/local_memory.hpp"

namespace safecu::detail {
namespace {

void add_fixed_attributes(const Operation& operation, std::size_t position,
                          FixedAttributes& fixed) {
  if (const auto* launch = operation.as<KernelLaunch>()) {
    const LaunchConfig config = launch->config();
    fixed.has_priorities = fixed.has_priorities || config.priority;
    if (config.cluster != no_cluster || config.priority.value_or(0) != 0) {
      fixed.nodes.push_back({position, config.cluster, config.priority.value_or(0)});
    }
    if (launch->has_own_cluster()) fixed.own_clusters.push_back(position);
  } else if (const Nested* nested = operation.nested()) {
    const FixedAttributes& inner = nested->survey.fixed;
    fixed.has_priorities = fixed.has_priorities || inner.has_priorities;
    if (!inner.nodes.empty()) fixed.nodes.push_back({position, no_cluster, 0});
    fixed.own_clusters.insert(fixed.own_clusters.end(), inner.own_clusters.size(), position);
    fixed.nodes.insert(fixed.nodes.end(), inner.nodes.begin(), inner.nodes.end());
    fixed.edges.insert(fixed.edges.end(), inner.edges.begin(), inner.edges.end());
  }
}

/// With each node at its position in the driver's order, by which an update pairs nodes.
Result<FixedAttributes> place_fixed_attributes(GraphState& state) {
  NativeGraph& graph = state.graph();
  FixedAttributes fixed;
  std::vector<std::size_t> positions(graph.nodes.size());
  std::size_t next = 0;
  for (BodyIndex body = 0; body < graph.bodies.size(); ++body) {
    if (graph.bodies[body].native == nullptr) continue;
    const std::vector<NodeIndex> listed = SAFECU_TRY(state.list(body));
    positions.resize(graph.nodes.size());
    for (const NodeIndex index : listed) {
      positions[index] = next++;
      add_fixed_attributes(state.operations()[index], positions[index], fixed);
    }
    for (const NodeIndex index : listed) {
      for (const NativeGraph::Edge& edge : SAFECU_TRY(edges_into(graph, index))) {
        fixed.edges.emplace_back(positions[edge.from], positions[index]);
      }
    }
  }
  return fixed;
}

std::string what_it_does(NodeKind kind, const KernelState* kernel) {
  return kernel != nullptr ? text("kernel ", kernel->label()) : text(to_string(kind));
}

}  // namespace

Result<void> check_clonable(const NativeGraph& graph) {
  for (const NodeKind kind : {NodeKind::allocate, NodeKind::free, NodeKind::conditional}) {
    if (graph.has(kind)) {
      return fail(Errc::not_supported, "the driver cannot copy a graph with ", to_string(kind),
                  " nodes");
    }
  }
  if (!graph.has_device_updatable()) return {};
  return fail(Errc::not_supported, "the driver cannot copy a graph with device-updatable nodes");
}

Result<Survey> survey_graph(GraphState& state) {
  Survey survey;
  if (state.has_added_edges || state.graph().exposed) {
    const NodeOrder order = SAFECU_TRY(NodeOrder::of(state.graph()));
    survey.has_cycle = order.has_cycle();
    survey.has_launch_completion = order.has_launch_completion();
  }
  const KernelState* last = nullptr;
  for (NodeIndex index = 0; index < state.operations().size(); ++index) {
    const Operation& operation = state.operations()[index];
    const KernelLaunch* launch = operation.known_launch();
    if (launch == nullptr || launch->has_fixed_attributes())
      add_fixed_attributes(operation, index, survey.fixed);
    std::size_t frame = 0;
    if (launch != nullptr) {
      if (std::exchange(last, launch->kernel) == launch->kernel) continue;
      frame = SAFECU_TRY(frame_bytes(*launch->kernel, *launch->context));
    } else if (const Nested* nested = operation.nested()) {
      survey.has_cycle |= nested->survey.has_cycle;
      survey.has_launch_completion |= nested->survey.has_launch_completion;
      frame = nested->survey.largest_frame;
    }
    survey.largest_frame = std::max(survey.largest_frame, frame);
  }
  if (!survey.fixed.empty()) survey.fixed = SAFECU_TRY(place_fixed_attributes(state));
  return survey;
}

Result<std::optional<NodeOrder>> check_graph_memory_uses(GraphState& state) {
  NativeGraph& graph = state.graph();
  bool names_some = false;
  state.operations().holdings().for_each_resource(
      [&](const Resource& each) { names_some |= each.graph() != 0; });
  if (graph.memory.empty() && !names_some) return std::nullopt;
  NodeOrder order = SAFECU_TRY(NodeOrder::of(graph));
  for (NodeIndex index = 0; index < state.operations().size(); ++index) {
    for (const ResourceAccess& access : state.operations()[index].accesses) {
      if (!names_graph_memory(access)) continue;
      SAFECU_TRY(check_memory_order(graph, order, resource_of(access), index));
    }
  }
  return order;
}

std::string describe_node(GraphState& state, CUgraphNode node) {
  NativeGraph& graph = state.graph();
  const NodeIndex index = graph.find(node);
  if (index == no_node) return "a node of a child graph";
  const NativeGraph::Node& entry = graph.nodes[index];
  const KernelState* kernel = state.operations()[index].kernel();
  const auto order = native_nodes(graph.bodies[entry.body].native);
  if (!order) return text("a node (", what_it_does(entry.kind, kernel), ")");
  return text(describe_node(std::ranges::find(*order, node) - order->begin(), entry.kind, kernel),
              entry.body != 0 ? " of a body" : "");
}

std::string describe_node(std::size_t position, NodeKind kind, const KernelState* kernel) {
  return text("node ", position, " (", what_it_does(kind, kernel), ")");
}

}  // namespace safecu::detail
