#include "replay/nodes.hpp"

#include "graph/edges.hpp"
#include "graph/kernel_node.hpp"

namespace safecu::detail {
namespace {

CUgraphNodeParams params_of(const Step& step, const StepItem& item, const Context& context) {
  CUgraphNodeParams params = item.kind == StepItem::Kind::other_raw
                                 ? step.read<OtherRawValues>(item).params
                                 : node_params(step.operation(item), context);
  run_in(step.green, params);
  return params;
}

Result<void> set_attributes(CUgraphNode node, const Step& step, std::size_t index) {
  const StepItem& item = step.items[index];
  if (item.is_raw) return check(api().GraphKernelNodeCopyAttributes(node, step.captured[index]));
  KernelLaunch launch;
  launch.packed_config = item.launch_traits().config();
  launch.inherited_priority = step.priority;
  return check(set_node_attributes(node, launch));
}

}  // namespace

Result<Ref<StepGraph>> StepGraph::create(const Ref<Context>& context) {
  CUgraph graph = nullptr;
  SAFECU_TRY(check(api().GraphCreate(&graph, 0), "creating a graph"));
  return make_ref<StepGraph>(context, graph);
}

Result<void> StepGraph::instantiate(bool by_node_priority) {
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  if (by_node_priority) params.flags = CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  CUgraphExec made = nullptr;
  SAFECU_TRY(check(api().GraphInstantiateWithParams(&made, graph, &params), "instantiating"));
  executable = made;
  return {};
}

CUresult StepGraph::release() noexcept {
  if (executable != nullptr) {
    const CUresult result = api().GraphExecDestroy(executable);
    if (result != CUDA_SUCCESS && !is_fatal(result)) return result;
    executable = nullptr;
  }
  return api().GraphDestroy(graph);
}

Result<CUgraphNode> add_step_node(const StepGraph& graph, const Step& step, std::size_t index,
                                  std::span<const CUgraphNode> after, bool may_start_early) {
  const StepItem& item = step.items[index];
  const Context& context = *graph.context();
  CUgraphNode node = nullptr;
  const auto add = [&](CUgraphNodeParams& params, const CUgraphEdgeData* edges) {
    return check(api().GraphAddNode(&node, graph.graph, after.data(), edges, after.size(), &params),
                 "adding a node");
  };
  if (item.kind != StepItem::Kind::launch) {
    CUgraphNodeParams params = params_of(step, item, context);
    SAFECU_TRY(add(params, nullptr));
    return node;
  }
  const CUgraphEdgeData early = programmatic_edge();
  const bool is_early = may_start_early && after.size() == 1 && item.launch_traits().programmatic;
  CUgraphNodeParams params{};
  params.type = CU_GRAPH_NODE_TYPE_KERNEL;
  SAFECU_TRY(with_launch(step, item, context, params.kernel, [&](CUfunction function, void** args) {
    params.kernel.func = function;
    run_in(step.green, item.kernel->native(), params.kernel);
    params.kernel.kernelParams = args;
    return add(params, is_early ? &early : nullptr);
  }));
  SAFECU_TRY(set_attributes(node, step, index));
  return node;
}

CUresult set_step_node(const StepGraph& graph, CUgraphNode node, const Step& step,
                       const StepItem& item) {
  if (item.kind != StepItem::Kind::launch) {
    CUgraphNodeParams params = params_of(step, item, *graph.context());
    return api().GraphExecNodeSetParams(graph.executable, node, &params);
  }
  CUDA_KERNEL_NODE_PARAMS params{};
  return with_launch(step, item, *graph.context(), params, [&](CUfunction function, void** args) {
    params.func = function;
    run_in(step.green, item.kernel->native(), params);
    params.kernelParams = args;
    return api().GraphExecKernelNodeSetParams(graph.executable, node, &params);
  });
}

}  // namespace safecu::detail
