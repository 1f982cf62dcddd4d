#include "graph/edges.hpp"

#include <algorithm>

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

bool is_programmatic(const CUgraphEdgeData& edge) {
  return edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
         edge.from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
}

bool is_full(const CUgraphEdgeData& edge) { return edge.type == 0 && edge.from_port == 0; }

/// All of a node's edges go and come together, as an update pairs nodes by their order.
template <class Change>
CUresult change_edges(Change change, NativeGraph& graph, NodeIndex node, const InEdges& edges) {
  const NativeGraph::Node& entry = graph.nodes[node];
  const std::vector<CUgraphNode> to(edges.from.size(), entry.native);
  return change(graph.bodies[entry.body].native, edges.from.data(), to.data(), edges.data.data(),
                to.size());
}

void add_back(NativeGraph& graph, NodeIndex node, const InEdges& edges) {
  if (!undo([&] { return change_edges(api().GraphAddDependencies, graph, node, edges); },
            "restoring a node's edges")) {
    graph.set_state(NativeGraph::State::damaged);
  }
}

}  // namespace

Result<InEdges> InEdges::of(CUgraphNode node) {
  constexpr const char* action = "listing a node's edges";
  std::size_t count = 0;
  SAFECU_TRY(check(api().GraphNodeGetDependencies(node, nullptr, nullptr, &count), action));
  InEdges edges;
  if (count == 0) return edges;
  edges.from.resize(count);
  edges.data.resize(count);
  SAFECU_TRY(check(
      api().GraphNodeGetDependencies(node, edges.from.data(), edges.data.data(), &count), action));
  return edges;
}

bool InEdges::has_programmatic() const { return std::ranges::any_of(data, is_programmatic); }

CUgraphEdgeData programmatic_edge() {
  CUgraphEdgeData edge{};
  edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  return edge;
}

Result<std::optional<InEdges>> set_programmatic(NativeGraph& graph, NodeIndex node,
                                                bool programmatic) {
  InEdges before = SAFECU_TRY(InEdges::of(graph.nodes[node].native));
  InEdges after = before;
  bool changed = false;
  for (std::size_t i = 0; i < after.from.size(); ++i) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    SAFECU_TRY(check(api().GraphNodeGetType(after.from[i], &type)));
    CUgraphEdgeData& edge = after.data[i];
    if (type != CU_GRAPH_NODE_TYPE_KERNEL || !(programmatic ? is_full : is_programmatic)(edge)) {
      continue;
    }
    edge = programmatic ? programmatic_edge() : CUgraphEdgeData{};
    changed = true;
  }
  if (!changed) return std::nullopt;
  if (graph.has(NodeKind::allocate)) {
    if (programmatic) return std::nullopt;  // A kernel that may start early may start late too.
    return fail(Errc::not_supported,
                "programmatic_stream_serialization stands for edges, which the driver cannot take "
                "out of a graph with allocate nodes");
  }
  SAFECU_TRY(check(change_edges(api().GraphRemoveDependencies, graph, node, before)));
  const CUresult result = change_edges(api().GraphAddDependencies, graph, node, after);
  if (result != CUDA_SUCCESS) add_back(graph, node, before);
  SAFECU_TRY(check(result, "changing the node's edges"));
  return before;
}

void restore_edges(NativeGraph& graph, NodeIndex node, const InEdges& before) {
  const auto remove = [&] {
    const auto now = InEdges::of(graph.nodes[node].native);
    if (!now) return now.error().driver_code();
    return change_edges(api().GraphRemoveDependencies, graph, node, *now);
  };
  if (undo(remove, "restoring a node's edges")) return add_back(graph, node, before);
  graph.set_state(NativeGraph::State::damaged);
}

Result<EdgeHazards> EdgeHazards::of(CUgraph graph) {
  struct Node {
    std::vector<CUgraphNode> from;
    std::size_t followers = 0;
  };
  EdgeHazards hazards;
  std::unordered_map<CUgraphNode, Node> nodes;
  for (const CUgraphNode node : SAFECU_TRY(native_nodes(graph))) {
    InEdges edges = SAFECU_TRY(InEdges::of(node));
    for (std::size_t i = 0; i < edges.from.size(); ++i) {
      ++nodes[edges.from[i]].followers;
      if (edges.data[i].from_port == CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER) {
        hazards.launch_completion = true;
      }
    }
    nodes[node].from = std::move(edges.from);
  }
  // Taking away the nodes that nothing follows, again and again, leaves only cycles.
  std::vector<const Node*> removed;
  for (const auto& [handle, node] : nodes) {
    if (node.followers == 0) removed.push_back(&node);
  }
  for (std::size_t i = 0; i < removed.size(); ++i) {
    for (const CUgraphNode from : removed[i]->from) {
      if (Node& earlier = nodes.at(from); --earlier.followers == 0) removed.push_back(&earlier);
    }
  }
  hazards.cycle = removed.size() != nodes.size();
  return hazards;
}

}  // namespace safecu::detail
