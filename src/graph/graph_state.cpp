#include "graph/graph_state.hpp"

#include <unordered_set>

#include "graph/edges.hpp"
#include "graph/kernel_node.hpp"
#include "operation/nested.hpp"

namespace safecu::detail {
namespace {

Result<void> check_depth(const NativeGraph::Body& body, const NodeSpec& spec) {
  const int own_levels = spec.kind == NodeKind::conditional ? 1 : 0;
  const Nested* nested = spec.operation.nested();
  const int depth = body.depth + (nested != nullptr ? nested->depth : own_levels);
  if (depth <= max_nesting_depth) return {};
  return fail(Errc::out_of_range, "child graphs and conditional bodies would nest ", depth,
              " deep, and the limit is ", max_nesting_depth);
}

bool fits_in_body(NodeKind kind) {
  return kind == NodeKind::kernel || kind == NodeKind::copy || kind == NodeKind::fill ||
         kind == NodeKind::empty || kind == NodeKind::child_graph || kind == NodeKind::conditional;
}

/// A node that loses the accesses of its `enqueue` is no longer part of that.
void leave_raw_call(NativeGraph::Node& node, const Operation& next) {
  const auto is_of_call = [](const ResourceAccess& access) {
    return access.origin == Origin::declared && access.offset == ResourceAccess::no_offset;
  };
  if (node.raw_call != 0 && std::ranges::none_of(next.accesses, is_of_call)) node.raw_call = 0;
}

}  // namespace

Result<OpenGraph> open(const Graph& graph, Scope& scope) {
  const OpenGraph opened = SAFECU_TRY(open_strict(graph, scope));
  SAFECU_TRY(scope.relax());
  return opened;
}

Result<GraphState*> open_outermost(const Graph& graph, Scope& scope) {
  const OpenGraph opened = SAFECU_TRY(open(graph, scope));
  if (opened.body == 0) return opened.state;
  return fail(Errc::invalid_argument, "it is the body of a conditional node, not a whole graph");
}

Result<Ref<GraphState>> GraphState::create(const Ref<Context>& context,
                                           const Ref<GreenState>& green) {
  serve_drops();
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  CUgraph graph = nullptr;
  SAFECU_TRY(check(api().GraphCreate(&graph, 0), "creating a graph"));
  return make_ref<GraphState>(make_ref<NativeGraph>(context, graph, true, KeepAlive(), green));
}

GraphState::~GraphState() {
  operations_.holdings().for_each_code([&](Resource& code) { graph().code.push_back(hold(code)); });
}

void GraphState::expose() {
  graph().exposed = true;
  if (!loans_) loans_ = make_ref<Loans>(Ref<NativeGraph>::share(&graph()));
  if (!all_lent_) lend_new_resources();
}

Result<void> GraphState::lend_what_is_not() {
  if (kept_.size() == kept_lent_ && operations_.size() == 0) return {};
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  SAFECU_TRY(loans_->lend({kept_.begin() + static_cast<std::ptrdiff_t>(kept_lent_), kept_.end()}));
  kept_lent_ = kept_.size();
  for (NodeIndex index = 0; index < operations_.size(); ++index) {
    if (loans_->has(index)) continue;
    loans_->assign(index, SAFECU_TRY(loans_->lend(resources_of(operations_[index]))));
  }
  return {};
}

void GraphState::lend_new_resources() noexcept {
  if (!loans_ || !graph().owned() || !may_call_driver()) return;
  Result<void> lent = lend_what_is_not();
  if (!lent) lent = lend_what_is_not();
  all_lent_ = lent.has_value();
  if (lent) return;
  report_drop_error(
      fail_in(lent.error(), "a raw copy of this graph will not keep its resources alive").value());
}

/// Runs `change()`, which gives some node `operation` and returns its index.
template <class Change>
Result<NodeIndex> GraphState::with_loan(const Operation& operation, Change change) {
  if (!loans_) return change();
  const CUuserObject loan = SAFECU_TRY(loans_->lend(resources_of(operation)));
  Result<NodeIndex> index = change();
  index ? loans_->assign(*index, loan) : loans_->take_back(loan);
  return index;
}

Result<void> GraphState::resolve(BodyIndex body, Dependencies dependencies) {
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
  return {};
}

Result<NodeIndex> GraphState::add(const NodePlace& place, Dependencies dependencies,
                                  NodeSpec& spec) {
  const BodyIndex body = place.body;
  run_in(place.green, spec.params);
  SAFECU_TRY(check_depth(graph().bodies[body], spec));
  if (body != 0 && !fits_in_body(spec.kind)) {
    return fail(Errc::not_supported, "a conditional body cannot hold a node of kind ",
                to_string(spec.kind));
  }
  SAFECU_TRY(resolve(body, dependencies));
  const std::vector<CUgraphNode>& after = resolved();
  const KernelLaunch* launch = spec.operation.known_launch();
  const bool programmatic = launch != nullptr && launch->config().programmatic_stream_serialization;
  InlineVector<NativeGraph::Edge, 1> edges;
  std::vector<CUgraphEdgeData> data;
  for (const GraphNode& dependency : Access::state(dependencies)) {
    const NodeId& from = Access::state(dependency);
    const bool early = programmatic && graph().nodes[from.index].kind == NodeKind::kernel;
    edges.push_back({from.index, from.generation, early ? programmatic_edge() : CUgraphEdgeData{}});
    if (programmatic) data.push_back(edges.end()[-1].data);
  }
  const NodeIndex index = SAFECU_TRY(with_loan(spec.operation, [&]() -> Result<NodeIndex> {
    CUgraphNode node = nullptr;
    SAFECU_TRY(check(api().GraphAddNode(&node, graph().bodies[body].native, after.data(),
                                        data.empty() ? nullptr : data.data(), after.size(),
                                        &spec.params)));
    const CUresult result = launch != nullptr ? set_node_attributes(node, *launch) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS &&
        !undo([&] { return api().GraphDestroyNode(node); }, "removing a half-made node")) {
      graph().set_state(NativeGraph::State::damaged);
    }
    SAFECU_TRY(check(result, "setting its launch attributes"));
    // A raw call may have destroyed a node whose address this one now has.
    if (const NodeIndex stale = graph().exposed ? graph().find(node) : no_node; stale != no_node) {
      forget(stale);
    }
    return graph().add(node, spec.kind, spec.params.type, body);
  }));
  graph().set_green(index, place.green);
  graph().nodes[index].edges = std::move(edges);
  graph().nodes[index].knows_edges = true;
  spec.accepted();
  operations_.add(index, std::move(spec.operation));
  return index;
}

