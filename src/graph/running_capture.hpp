// Adding nodes to a capture that is running, whoever began it.
#pragma once

#include "graph/graph_recorder.hpp"
#include "operation/work.hpp"

namespace safecu::detail {

/// One call's hold on a stream's capture. Where safecu does not record that, the nodes go into a
/// `GraphState` of their own, which stands for the part of other code's graph that this call adds.
class RunningCapture {
 public:
  explicit RunningCapture(StreamState& stream) : stream_(stream), work_(stream) {}

  /// Fails with `invalid_state` unless the stream is capturing. What follows has a relaxed scope.
  [[nodiscard]] Result<void> begin();

  const NodePlace& place() const { return place_; }
  /// Null unless safecu records the capture. Its lock is held.
  GraphRecorder* recorder() const { return static_cast<GraphRecorder*>(work_.recorder()); }

  /// The nodes that the stream's next work would follow.
  [[nodiscard]] Result<std::vector<GraphNode>> last_nodes();
  /// Makes that work follow `node` instead.
  [[nodiscard]] Result<void> continue_after(NodeIndex node);
  /// Adds a node in the stream's order.
  [[nodiscard]] Result<void> add(NodeSpec& spec);

 private:
  StreamState& stream_;
  Ref<GraphState> foreign_;  // It is dropped after the work has released the stream.
  Work work_;
  NodePlace place_{};
};

/// Has a graph that other code is capturing keep `resources`, and `green` unless that is null.
[[nodiscard]] Result<void> give_to_capture(CUgraph graph, std::vector<Ref<Resource>> resources,
                                           GreenState* green);

/// Sees to it that a capture which has a half-made node never runs. The driver removes no node
/// during a capture, and a loop with half a body may never end. `recorder` may be null.
void spoil_capture(const NodePlace& place, GraphRecorder* recorder, const Status& cause);

}  // namespace safecu::detail
