#include "graph/clone.hpp"

namespace safecu::detail {
namespace {

Result<Ref<NativeGraph>> clone_native(const Ref<Context>& context, CUgraph source,
                                      GreenState* green) {
  CUgraph native = nullptr;
  SAFECU_TRY(check(api().GraphClone(&native, source)));
  return make_ref<NativeGraph>(context, native, true, KeepAlive(), Ref<GreenState>::share(green));
}

}  // namespace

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
