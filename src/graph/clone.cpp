#include "graph/clone.hpp"

#include "operation/nested.hpp"

namespace safecu::detail {
namespace {

Result<Ref<NativeGraph>> clone_native(const Ref<Context>& context, CUgraph source,
                                      GreenState* green) {
  CUgraph native = nullptr;
  SAFECU_TRY(check(api().GraphClone(&native, source)));
  return make_ref<NativeGraph>(context, native, true, KeepAlive(), Ref<GreenState>::share(green));
}

Result<Ref<GraphState>> clone_known(const Ref<Context>& context, CUgraph source, GreenState* green,
                                    const ChildNodes& known) {
  auto copy = make_ref<GraphState>(SAFECU_TRY(clone_native(context, source, green)));
  copy->has_added_edges = true;
  const std::vector<CUgraphNode> natives = SAFECU_TRY(native_nodes(copy->graph().handle()));
  for (std::size_t position = 0; position < natives.size(); ++position) {
    const ChildNodes::Node& node = known.nodes.at(position);
    copy->add_captured(natives[position], node.type, {copy.get(), 0, node.green},
                       Operation(node.operation));
    copy->graph().nodes[position].kind = node.kind;
  }
  for (Resource* each : known.kept) copy->add_kept(hold(*each));
  return copy;
}

}  // namespace

Result<ChildNodes> ChildNodes::of(GraphState& child) {
  ChildNodes all;
  for (const NodeIndex index : SAFECU_TRY(child.list(0))) {
    const NativeGraph::Node& node = child.graph().nodes[index];
    all.nodes.push_back({child.operations()[index], node.kind, node.type, node.green});
  }
  for (const Ref<Resource>& each : child.kept()) {
    if (each->graph() == 0)
      all.kept.push_back(each.get());  // To keep graph memory is not to use it.
  }
  return all;
}

Result<Ref<GraphState>> clone_child(GraphState& parent, NodeIndex node) {
  const NativeGraph& graph = parent.graph();
  const Operation& operation = parent.operations()[node];
  CUgraph child = nullptr;
  SAFECU_TRY(check(api().GraphChildGraphNodeGetGraph(graph.nodes[node].native, &child)));
  // Driver 580 crashes instantiating a graph with a conditional node while a clone of one of its
  // children exists. A clone of such a clone does no harm.
  const Ref<NativeGraph> between = SAFECU_TRY(clone_native(graph.context(), child, nullptr));
  GreenState* const green = graph.nodes[node].green;
  if (operation.nested() != nullptr && !graph.exposed) {
    return clone_known(graph.context(), between->handle(), green, *operation.nested()->nodes);
  }
  if (std::ranges::any_of(operation.accesses, names_graph_memory)) {
    return fail(Errc::not_supported,
                "the child uses graph memory, and raw calls may have changed it");
  }
  std::vector<Ref<Resource>> named = resources_of(operation);
  named.insert(named.end(), parent.kept().begin(), parent.kept().end());
  return clone_unread(graph.context(), between->handle(), green, std::move(named));
}

Result<Ref<GraphState>> clone_with(const NativeGraph& source, const OperationTable& operations) {
  auto copy = SAFECU_TRY(clone_native(source.context(), source.handle(), source.green()));
  copy->bodies.front().node_count = source.bodies.front().node_count;
  copy->greens = source.greens;
  for (const NativeGraph::Node& original : source.nodes.all()) {
    NativeGraph::Node& node = copy->nodes.emplace_back(original);
    if (node.generation == 0) continue;
    SAFECU_TRY(check(api().GraphNodeFindInClone(&node.native, node.native, copy->handle())));
    if (source.exposed) node.knows_edges = false;
  }
  copy->last_generation = source.last_generation;
  return make_ref<GraphState>(std::move(copy), operations);
}

Result<Ref<GraphState>> clone_unread(const Ref<Context>& context, CUgraph source, GreenState* green,
                                     std::vector<Ref<Resource>> named) {
  auto copy = make_ref<GraphState>(SAFECU_TRY(clone_native(context, source, green)));
  copy->has_unlisted = copy->has_added_edges = true;
  for (const Ref<Resource>& each : named) copy->add_kept(each);
  copy->reader.keep_with_kernels(std::make_shared<std::vector<Ref<Resource>>>(std::move(named)));
  return copy;
}

}  // namespace safecu::detail