Result<GraphNode> GraphState::add_any_launch(BodyIndex body, Dependencies dependencies,
                                             KernelState& kernel, const LaunchConfig& config,
                                             std::span<const Arg> args) {
  const Ref<CodeOwner> owner = SAFECU_TRY(kernel.own());
  const auto self = Ref<GraphState>::share(this);  // Loading may make room.
  Context& context = *graph().context();
  Scope scope;
  SAFECU_TRY(scope.relax());
  SAFECU_TRY(kernel.load(context));
  SAFECU_TRY(graph().check_usable());
  const Call call = SAFECU_TRY(check_call(kernel, context, graph().id, config, args));
  const NodePlace place = place_in(body);
  SAFECU_TRY(check_fits(kernel, *call.binding, context, config, place.green));
  NodeSpec spec(CU_GRAPH_NODE_TYPE_KERNEL);
  const KernelLaunch& launch = assign_launch(spec.operation, call, *owner);
  Finder finder(graph().id);
  finder.search_launch(spec.operation);
  RaisedLimit limit;
  SAFECU_TRY(limit.raise(kernel, context, config.shared_bytes));
  const NodeIndex index = SAFECU_TRY(with_kernel_params(
      launch, place.green, spec.params.kernel, [&] { return add(place, dependencies, spec); }));
  limit.keep();
  return graph().handle_of(index);
}

