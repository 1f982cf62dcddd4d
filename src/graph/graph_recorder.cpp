#include "graph/graph_recorder.hpp"

namespace safecu::detail {

void GraphRecorder::record(CUgraphNode node, Operation&& operation) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_KERNEL;
  if (node == nullptr || operation.known_launch() == nullptr) {
    only_kernels_ = false;
    if (node == nullptr || api().GraphNodeGetType(node, &type) != CUDA_SUCCESS) {
      std::ranges::move(resources_of(operation), std::back_inserter(kept));
      return;
    }
    const bool as_expected =
        (type == CU_GRAPH_NODE_TYPE_MEMSET) == (operation.as<Memset>() != nullptr);
    if (!as_expected || type == CU_GRAPH_NODE_TYPE_KERNEL) operation.action = std::monostate();
  }
  graph_.add_captured(node, type, body_, std::move(operation));
}

void GraphRecorder::record_launch(CUgraphNode node, const PlainCall& call) {
  if (node != nullptr) [[likely]]
    return graph_.add_captured(node, body_, call);
  Operation operation;
  assign_launch(operation, call.general(), *call.owner);
  record(nullptr, std::move(operation));
}

}  // namespace safecu::detail
