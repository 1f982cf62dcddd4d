// Copies of graphs. All here needs a relaxed scope.
#pragma once

#include "graph/graph_state.hpp"

namespace safecu::detail {

/// A copy of `source` whose nodes have the same indices, and are taken to do `operations`.
[[nodiscard]] Result<Ref<GraphState>> clone_with(const NativeGraph& source,
                                                 const OperationTable& operations);

/// A copy of a graph of which only the driver knows the nodes. It keeps `named`, which is all that
/// they may name.
[[nodiscard]] Result<Ref<GraphState>> clone_unread(const Ref<Context>& context, CUgraph source,
                                                   GreenState* green,
                                                   std::vector<Ref<Resource>> named);

}  // namespace safecu::detail