// The driver adds a node in about a thousand instructions, so most launches take a fast path, which
// refuses nothing itself. Adding a loaded kernel disturbs no capture.
[[gnu::hot]] Result<GraphNode> GraphState::add_launch(BodyIndex body, Dependencies dependencies,
                                                      KernelState& kernel,
                                                      const LaunchConfig& config,
                                                      const std::span<const Arg>& args) {
  NativeGraph& known = graph();
  const std::span<const GraphNode> after = Access::state(dependencies);
  CodeOwner* const owner = kernel.owner();
  const Binding* const binding = plain_binding(kernel, *known.context(), config, args);
  if (binding == nullptr || loans_ || !known.greens.empty() || !operations_.holdings().holds(owner))
      [[unlikely]]
    return add_any_launch(body, dependencies, kernel, config, args);

  const NativeGraph::Node* only =
      after.size() == 1 ? known.node_of(Access::state(after[0])) : nullptr;
  const bool is_resolved = only != nullptr && only->body == body;
  if (!is_resolved) SAFECU_TRY(resolve(body, dependencies));
  std::array<void*, most_plain_args> pointers;  // NOLINT(*-member-init): as far as it is used.
  for (std::size_t i = 0; i < args.size(); ++i) pointers[i] = const_cast<void*>(args[i].data);
  CUDA_KERNEL_NODE_PARAMS& params = plain_params_;
  params.func = binding->function;
  params.kernelParams = pointers.data();
  write_plain_shape(config, params);
  CUgraphNode node = nullptr;
  SAFECU_TRY(check(api().GraphAddKernelNode(&node, known.bodies[body].native,
                                            is_resolved ? &only->native : dependencies_.data(),
                                            after.size(), &params)));

  const NodeIndex index = known.add(node, NodeKind::kernel, CU_GRAPH_NODE_TYPE_KERNEL, body);
  NativeGraph::Node& added = known.nodes[index];
  added.knows_edges = true;
  NativeGraph::Edge* edge = added.edges.assign_unset(after.size());
  for (const GraphNode& dependency : after) {
    edge->from = Access::state(dependency).index;
    edge->generation = Access::state(dependency).generation;
    edge++->data = {};
  }
  operations_.add_launch(
      index, {&kernel, &config, owner, &args, known.context().get(), 0, binding, known.id});
  return Access::make<GraphNode>(NodeId{known.id, index, added.generation});
}

void GraphState::add_captured(CUgraphNode node, CUgraphNodeType type, const NodePlace& place,
                              Operation&& operation) {
  const NodeIndex index = graph().add(node, kind_of(type), type, place.body);
  graph().set_green(index, place.green);
  operations_.add(index, std::move(operation));
}

void GraphState::add_accesses(NodeIndex index, std::span<const ResourceAccess> accesses) {
  Operation operation = operations_[index];
  for (const ResourceAccess& access : accesses) operation.accesses.push_back(access);
  const Holdings::Removed none = operations_.set(index, operation);
}

void GraphState::forget(NodeIndex index) {
  has_lost_conditional |= graph().nodes[index].kind == NodeKind::conditional;
  const std::vector<NodeIndex> erased = graph().erase(index);
  if (loans_) {
    for (const NodeIndex gone : erased) loans_->assign(gone, nullptr);
  }
  const Holdings::Removed removed = operations_.erase(erased);
}

Result<std::vector<NodeIndex>> GraphState::list(BodyIndex body) {
  const auto natives = SAFECU_TRY(native_nodes(graph().bodies[body].native));
  if (graph().exposed) {
    // Raw calls may have destroyed nodes, and given their addresses to others.
    const std::unordered_set<CUgraphNode> present(natives.begin(), natives.end());
    for (NodeIndex index = 0; index < graph().nodes.size(); ++index) {
      const NativeGraph::Node& node = graph().nodes[index];
      if (node.generation == 0 || node.body != body) continue;
      CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
      const bool is_there = present.contains(node.native);
      if (is_there) SAFECU_TRY(check(api().GraphNodeGetType(node.native, &type)));
      if (!is_there || type != node.type) forget(index);
    }
  }
  std::vector<NodeIndex> indices;
  indices.reserve(natives.size());
  for (const CUgraphNode native : natives) {
    // Most nodes have their position as their index, which spares a search.
    const auto guess = static_cast<NodeIndex>(indices.size());
    const bool right = guess < graph().nodes.size() && graph().nodes[guess].native == native;
    indices.push_back(right ? guess : SAFECU_TRY(graph().find_or_add(native, body)));
  }
  return indices;
}

