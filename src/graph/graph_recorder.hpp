// Turning the operations of a capture into nodes of a GraphState.
#pragma once

#include "graph/graph_state.hpp"
#include "operation/recorder.hpp"

namespace safecu::detail {

/// Until it is closed, the graph must live, and whoever uses either must hold the lock.
class GraphRecorder final : public Recorder {
 public:
  GraphRecorder(Target capture, GraphState& graph, BodyIndex body)
      : Recorder(std::move(capture)), graph_(graph), body_(body) {}

  void record(CUgraphNode node, Operation&& operation) override;
  void record_launch(CUgraphNode node, const PlainCall& call) override;
  void keep(Resource& resource) override { kept.push_back(hold(resource)); }
  void allow_forks() override { may_have_forked_ = true; }

  /// Whether it has seen every node, and they form one line. It makes no driver call, and may
  /// fail to know.
  bool has_seen_a_whole_line() const {
    return only_kernels_ && !may_have_forked_ && !target.origin->is_open_to_others();
  }
  /// Whether other code may have added nodes and edges.
  bool may_have_been_shared() const {
    return may_have_forked_ || target.origin->is_open_to_others();
  }

  std::vector<Ref<Resource>> kept;  ///< For the whole graph.

 private:
  GraphState& graph_;
  const BodyIndex body_;
  bool only_kernels_ = true;  // The driver may make several nodes of a copy.
  bool may_have_forked_ = false;
};

}  // namespace safecu::detail
