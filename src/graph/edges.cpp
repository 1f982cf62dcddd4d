#include "graph/edges.hpp"

#include <algorithm>
#include <array>

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

bool is_programmatic(const CUgraphEdgeData& edge) {
  return edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
         edge.from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
}

bool is_full(const CUgraphEdgeData& edge) { return edge.type == 0 && edge.from_port == 0; }

/// Calls `visit(from, data)` for each of the driver's edges into `node`.
template <class Visit>
Result<void> read_edges(CUgraphNode node, Visit visit) {
  constexpr const char* action = "listing a node's edges";
  const auto read = [&](std::span<CUgraphNode> from, std::span<CUgraphEdgeData> data) {
    std::size_t count = from.size();
    const CUresult result = api().GraphNodeGetDependencies(node, from.data(), data.data(), &count);
    return check(result, action).map([&] { return std::min(count, from.size()); });
  };
  const auto visit_all = [&](const auto& from, const auto& data,
                             std::size_t count) -> Result<void> {
    for (std::size_t i = 0; i < count; ++i) SAFECU_TRY(visit(from[i], data[i]));
    return {};
  };
  std::array<CUgraphNode, 4> few{};
  std::array<CUgraphEdgeData, few.size()> few_data{};
  std::size_t count = SAFECU_TRY(read(few, few_data));
  if (count < few.size()) return visit_all(few, few_data, count);
  SAFECU_TRY(check(api().GraphNodeGetDependencies(node, nullptr, nullptr, &count), action));
  std::vector<CUgraphNode> many(count);
  std::vector<CUgraphEdgeData> many_data(count);
  return visit_all(many, many_data, SAFECU_TRY(read(many, many_data)));
}

// All of a node's edges go and come together, as an update pairs nodes by their order.
CUresult remove_edges(NativeGraph& graph, NodeIndex node, const InEdges& edges, std::size_t count) {
  NativeGraph::Node& entry = graph.nodes[node];
  entry.knows_edges = false;
  const std::vector<CUgraphNode> to(count, entry.native);
  return api().GraphRemoveDependencies(graph.bodies[entry.body].native, edges.from.data(),
                                       to.data(), edges.data.data(), count);
}

/// All or none. Driver 580 gives all the edges of one call the data of the first, so each has its
/// own.
CUresult add_edges(NativeGraph& graph, NodeIndex node, const InEdges& edges) {
  const NativeGraph::Node& entry = graph.nodes[node];
  for (std::size_t added = 0; added < edges.from.size(); ++added) {
    const CUresult result = api().GraphAddDependencies(
        graph.bodies[entry.body].native, &edges.from[added], &entry.native, &edges.data[added], 1);
    if (result == CUDA_SUCCESS) continue;
    if (added != 0 && !undo([&] { return remove_edges(graph, node, edges, added); },
                            "restoring a node's edges")) {
      graph.set_state(NativeGraph::State::damaged);
    }
    return result;
  }
  return CUDA_SUCCESS;
}

void add_back(NativeGraph& graph, NodeIndex node, const InEdges& edges) {
  if (!undo([&] { return add_edges(graph, node, edges); }, "restoring a node's edges")) {
    graph.set_state(NativeGraph::State::damaged);
  }
}

}  // namespace

Result<InEdges> InEdges::of(CUgraphNode node) {
  InEdges edges;
  SAFECU_TRY(read_edges(node, [&](CUgraphNode from, const CUgraphEdgeData& data) -> Result<void> {
    edges.from.push_back(from);
    edges.data.push_back(data);
    return {};
  }));
  return edges;
}

Result<std::span<const NativeGraph::Edge>> edges_into(NativeGraph& graph, NodeIndex node) {
  if (graph.exposed || !graph.nodes[node].knows_edges) {
    InlineVector<NativeGraph::Edge, 1> read;
    const auto add = [&](CUgraphNode native, const CUgraphEdgeData& data) -> Result<void> {
      // Most captured nodes follow the one before, which spares building the index.
      const bool previous = node > 0 && graph.nodes[node - 1].native == native;
      const NodeIndex from =
          previous ? node - 1 : SAFECU_TRY(graph.find_or_add(native, graph.nodes[node].body));
      read.push_back({from, graph.nodes[from].generation, data});
      return {};
    };
    SAFECU_TRY(read_edges(graph.nodes[node].native, add));
    graph.nodes[node].edges = std::move(read);
    graph.nodes[node].knows_edges = true;
  }
  auto& edges = graph.nodes[node].edges;
  const auto is_gone = [&](const NativeGraph::Edge& edge) {
    return graph.nodes[edge.from].generation != edge.generation;
  };
  edges.erase(std::ranges::remove_if(edges, is_gone).begin(), edges.end());
  return std::span<const NativeGraph::Edge>(edges);
}

CUresult add_edge(NativeGraph& graph, NodeIndex from, NodeIndex to, const CUgraphEdgeData& data) {
  NativeGraph::Node& later = graph.nodes[to];
  const CUresult result = api().GraphAddDependencies(
      graph.bodies[later.body].native, &graph.nodes[from].native, &later.native, &data, 1);
  if (result != CUDA_SUCCESS) return result;
  if (later.knows_edges) later.edges.push_back({from, graph.nodes[from].generation, data});
  ++graph.structure;
  return result;
}

Result<CUresult> remove_edge(NativeGraph& graph, NodeIndex from, NodeIndex to) {
  const auto edges = SAFECU_TRY(edges_into(graph, to));
  const auto found = std::ranges::find(edges, from, &NativeGraph::Edge::from);
  if (found == edges.end()) {
    return fail(Errc::not_found, "there is none from the one node to the other");
  }
  NativeGraph::Node& later = graph.nodes[to];
  const CUresult result = api().GraphRemoveDependencies(
      graph.bodies[later.body].native, &graph.nodes[from].native, &later.native, &found->data, 1);
  if (result != CUDA_SUCCESS) return result;
  NativeGraph::Edge* const gone = later.edges.begin() + (found - edges.begin());
  later.edges.erase(gone, gone + 1);
  ++graph.structure;
  return result;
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
  SAFECU_TRY(check(remove_edges(graph, node, before, before.from.size())));
  const CUresult result = add_edges(graph, node, after);
  if (result != CUDA_SUCCESS) add_back(graph, node, before);
  SAFECU_TRY(check(result, "changing the node's edges"));
  return before;
}

void restore_edges(NativeGraph& graph, NodeIndex node, const InEdges& before) {
  const auto remove = [&] {
    const auto now = InEdges::of(graph.nodes[node].native);
    if (!now) return now.error().driver_code();
    return remove_edges(graph, node, *now, now->from.size());
  };
  if (undo(remove, "restoring a node's edges")) return add_back(graph, node, before);
  graph.set_state(NativeGraph::State::damaged);
}

}  // namespace safecu::detail