Result<const Operation*> GraphState::read(NodeIndex index) {
  const CUgraphNodeType type = graph().nodes[index].type;
  const bool is_others_copy =
      type == CU_GRAPH_NODE_TYPE_MEMCPY && operations_[index].as<Memcpy>() == nullptr;
  if (is_known(index) ||
      (type != CU_GRAPH_NODE_TYPE_KERNEL && type != CU_GRAPH_NODE_TYPE_MEMSET && !is_others_copy)) {
    return &operations_[index];
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  Operation operation = operations_[index];
  Finder finder(graph().id);
  SAFECU_TRY(reader.read(graph(), index, operation, finder));
  const Holdings::Removed removed = operations_.set(index, operation);
  return &operations_[index];
}

Result<void> GraphState::list_all() {
  for (BodyIndex body = 0; body < graph().bodies.size(); ++body) {
    if (graph().bodies[body].native == nullptr || !(graph().exposed || has_unlisted)) continue;
    SAFECU_TRY(list(body));
  }
  has_unlisted = false;
  return {};
}

Result<void> GraphState::read_all() {
  SAFECU_TRY(list_all());
  for (NodeIndex index = 0; index < graph().nodes.size(); ++index) {
    if (!is_known(index)) SAFECU_TRY(read(index));
  }
  return {};
}

Result<void> GraphState::keep(std::span<const Ref<Resource>> resources) {
  SAFECU_TRY(graph().check_usable());
  if (loans_) {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
    SAFECU_TRY(loans_->lend({resources.begin(), resources.end()}));
  }
  const bool was_lent = loans_ && kept_lent_ == kept_.size();
  for (const Ref<Resource>& each : resources) add_kept(each);
  if (was_lent) kept_lent_ = kept_.size();
  return {};
}

// Edges can still change, so the order is checked by `instantiate`.
Result<void> GraphState::check_graph_memory(NodeIndex /*index*/, const Resource& /*memory*/) const {
  return {};
}

Result<void> GraphState::replace_launch(NodeIndex index, Operation& next) {
  const auto& old = std::get<KernelLaunch>(operations_[index].action);
  const auto& launch = std::get<KernelLaunch>(next.action);
  const bool same = old == launch;
  Scope scope;
  if (!same || loans_) SAFECU_TRY(scope.enter_relaxed(launch.context->native()));
  SAFECU_TRY(with_loan(next, [&]() -> Result<NodeIndex> {
    SAFECU_TRY(with_shared_limit(launch, [&] {
      return same ? Result<void>() : rewrite_kernel_node(graph(), index, old, launch);
    }));
    return index;
  }));
  graph().settings += same ? 0 : 1;
  leave_raw_call(graph().nodes[index], next);
  const Holdings::Removed removed = operations_.set(index, next);
  return {};
}

Result<void> GraphState::replace_node(NodeIndex index, NodeSpec& spec) {
  SAFECU_TRY(check_depth(graph().bodies[graph().nodes[index].body], spec));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  SAFECU_TRY(with_loan(spec.operation, [&]() -> Result<NodeIndex> {
    SAFECU_TRY(check(api().GraphNodeSetParams(graph().nodes[index].native, &spec.params)));
    return index;
  }));
  ++graph().settings;
  leave_raw_call(graph().nodes[index], spec.operation);
  const Holdings::Removed removed = operations_.set(index, spec.operation);
  return {};
}

}  // namespace safecu::detail
