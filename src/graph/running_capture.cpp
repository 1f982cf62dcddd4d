#include "graph/running_capture.hpp"

#include "graph/conditional.hpp"

namespace safecu::detail {

Result<void> RunningCapture::begin() {
  SAFECU_TRY(work_.begin("a call that needs a capture"));
  if (!work_.capturing()) return fail(Errc::invalid_state, "the stream is not capturing");
  SAFECU_TRY(work_.scope().relax());
  if (recorder() == nullptr) {
    foreign_ = make_ref<GraphState>(make_ref<NativeGraph>(stream_.context(), work_.capture().graph,
                                                          false, KeepAlive(), stream_.green()));
    place_ = {foreign_.get(), 0, stream_.green().get()};
    return {};
  }
  place_ = recorder()->place_for(stream_.green().get());
  if (place_.state->graph().context().get() != &work_.context()) {
    return fail(Errc::not_supported, "the capture began on another device or context");
  }
  return {};
}

Result<std::vector<GraphNode>> RunningCapture::last_nodes() {
  NativeGraph& graph = place_.state->graph();
  std::vector<GraphNode> nodes;
  for (const CUgraphNode node : SAFECU_TRY(capture_info(work_.native())).last_nodes) {
    nodes.push_back(graph.handle_of(SAFECU_TRY(graph.find_or_add(node, place_.body))));
  }
  return nodes;
}

Result<void> RunningCapture::continue_after(NodeIndex node) {
  CUgraphNode native = place_.state->graph().nodes[node].native;
  Result<void> moved = check(api().StreamUpdateCaptureDependencies(
      work_.native(), &native, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  if (!moved) spoil_capture(place_, recorder(), moved.error());
  return moved;
}

Result<void> RunningCapture::add(NodeSpec& spec) {
  const std::vector<GraphNode> after = SAFECU_TRY(last_nodes());
  if (foreign_) {
    SAFECU_TRY(give_to_capture(work_.capture().graph, resources_of(spec.operation), place_.green));
  }
  return continue_after(SAFECU_TRY(place_.state->add(place_, after, spec)));
}

Result<void> give_to_capture(CUgraph graph, std::vector<Ref<Resource>> resources,
                             GreenState* green) {
  for (const Ref<Resource>& each : resources) SAFECU_TRY(check_graph(*each, 0));
  if (green != nullptr) resources.push_back(hold(*green));
  if (!resources.empty()) SAFECU_TRY(give_to_graph(graph, std::move(resources)));
  return {};
}

void spoil_capture(const NodePlace& place, GraphRecorder* recorder, const Status& cause) {
  if (recorder != nullptr) {
    if (!recorder->spoiled_by) recorder->spoiled_by = cause;
    return;
  }
  // The driver instantiates no graph with a condition that has no node.
  undo(
      [&] {
        const Result<GraphCondition> unused = create_condition(place, std::nullopt);
        return unused ? CUDA_SUCCESS : unused.error().driver_code();
      },
      "keeping a graph with a half-made node from running");
}

}  // namespace safecu::detail
