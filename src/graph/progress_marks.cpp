#include "graph/progress_marks.hpp"

#include <ranges>

#include "graph/order.hpp"

namespace safecu::detail {

Result<void> ProgressMarks::add(NativeGraph& graph, CUdeviceptr word) {
  graph_ = &graph;
  constexpr const char* action = "marking nodes for SAFECU_DEBUG=sync";
  std::vector<CUgraphNode> last_in_body(graph.bodies.size());
  for (const NodeIndex index : SAFECU_TRY(NodeOrder::of(graph)).one_by_one()) {
    const NativeGraph::Node& node = graph.nodes[index];
    if (node.generation == 0) continue;
    const CUgraph body = graph.bodies[node.body].native;
    const CUgraphNode before = std::exchange(last_in_body[node.body], node.native);
    CUgraphNodeParams params =
        node_params({Memset{word, 1, sizeof(unsigned), index + 1}, {}}, *graph.context());
    run_in(graph.bodies[node.body].green, params);
    CUgraphNode mark = nullptr;
    SAFECU_TRY(
        check(api().GraphAddNode(&mark, body, &before, nullptr, before != nullptr ? 1 : 0, &params),
              action));
    marks_.push_back(mark);
    SAFECU_TRY(check(api().GraphAddDependencies(body, &mark, &node.native, nullptr, 1), action));
  }
  return {};
}

ProgressMarks::~ProgressMarks() {
  for (const CUgraphNode mark : std::views::reverse(marks_)) {
    if (!undo([&] { return api().GraphDestroyNode(mark); },
              "removing a node of SAFECU_DEBUG=sync")) {
      graph_->set_state(NativeGraph::State::damaged);
    }
  }
}

}  // namespace safecu::detail
