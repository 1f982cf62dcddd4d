// Giving a graph's kernel node its launch. All here needs a scope.
#pragma once

#include "graph/native_graph.hpp"
#include "operation/kernel_launch.hpp"

namespace safecu::detail {

/// Sets all of a launch but its attributes.
[[nodiscard]] CUresult set_kernel_params(const NativeGraph::Node& node, const KernelLaunch& launch);

/// Sets the launch attributes of a node that has just been added.
[[nodiscard]] CUresult set_node_attributes(CUgraphNode node, const KernelLaunch& launch);

/// Changes a node's parameters, attributes and edges from `old` to `next`. After a failure it has
/// `old` again, or the graph is damaged.
[[nodiscard]] Result<void> rewrite_kernel_node(NativeGraph& graph, NodeIndex index,
                                               const KernelLaunch& old, const KernelLaunch& next);

}  // namespace safecu::detail
