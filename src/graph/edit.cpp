// Inspecting and editing a Graph.
#include "graph/clone.hpp"
#include "graph/dot.hpp"
#include "graph/edges.hpp"
#include "graph/survey.hpp"
#include "symbol/mangled_name.hpp"

namespace safecu {

using namespace detail;

namespace {

EdgeKind edge_kind(const CUgraphEdgeData& data) {
  if (is_launch_completion(data)) return EdgeKind::launch_completion;
  return data.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC ? EdgeKind::programmatic
                                                            : EdgeKind::full;
}

Result<CUgraphEdgeData> edge_data(EdgeKind kind) {
  CUgraphEdgeData data{};
  if (kind == EdgeKind::programmatic) {
    data = programmatic_edge();
  } else if (kind == EdgeKind::launch_completion) {
    data.from_port = CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER;
  } else if (kind != EdgeKind::full) {
    return fail(Errc::invalid_argument, static_cast<int>(kind), " is not an EdgeKind");
  }
  return data;
}

Result<NativeGraph::Node*> node_of(OpenGraph open, GraphNode node) {
  return &open.graph().nodes[SAFECU_TRY(open.graph().index_of(Access::state(node)))];
}

struct Ends {
  NodeIndex from;
  NodeIndex to;
};

Result<Ends> ends_of(const NativeGraph& graph, GraphNode from, GraphNode to) {
  const NodeIndex first = SAFECU_TRY(graph.index_of(Access::state(from)));
  const NodeIndex second = SAFECU_TRY(graph.index_of(Access::state(to)));
  if (first == second) return fail(Errc::invalid_argument, "both ends are the same node");
  if (graph.nodes[first].body != graph.nodes[second].body) {
    return fail(Errc::invalid_argument, "an edge cannot cross the boundary of a conditional body");
  }
  return Ends{first, second};
}

/// Explains the refusal that the driver gives as "not supported" or "invalid value".
Result<void> check_removal(CUresult result, const NativeGraph& graph) {
  if (result != CUDA_SUCCESS && graph.has(NodeKind::allocate)) {
    return Failure(Status(Errc::not_supported,
                          "the driver removes nothing from a graph with allocate nodes", result));
  }
  return check(result);
}

Result<Graph> clone_of(const Graph& handle) {
  serve_drops();
  Scope scope;
  GraphState& source = *SAFECU_TRY(open_outermost(handle, scope));
  SAFECU_TRY(source.read_all());
  SAFECU_TRY(check_clonable(source.graph()));
  const Loans::Pause pause = source.pause_loans();
  const NativeGraph& graph = source.graph();
  const Ref<GraphState> copy = SAFECU_TRY(clone_with(graph, source.operations()));
  for (const Ref<Resource>& each : source.kept()) copy->add_kept(each);
  copy->has_added_edges = source.has_added_edges || graph.exposed;
  copy->cloned_from = {.graph = graph.id, .generation = graph.last_generation};
  return graph_handle(*copy);
}

}  // namespace

Result<std::vector<GraphNode>> Graph::nodes() const {
  return on_graph(*this, "listing nodes", [](OpenGraph open) -> Result<std::vector<GraphNode>> {
    std::vector<GraphNode> found;
    for (const NodeIndex index : SAFECU_TRY(open.state->list(open.body))) {
      found.push_back(open.graph().handle_of(index));
    }
    return found;
  });
}

Result<std::vector<GraphEdge>> Graph::edges() const {
  return on_graph(*this, "listing edges", [](OpenGraph open) -> Result<std::vector<GraphEdge>> {
    NativeGraph& graph = open.graph();
    std::vector<GraphEdge> found;
    for (const NodeIndex to : SAFECU_TRY(open.state->list(open.body))) {
      for (const NativeGraph::Edge& edge : SAFECU_TRY(edges_into(graph, to))) {
        found.push_back({graph.handle_of(edge.from), graph.handle_of(to), edge_kind(edge.data)});
      }
    }
    return found;
  });
}

Result<NodeKind> Graph::kind(GraphNode node) const {
  return on_graph(*this, "reading a node's kind", [&](OpenGraph open) -> Result<NodeKind> {
    return SAFECU_TRY(node_of(open, node))->kind;
  });
}

Result<std::vector<GraphNode>> Graph::find_kernel_nodes(std::string_view text) const {
  using Nodes = std::vector<GraphNode>;
  return on_graph(*this, "finding kernel nodes", [&](OpenGraph open) -> Result<Nodes> {
    Nodes found;
    std::unordered_map<const KernelState*, bool> matches;
    for (const NodeIndex index : SAFECU_TRY(open.state->list(open.body))) {
      if (open.graph().nodes[index].kind != NodeKind::kernel) continue;
      const KernelState* kernel = SAFECU_TRY(open.state->read(index))->known_launch()->kernel;
      const auto [match, is_new] = matches.try_emplace(kernel);
      if (is_new) {
        match->second = kernel->symbol().find(text) != std::string::npos ||
                        demangle(kernel->symbol()).find(text) != std::string::npos;
      }
      if (match->second) found.push_back(open.graph().handle_of(index));
    }
    return found;
  });
}

Result<void> Graph::set_name(std::string_view name) {
  return during(SAFECU_TRY(state_of(*this))->graph().set_name(name), "naming a graph");
}

Result<std::string> Graph::to_dot(const DotOptions& options) const {
  return on_graph(*this, "printing a graph",
                  [&](OpenGraph open) { return print_dot(open, options); });
}

Result<void> Graph::add_edge(GraphNode from, GraphNode to, EdgeKind kind) {
  return on_graph(*this, "adding an edge", [&](OpenGraph open) -> Result<void> {
    const Ends ends = SAFECU_TRY(ends_of(open.graph(), from, to));
    const CUgraphEdgeData data = SAFECU_TRY(edge_data(kind));
    if (kind != EdgeKind::full && (open.graph().nodes[ends.from].kind != NodeKind::kernel ||
                                   open.graph().nodes[ends.to].kind != NodeKind::kernel)) {
      return fail(Errc::invalid_argument, "only two kernel nodes can have an edge of that kind");
    }
    const CUresult result = detail::add_edge(open.graph(), ends.from, ends.to, data);
    SAFECU_TRY(check(result, result == CUDA_ERROR_INVALID_VALUE ? "is it there already?" : ""));
    open.state->has_added_edges = true;
    return {};
  });
}

Result<void> Graph::remove_edge(GraphNode from, GraphNode to) {
  return on_graph(*this, "removing an edge", [&](OpenGraph open) -> Result<void> {
    const Ends ends = SAFECU_TRY(ends_of(open.graph(), from, to));
    return check_removal(SAFECU_TRY(detail::remove_edge(open.graph(), ends.from, ends.to)),
                         open.graph());
  });
}

Result<void> Graph::remove_node(GraphNode node) {
  return on_graph(*this, "removing a node", [&](OpenGraph open) -> Result<void> {
    const NativeGraph::Node& entry = *SAFECU_TRY(node_of(open, node));
    if (entry.device_node != nullptr) {
      return fail(Errc::not_supported, "the driver cannot remove a device-updatable node");
    }
    SAFECU_TRY(open.graph().warn_followers());
    SAFECU_TRY(check_removal(api().GraphDestroyNode(entry.native), open.graph()));
    open.state->forget(Access::state(node).index);
    return {};
  });
}

Result<Graph> Graph::clone() const { return during(clone_of(*this), "cloning a graph"); }

Result<GraphNode> Graph::find_in_clone(GraphNode original) const {
  return on_graph(*this, "finding a node in a clone", [&](OpenGraph open) -> Result<GraphNode> {
    NodeId id = Access::state(original);
    if (id.graph == 0 || id.graph != open.state->cloned_from.graph) {
      return fail(Errc::invalid_argument, "this is not a clone of the node's graph");
    }
    id.graph = open.graph().id;
    if (id.generation <= open.state->cloned_from.generation && open.graph().index_of(id)) {
      return Access::make<GraphNode>(id);
    }
    return fail(Errc::not_found, "the node was added after the cloning, or its copy was removed");
  });
}

Result<DeviceNode> Graph::make_device_updatable(GraphNode node) {
  return on_graph(
      *this, "making a node device-updatable", [&](OpenGraph open) -> Result<DeviceNode> {
        const NodeIndex index =
            SAFECU_TRY(open.state->index_of_kind(Access::state(node), NodeKind::kernel));
        NativeGraph::Node& entry = open.graph().nodes[index];
        if (entry.device_node == nullptr)
          entry.device_node = SAFECU_TRY(set_device_updatable(entry.native));
        return DeviceNode{entry.device_node};
      });
}

CUgraph Graph::native_handle() const noexcept {
  auto* state = static_cast<GraphState*>(Access::state(*this).get());
  if (state == nullptr || state->graph().state() == NativeGraph::State::destroyed) return nullptr;
  state->expose();
  return state->graph().bodies[body_].native;
}

Result<CUgraphNode> Graph::native_node(GraphNode node) const {
  return on_graph(*this, "finding a native node", [&](OpenGraph open) -> Result<CUgraphNode> {
    const CUgraphNode native = SAFECU_TRY(node_of(open, node))->native;
    open.state->expose();
    return native;
  });
}

}  // namespace safecu
