#include "executable/instantiate.hpp"

#include <safecu/resource/drop.hpp>

#include "graph/memory.hpp"
#include "launch/local_memory.hpp"

namespace safecu::detail {
namespace {

Result<CUgraphExec> create_instance(CUgraph from, GraphState& source, const Survey& survey,
                                    const NativeExecutable& native) {
  NativeGraph& graph = source.graph();
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  if (survey.fixed.has_priorities) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  if (native.device_launch) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
  if (!native.left_allocated.empty()) {
    params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  }
  CUgraphExec handle = nullptr;
  CUresult result = api().GraphInstantiateWithParams(&handle, from, &params);
  const bool refused = result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE;
  const bool one_at_a_time = refused && from == graph.handle() && !check_clonable(graph);
  // The executable or clone that stands in the way may be in the queue.
  if (one_at_a_time && !graph.has_followers()) {
    static_cast<void>(collect());
    result = api().GraphInstantiateWithParams(&handle, from, &params);
  }
  if (result == CUDA_SUCCESS) return handle;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    return driver_failure(result, {local_memory_note(survey.largest_frame, *graph.context())});
  }
  if (one_at_a_time && graph.has_followers()) {
    return Failure(Status(Errc::not_supported,
                          "a graph with allocate, conditional or device-updatable nodes cannot "
                          "have a second executable",
                          result));
  }
  if (result == CUDA_ERROR_NOT_SUPPORTED && graph.has(NodeKind::conditional)) {
    return driver_failure(result, {"a graph with conditional nodes cannot be instantiated while a "
                                   "clone or child node that was made from it earlier exists"});
  }
  if (one_at_a_time && !native.left_allocated.empty()) {
    return driver_failure(
        result,
        {"an earlier executable of it lasts while memory from its memory_after_launch does"});
  }
  const auto is_astray = [&](const NativeGraph::Node& node) {
    return node.body != 0 && node.green != graph.bodies[node.body].green;
  };
  if (std::ranges::any_of(graph.nodes.all(), is_astray)) {
    return driver_failure(result, {"a conditional body has nodes in different green contexts"});
  }
  if (params.result_out == CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE) {
    return driver_failure(result, {"the graph has a structure that the driver cannot run"});
  }
  if (!source.unused_conditions.empty()) return driver_failure(result, {"a condition has no node"});
  if (source.has_lost_conditional) {
    return driver_failure(result,
                          {"a conditional node was removed, and left its condition behind"});
  }
  const bool located = params.hErrNode_out != nullptr && from == graph.handle();
  if (located && native.device_launch) {
    return driver_failure(result,
                          {"device_launch rules out ", describe_node(source, params.hErrNode_out)});
  }
  return driver_failure(result, {located ? describe_node(source, params.hErrNode_out) : ""});
}

Result<void> check_device_launch(const NativeGraph& graph, const Survey& survey) {
  bool has_work = false;
  for (const NativeGraph::Node& node : graph.nodes.all()) {
    if (node.generation == 0) continue;
    has_work = true;
    if (node.kind == NodeKind::kernel || node.kind == NodeKind::copy ||
        node.kind == NodeKind::fill || node.kind == NodeKind::child_graph)
      continue;
    return fail(Errc::not_supported, "device_launch rules out a node of kind ",
                to_string(node.kind));
  }
  if (has_work && !survey.has_launch_completion) return {};
  return fail(Errc::not_supported, "device_launch rules out ",
              has_work ? "a launch_completion edge" : "an empty graph");
}

}  // namespace

bool declined(const Status& error) {
  return error.code() == Errc::not_supported || error.code() == Errc::invalid_argument ||
         error.code() == Errc::invalid_image ||
         error.driver_code() == CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
         error.driver_code() == CUDA_ERROR_JIT_COMPILATION_DISABLED;
}

Result<void> instantiate_plain(GraphState& source, const Survey& survey, NativeExecutable& native) {
  const NativeGraph& graph = source.graph();
  if (survey.has_launch_completion && graph.has_device_updatable()) {
    return fail(Errc::not_supported,
                "device-updatable nodes need an upload, in which the driver can crash over the "
                "graph's launch_completion edge (use a programmatic or full edge)");
  }
  if (native.device_launch) SAFECU_TRY(check_device_launch(graph, survey));
  native.left_allocated = left_allocated(graph);
  native.handle = SAFECU_TRY(create_instance(graph.handle(), source, survey, native));
  native.heavy = native.device_launch || !check_clonable(graph);
  source.operations().holdings().for_each_code(
      [&](Resource& code) { native.code.push_back(hold(code)); });
  return {};
}

Result<PatchableClone> PatchableClone::of(GraphState& source, const Survey& survey) {
  const NativeGraph& original = source.graph();
  SAFECU_TRY(check_clonable(original));
  if (survey.has_launch_completion) {
    return fail(Errc::not_supported, "the graph has a launch_completion edge");
  }
  CUgraph copy = nullptr;
  SAFECU_TRY(check(api().GraphClone(&copy, original.handle()), "cloning the graph"));
  PatchableClone clone;
  clone.graph = make_ref<NativeGraph>(original.context(), copy, true);
  clone.nodes.resize(original.nodes.size());
  clone.device_nodes.resize(original.nodes.size());
  for (NodeIndex index = 0; index < original.nodes.size(); ++index) {
    const CUgraphNode node = original.nodes[index].native;
    if (node == nullptr) continue;
    SAFECU_TRY(check(api().GraphNodeFindInClone(&clone.nodes[index], node, copy)));
    const KernelLaunch* launch = source.operations()[index].known_launch();
    if (launch == nullptr || launch->context != original.context().get()) continue;
    Result<CUgraphDeviceNode> device_node = set_device_updatable(clone.nodes[index]);
    if (!device_node && declined(device_node.error())) continue;
    clone.device_nodes[index] = SAFECU_TRY(std::move(device_node));
    ++clone.patchable;
  }
  if (clone.patchable == 0)
    return fail(Errc::not_supported, "the graph has no kernel node to patch");
  return clone;
}

Result<void> PatchableClone::instantiate(GraphState& source, const Survey& survey,
                                         NativeExecutable& native) const {
  native.patchable_handle = SAFECU_TRY(create_instance(graph->handle(), source, survey, native));
  native.clone = graph;
  native.heavy = true;
  return {};
}

}  // namespace safecu::detail
