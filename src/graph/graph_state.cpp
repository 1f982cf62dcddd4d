// Changing a GraphState's nodes.
#include "graph/graph_state.hpp"

#include "resource/callback.hpp"
#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

/// Changes the launch attributes of a node that has `from`'s to `to`'s.
CUresult change_attributes(CUgraphNode node, const LaunchConfig& from, const LaunchConfig& to) {
  CUresult result = CUDA_SUCCESS;
  CUlaunchAttributeValue value{};
  const auto set = [&](CUlaunchAttributeID id) {
    if (result == CUDA_SUCCESS) result = api().GraphKernelNodeSetAttribute(node, id, &value);
    value = {};
  };
  if (from.cluster != to.cluster) {
    value.clusterDim = {static_cast<unsigned>(to.cluster.x), static_cast<unsigned>(to.cluster.y),
                        static_cast<unsigned>(to.cluster.z)};
    set(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  }
  if (from.cooperative != to.cooperative) {
    value.cooperative = to.cooperative ? 1 : 0;
    set(CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
  }
  if (from.priority.value_or(0) != to.priority.value_or(0)) {
    value.priority = to.priority.value_or(0);
    set(CU_LAUNCH_ATTRIBUTE_PRIORITY);
  }
  return result;
}

CUresult set_kernel_params(CUgraphNode node, const KernelCall& call) {
  CUDA_KERNEL_NODE_PARAMS params{};
  return with_kernel_params(call, params,
                            [&] { return api().GraphKernelNodeSetParams(node, &params); });
}

/// The driver checks parameters and attributes against each other, so the old attributes go first.
CUresult rewrite_kernel(CUgraphNode node, const LaunchConfig& from, const KernelCall& to) {
  CUresult result = change_attributes(node, from, {});
  if (result == CUDA_SUCCESS) result = set_kernel_params(node, to);
  return result == CUDA_SUCCESS ? change_attributes(node, {}, to.config) : result;
}

bool fits_in_body(NodeKind kind) {
  return kind == NodeKind::kernel || kind == NodeKind::copy || kind == NodeKind::fill ||
         kind == NodeKind::empty || kind == NodeKind::child_graph || kind == NodeKind::conditional;
}

}  // namespace

Result<OpenGraph> open(const Graph& graph, Scope& scope) {
  const OpenGraph opened{static_cast<GraphState*>(SAFECU_TRY(state_of(graph))),
                         Access::body(graph)};
  SAFECU_TRY(opened.graph().check_usable());
  if (opened.native() == nullptr) {
    return fail(Errc::not_found, "the conditional node of this body has been removed");
  }
  SAFECU_TRY(scope.enter_relaxed(opened.graph().context()->native()));
  return opened;
}

Result<GraphState*> open_outermost(const Graph& graph, Scope& scope) {
  const OpenGraph opened = SAFECU_TRY(open(graph, scope));
  if (opened.body == 0) return opened.state;
  return fail(Errc::invalid_argument, "it is the body of a conditional node, not a whole graph");
}

Result<Ref<GraphState>> GraphState::create(const Ref<Context>& context) {
  serve_drops();
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  CUgraph graph = nullptr;
  SAFECU_TRY(check(api().GraphCreate(&graph, 0), "creating a graph"));
  return make_ref<GraphState>(make_ref<NativeGraph>(context, graph, true));
}

GraphState::~GraphState() { add_code(contents, graph().code); }

void GraphState::take_back(CUuserObject object) {
  if (object == nullptr) return;
  undo([&] { return api().GraphReleaseUserObject(graph().handle(), object, 1); },
       "having a borrowed graph let go");
}

/// Runs `change()`, which gives some node `content` and returns its index. A borrowed graph may
/// outlive this object, or be instantiated by its owner, so it gets a hold of its own.
template <class Change>
Result<NodeIndex> GraphState::holding(const Content& content, Change change) {
  if (graph().owned()) return change();
  std::vector<Hold> holds;
  content.for_each_resource([&](Resource& resource) { holds.push_back(hold(resource)); });
  CUuserObject object = nullptr;
  if (!holds.empty()) object = SAFECU_TRY(give_to_graph(graph().handle(), std::move(holds)));
  Result<NodeIndex> index = change();
  take_back(index ? std::exchange(lent_[*index], object) : object);
  return index;
}

Result<std::span<const CUgraphNode>> GraphState::resolve(BodyIndex body,
                                                         Dependencies dependencies) {
  dependencies_.clear();
  for (const GraphNode& dependency : Access::state(dependencies)) {
    const std::size_t position = dependencies_.size();
    const NodeIndex index =
        SAFECU_TRY(during(graph().index_of(Access::state(dependency)), "dependency ", position));
    if (graph().nodes[index].body != body) {
      return fail(Errc::invalid_argument, "dependency ", position,
                  " lies across the boundary of a conditional body");
    }
    dependencies_.push_back(graph().nodes[index].native);
  }
  if (dependencies_.size() > 1) {
    std::vector<CUgraphNode> sorted = dependencies_;
    std::ranges::sort(sorted);
    if (std::ranges::adjacent_find(sorted) != sorted.end()) {
      return fail(Errc::invalid_argument, "a dependency is listed twice");
    }
  }
  return dependencies_;
}

Result<NodeIndex> GraphState::add(BodyIndex body, Dependencies dependencies,
                                  CUgraphNodeParams& params, Content& content) {
  const NodeKind kind = kind_of(params.type);
  if (body != 0 && !fits_in_body(kind)) {
    return fail(Errc::not_supported, "a conditional body cannot hold a node of kind ",
                to_string(kind));
  }
  const auto after = SAFECU_TRY(resolve(body, dependencies));
  std::vector<CUgraphEdgeData> edges;
  if (content.call.config.programmatic_stream_serialization) {
    for (const GraphNode& dependency : Access::state(dependencies)) {
      CUgraphEdgeData& edge = edges.emplace_back();
      if (graph().nodes[Access::state(dependency).index].kind != NodeKind::kernel) continue;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    }
  }
  const NodeIndex index = SAFECU_TRY(holding(content, [&]() -> Result<NodeIndex> {
    CUgraphNode node = nullptr;
    SAFECU_TRY(
        check(api().GraphAddNode(&node, graph().bodies[body].native, after.data(),
                                 edges.empty() ? nullptr : edges.data(), after.size(), &params)));
    const CUresult result = change_attributes(node, {}, content.call.config);
    if (result != CUDA_SUCCESS &&
        !undo([&] { return api().GraphDestroyNode(node); }, "removing a half-made node")) {
      graph().set_state(NativeGraph::State::damaged);
    }
    SAFECU_TRY(check(result, "setting its launch attributes"));
    // A raw call may have destroyed a node whose address this one now has.
    if (const NodeIndex stale = exposed ? graph().find(node) : no_node; stale != no_node) {
      forget(stale);
    }
    return graph().add(node, kind, body);
  }));
  contents.resize(graph().nodes.size());
  contents[index] = std::move(content);
  return index;
}

void GraphState::forget(NodeIndex index) {
  contents.resize(graph().nodes.size());
  std::vector<NodeIndex> erased;
  graph().erase(index, erased);
  for (const NodeIndex gone : erased) {
    contents[gone] = {};
    if (const auto lent = lent_.extract(gone)) take_back(lent.mapped());
  }
}

Result<void> GraphState::keep(std::vector<Hold> holds) {
  SAFECU_TRY(graph().check_usable());
  kept.insert(kept.end(), holds.begin(), holds.end());
  if (graph().owned()) return {};
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  SAFECU_TRY(give_to_graph(graph().handle(), std::move(holds)));
  return {};
}

// Edges can still change, so the order is checked by `instantiate`.
Result<void> GraphState::check_graph_memory(NodeIndex /*index*/,
                                            const Resource& /*resource*/) const {
  return {};
}

Result<void> GraphState::write_arg(NodeIndex index, const ArgWrite& write) {
  return replace_arg(index, write);
}

Result<void> GraphState::write_grid(NodeIndex index, const Dim3& grid) {
  return replace_grid(index, grid);
}

Result<void> GraphState::write_call(NodeIndex index, const Call& call, Ref<CodeOwner> owner) {
  return replace_call(index, call, std::move(owner));
}

Result<void> GraphState::replace_kernel(NodeIndex index) {
  const CUgraphNode node = graph().nodes[index].native;
  const KernelCall& old = contents[index].call;
  const KernelCall& next = next_.call;
  const bool same =
      old.function == next.function && old.config == next.config && old.bytes == next.bytes;
  Scope scope;
  if (!same || !graph().owned()) SAFECU_TRY(scope.enter_relaxed(next.context->native()));
  SAFECU_TRY(holding(next_, [&]() -> Result<NodeIndex> {
    if (same) return index;
    if (same_attributes(old.config, next.config)) {
      SAFECU_TRY(check(set_kernel_params(node, next)));
      return index;
    }
    const CUresult result = rewrite_kernel(node, old.config, next);
    // Whatever step failed, the node has some of the old attributes or some of the new.
    const auto restore = [&] {
      const CUresult cleared = change_attributes(node, old.config, {});
      return cleared == CUDA_SUCCESS ? rewrite_kernel(node, next.config, old) : cleared;
    };
    if (result != CUDA_SUCCESS && !undo(restore, "restoring a node")) {
      graph().set_state(NativeGraph::State::damaged);
    }
    SAFECU_TRY(check(result));
    return index;
  }));
  std::swap(contents[index], next_);
  return {};
}

Result<void> GraphState::write_node(NodeIndex index, NodeSpec spec) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  SAFECU_TRY(holding(spec.content, [&]() -> Result<NodeIndex> {
    SAFECU_TRY(check(api().GraphNodeSetParams(graph().nodes[index].native, &spec.params)));
    return index;
  }));
  std::swap(contents[index], spec.content);
  return {};
}

}  // namespace safecu::detail
