// Turning the operations of a capture into nodes of a GraphState.
#pragma once

#include "graph/graph_state.hpp"
#include "operation/recorder.hpp"

namespace safecu::detail {

/// Until it is closed, the graph and the watch must live, and whoever uses either must hold the
/// lock.
class GraphRecorder final : public Recorder {
 public:
  GraphRecorder(Target capture, GraphState& graph, BodyIndex body, DropWatch& watch, bool reuses)
      : Recorder(std::move(capture)), graph_(graph), body_(body), watch_(watch), reuses_(reuses) {}

  void record(CUgraphNode node, Operation&& operation, GreenState* green) override;
  void record_launch(CUgraphNode node, const PlainCall& call) override;
  RawStart before_raw(std::span<const CUgraphNode> last_nodes) override;
  Result<void> record_raw(CUstream stream, const RawStart& start, const Operation& work) override;
  void keep(Resource& resource) override { kept.push_back(hold(resource)); }
  void allow_forks() override {
    watch_.widen();
    reuses_ = false;  // Work on another stream need not come before a buffer's next use.
  }
  std::optional<Bytes> reuse(std::size_t size) override;
  void allocated(Allocation& buffer) override;

  /// Whether it has seen every node, and they form one line. It makes no driver call, and may
  /// fail to know.
  bool has_seen_a_whole_line() const { return only_kernels_ && !watch_.is_shared(); }

  /// For a node that a stream in `green` is about to be given by hand.
  NodePlace place_for(GreenState* green) {
    only_kernels_ = false;
    return {&graph_, body_, green};
  }

  std::vector<Ref<Resource>> kept;  ///< For the whole graph.
  int open_conditionals = 0;  ///< Those whose bodies are being captured, so that this cannot end.
  std::optional<Status> spoiled_by;  ///< See `spoil_capture`.

 private:
  Result<std::vector<NodeIndex>> raw_nodes_since(CUstream stream, const RawStart& start);

  GraphState& graph_;
  const BodyIndex body_;
  DropWatch& watch_;
  bool reuses_;
  std::multimap<std::size_t, Ref<Allocation>> temporaries_;  // By size, the last used first.
  bool only_kernels_ = true;  // The driver may make several nodes of a copy.
};

}  // namespace safecu::detail
