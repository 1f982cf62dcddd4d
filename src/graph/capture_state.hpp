// The state behind a GraphCapture.
#pragma once

#include <safecu/graph/capture.hpp>
#include <thread>

#include "graph/graph_recorder.hpp"
#include "operation/work.hpp"

namespace safecu::detail {

/// A resource, so that a capture dropped in a host callback is discarded by the drop path.
class CaptureState final : public Resource {
 public:
  CaptureState(Ref<StreamState> origin, Ref<GraphState> target, BodyIndex target_body,
               const CaptureOptions& options, bool existing)
      : Resource(origin->context()),
        stream(std::move(origin)),
        graph(std::move(target)),
        body(target_body),
        mode_(options.mode),
        reuses_(options.reuse_temporaries),
        existing_(existing) {}
  /// For a body of a conditional node in a running capture, which `outer` records unless it is
  /// other code's. The driver removes no node during that, so this discards none.
  CaptureState(Ref<StreamState> origin, Ref<GraphState> target, BodyIndex target_body,
               Ref<GraphRecorder> outer)
      : CaptureState(std::move(origin), std::move(target), target_body, {}, true) {
    is_nested_ = true;
    outer_ = std::move(outer);
  }

  Result<void> begin(Dependencies dependencies);
  Result<void> end();

  /// Enters the context of `on`, which must be part of this capture.
  Result<CaptureInfo> info(StreamState& on, Scope& scope) const;
  Result<std::vector<NodeIndex>> last_nodes(StreamState& on);
  /// The same for a caller who has begun `work` in this capture, and so holds its lock.
  Result<std::vector<NodeIndex>> last_nodes_during(const Work& work);
  bool records() const { return static_cast<bool>(recorder_); }
  bool running() const { return running_; }

  Ref<StreamState> stream;
  Ref<GraphState> graph;
  const BodyIndex body;

 private:
  ~CaptureState() override;
  CUgraph native() const { return graph->graph().bodies[body].native; }
  CUresult release() noexcept override;
  /// The nodes that have got an index since it began.
  RecycledVector<NodeIndex>& captured() const { return graph->graph().bodies[body].captured; }
  Result<void> check_beginning() const;
  Result<void> finish(bool keep);
  void settle_graph(bool survives, bool keep);
  std::unique_lock<std::mutex> lock_recorder() const;
  Result<std::vector<NodeIndex>> indices_of(std::span<const CUgraphNode> nodes, BodyIndex in);
  Result<bool> all_lead_to(std::span<const NodeIndex> ends);
  Result<bool> join_everything(bool check_joined);
  Result<void> read_others_nodes();
  void hold_what_others_name();
  /// Whether other code may have added nodes and edges to the running capture.
  bool is_shared() const { return watch_ && watch_->is_shared(); }
  void keep_nodes();
  void discard_nodes();

  const CaptureMode mode_;
  const bool reuses_;
  const bool existing_;
  const std::thread::id thread_ = std::this_thread::get_id();
  bool running_ = false;
  bool is_nested_ = false;
  Ref<GraphRecorder> outer_;
  int priority_ = 0;  // The first stream's.
  std::optional<DropWatch> watch_;
  // Null for a borrowed graph, which holds resources like any foreign one.
  Ref<GraphRecorder> recorder_;
};

}  // namespace safecu::detail
