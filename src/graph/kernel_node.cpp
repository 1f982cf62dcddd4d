#include "graph/kernel_node.hpp"

#include "graph/edges.hpp"
#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

/// The launch attributes as a kernel node has them in the driver.
struct NodeAttributes {
  Dim3 cluster = no_cluster;
  bool cooperative = false;
  int priority = 0;
  ClusterSchedulingPolicy scheduling = ClusterSchedulingPolicy::of_kernel;

  static NodeAttributes of(const KernelLaunch& call) {
    return {call.config().cluster, call.config().cooperative, call.node_priority(),
            call.config().cluster_scheduling_policy_preference};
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
  if (from.scheduling != to.scheduling) {
    value.clusterSchedulingPolicyPreference = static_cast<CUclusterSchedulingPolicy>(to.scheduling);
    set(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);
  }
  return result;
}

/// The driver checks parameters and attributes against each other, so the old attributes go first.
CUresult write_kernel(const NativeGraph::Node& node, const NodeAttributes& from,
                      const KernelLaunch& to) {
  CUresult result = change_attributes(node.native, from, {});
  if (result == CUDA_SUCCESS) result = set_kernel_params(node, to);
  return result == CUDA_SUCCESS ? change_attributes(node.native, {}, NodeAttributes::of(to))
                                : result;
}

Result<void> rewrite_values(NativeGraph& graph, const NativeGraph::Node& node,
                            const KernelLaunch& old, const KernelLaunch& next) {
  NodeAttributes from = NodeAttributes::of(old);
  // A capture writes the kernel's own cluster size into its node, where it would outlast the
  // kernel.
  if (old.function() != next.function() && from.cluster == no_cluster) {
    from.cluster = old.required_cluster.get();
  }
  if (from == NodeAttributes::of(next) && from.cluster == old.config().cluster) {
    return check(set_kernel_params(node, next));
  }
  const CUresult result = write_kernel(node, from, next);
  // Whatever step failed, the node has some of the old attributes or some of the new.
  const auto restore = [&] {
    const CUresult cleared = change_attributes(node.native, from, {});
    return cleared == CUDA_SUCCESS ? write_kernel(node, NodeAttributes::of(next), old) : cleared;
  };
  if (result != CUDA_SUCCESS && !undo(restore, "restoring a node")) {
    graph.set_state(NativeGraph::State::damaged);
  }
  return check(result);
}

}  // namespace

CUresult set_kernel_params(const NativeGraph::Node& node, const KernelLaunch& launch) {
  CUDA_KERNEL_NODE_PARAMS params{};
  return with_kernel_params(launch, node.green, params,
                            [&] { return api().GraphKernelNodeSetParams(node.native, &params); });
}

CUresult set_node_attributes(CUgraphNode node, const KernelLaunch& launch) {
  return change_attributes(node, {}, NodeAttributes::of(launch));
}

Result<void> rewrite_kernel_node(NativeGraph& graph, NodeIndex index, const KernelLaunch& old,
                                 const KernelLaunch& next) {
  const bool programmatic = next.config().programmatic_stream_serialization;
  std::optional<InEdges> edges_before;
  if (programmatic != old.config().programmatic_stream_serialization) {
    edges_before = SAFECU_TRY(set_programmatic(graph, index, programmatic));
  }
  Result<void> written = rewrite_values(graph, graph.nodes[index], old, next);
  if (edges_before && !written) restore_edges(graph, index, *edges_before);
  if (edges_before && written) ++graph.structure;
  return written;
}

}  // namespace safecu::detail
