// Changing a GraphState's nodes.
#include "graph/graph_state.hpp"

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

/// The launch attributes as a kernel node has them in the driver.
struct NodeAttributes {
  Dim3 cluster = no_cluster;
  bool cooperative = false;
  int priority = 0;

  static NodeAttributes of(const KernelCall& call) {
    return {call.config.cluster, call.config.cooperative, call.node_priority()};
  }
  friend bool operator==(const NodeAttributes&, const NodeAttributes&) = default;
};

CUresult change_attributes(CUgraphNode node, const NodeAttributes& from, const NodeAttributes& to) {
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
  if (from.priority != to.priority) {
    value.priority = to.priority;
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
CUresult write_kernel(CUgraphNode node, const NodeAttributes& from, const KernelCall& to) {
  CUresult result = change_attributes(node, from, {});
  if (result == CUDA_SUCCESS) result = set_kernel_params(node, to);
  return result == CUDA_SUCCESS ? change_attributes(node, {}, NodeAttributes::of(to)) : result;
}

std::vector<Hold> resources_of(const Content& content) {
  std::vector<Hold> holds;
  content.for_each_resource([&](Resource& resource) { holds.push_back(hold(resource)); });
  return holds;
}

Result<void> check_depth(const NativeGraph::Body& body, const NodeSpec& spec) {
  const bool nests = spec.kind == NodeKind::conditional;
  const int depth = body.depth + (spec.content.nested ? spec.content.nested->depth : nests ? 1 : 0);
  if (depth <= max_nesting_depth) return {};
  return fail(Errc::out_of_range, "child graphs and conditional bodies would nest ", depth,
              " deep, and the limit is ", max_nesting_depth);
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

void GraphState::expose() {
  if (!loans_) loans_ = make_ref<Loans>(Ref<NativeGraph>::share(&graph()));
  if (!all_lent_) lend_new_contents();
}

Result<void> GraphState::lend_what_is_not() {
  if (kept.size() == kept_lent_ && contents.empty()) return {};
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  SAFECU_TRY(loans_->lend({kept.begin() + static_cast<std::ptrdiff_t>(kept_lent_), kept.end()}));
  kept_lent_ = kept.size();
  for (NodeIndex index = 0; index < contents.size(); ++index) {
    if (loans_->has(index)) continue;
    loans_->assign(index, SAFECU_TRY(loans_->lend(resources_of(contents[index]))));
  }
  return {};
}

void GraphState::lend_new_contents() noexcept {
  if (!loans_ || !graph().owned() || !may_call_driver()) return;
  Result<void> lent = lend_what_is_not();
  if (!lent) lent = lend_what_is_not();
  all_lent_ = lent.has_value();
  if (lent) return;
  report_drop_error(
      fail_in(lent.error(), "a raw copy of this graph will not keep its resources alive").value());
}

/// Runs `change()`, which gives some node `content` and returns its index.
template <class Change>
Result<NodeIndex> GraphState::holding(const Content& content, Change change) {
  if (!loans_) return change();
  const CUuserObject loan = SAFECU_TRY(loans_->lend(resources_of(content)));
  Result<NodeIndex> index = change();
  index ? loans_->assign(*index, loan) : loans_->take_back(loan);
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

Result<NodeIndex> GraphState::add(BodyIndex body, Dependencies dependencies, NodeSpec& spec) {
  const NodeKind kind = spec.kind;
  Content& content = spec.content;
  SAFECU_TRY(check_depth(graph().bodies[body], spec));
  if (body != 0 && !fits_in_body(kind)) {
    return fail(Errc::not_supported, "a conditional body cannot hold a node of kind ",
                to_string(kind));
  }
  const auto after = SAFECU_TRY(resolve(body, dependencies));
  std::vector<CUgraphEdgeData> edges;
  if (content.call.config.programmatic_stream_serialization) {
    for (const GraphNode& dependency : Access::state(dependencies)) {
      const bool kernel = graph().nodes[Access::state(dependency).index].kind == NodeKind::kernel;
      edges.push_back(kernel ? programmatic_edge() : CUgraphEdgeData{});
    }
  }
  const NodeIndex index = SAFECU_TRY(holding(content, [&]() -> Result<NodeIndex> {
    CUgraphNode node = nullptr;
    SAFECU_TRY(check(api().GraphAddNode(&node, graph().bodies[body].native, after.data(),
                                        edges.empty() ? nullptr : edges.data(), after.size(),
                                        &spec.params)));
    const CUresult result = change_attributes(node, {}, NodeAttributes::of(content.call));
    if (result != CUDA_SUCCESS &&
        !undo([&] { return api().GraphDestroyNode(node); }, "removing a half-made node")) {
      graph().set_state(NativeGraph::State::damaged);
    }
    SAFECU_TRY(check(result, "setting its launch attributes"));
    // A raw call may have destroyed a node whose address this one now has.
    if (const NodeIndex stale = exposed() ? graph().find(node) : no_node; stale != no_node) {
      forget(stale);
    }
    return graph().add(node, kind, spec.params.type, body);
  }));
  contents.resize(graph().nodes.size());
  contents[index] = std::move(content);
  spec.accepted();
  return index;
}

void GraphState::forget(NodeIndex index) {
  contents.resize(graph().nodes.size());
  std::vector<NodeIndex> erased;
  graph().erase(index, erased);
  for (const NodeIndex gone : erased) {
    contents[gone] = {};
    if (loans_) loans_->assign(gone, nullptr);
  }
}

Result<void> GraphState::keep(std::vector<Hold> holds) {
  SAFECU_TRY(graph().check_usable());
  if (loans_) {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
    SAFECU_TRY(loans_->lend(holds));
    if (kept_lent_ == kept.size()) kept_lent_ += holds.size();
  }
  kept.insert(kept.end(), holds.begin(), holds.end());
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

/// Gives the driver's node the values of `next_`.
Result<void> GraphState::rewrite_kernel(NodeIndex index) {
  const CUgraphNode node = graph().nodes[index].native;
  const KernelCall& old = contents[index].call;
  const KernelCall& next = next_.call;
  NodeAttributes from = NodeAttributes::of(old);
  // A capture writes the kernel's own cluster size into its node, where it would outlast the
  // kernel.
  if (old.function() != next.function() && from.cluster == no_cluster) {
    from.cluster = old.required_cluster;
  }
  if (from == NodeAttributes::of(next) && from.cluster == old.config.cluster) {
    return check(set_kernel_params(node, next));
  }
  const CUresult result = write_kernel(node, from, next);
  // Whatever step failed, the node has some of the old attributes or some of the new.
  const auto restore = [&] {
    const CUresult cleared = change_attributes(node, from, {});
    return cleared == CUDA_SUCCESS ? write_kernel(node, NodeAttributes::of(next), old) : cleared;
  };
  if (result != CUDA_SUCCESS && !undo(restore, "restoring a node")) {
    graph().set_state(NativeGraph::State::damaged);
  }
  return check(result);
}

Result<void> GraphState::replace_kernel(NodeIndex index) {
  const KernelCall& old = contents[index].call;
  const KernelCall& next = next_.call;
  const bool same =
      old.function() == next.function() && old.config == next.config && old.bytes == next.bytes;
  Scope scope;
  if (!same || loans_) SAFECU_TRY(scope.enter_relaxed(next.context->native()));
  SAFECU_TRY(holding(next_, [&]() -> Result<NodeIndex> {
    if (same) return index;
    const bool programmatic = next.config.programmatic_stream_serialization;
    std::optional<InEdges> edges_before;
    if (programmatic != old.config.programmatic_stream_serialization) {
      edges_before = SAFECU_TRY(set_programmatic(graph(), index, programmatic));
    }
    Result<void> written = rewrite_kernel(index);
    if (edges_before && !written) restore_edges(graph(), index, *edges_before);
    if (edges_before && written) ++graph().structure;
    SAFECU_TRY(std::move(written));
    return index;
  }));
  std::swap(contents[index], next_);
  return {};
}

Result<void> GraphState::write_node(NodeIndex index, NodeSpec& spec) {
  SAFECU_TRY(check_depth(graph().bodies[graph().nodes[index].body], spec));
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
