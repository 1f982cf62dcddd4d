#include "graph/graph_recorder.hpp"

namespace safecu::detail {

void GraphRecorder::record(CUgraphNode node, Operation&& operation) {
  only_kernels_ = false;
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  if (node == nullptr || api().GraphNodeGetType(node, &type) != CUDA_SUCCESS) {
    std::ranges::move(resources_of(operation), std::back_inserter(kept));
    return;
  }
  const bool as_expected =
      (type == CU_GRAPH_NODE_TYPE_MEMSET) == (operation.as<Memset>() != nullptr);
  if (!as_expected || type == CU_GRAPH_NODE_TYPE_KERNEL) operation.action = std::monostate();
  graph_.add_captured(node, type, body_, std::move(operation));
}

void GraphRecorder::record_launch(CUgraphNode node, const Call& call, CodeOwner& owner,
                                  int priority) {
  if (node != nullptr) [[likely]]
    return graph_.add_captured_launch(node, body_, call, owner, priority);
  Operation operation;
  assign_launch(operation, call, owner);
  record(nullptr, std::move(operation));
}

}  // namespace safecu::detail
