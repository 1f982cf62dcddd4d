#include "resource/work.hpp"

#include "resource/callback.hpp"
#include "resource/registry.hpp"

namespace safecu::detail {

Result<CaptureInfo> capture_info(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;  // Not asking for them fails if one is programmatic.
  std::size_t count = 0;
  SAFECU_TRY(check(api().StreamGetCaptureInfo(stream, &status, &id, &graph, &nodes, &edges, &count),
                   "reading a stream's capture"));
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    return Failure(Status(Errc::capture_invalidated,
                          "an earlier call has invalidated the stream's capture; end or drop it",
                          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
  }
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CaptureInfo{};
  return CaptureInfo{true, id, graph, {nodes, count}};
}

Ref<CaptureLog> CaptureLog::open(CUgraph graph, std::uint64_t graph_id, bool is_body) {
  auto log = Ref<CaptureLog>::adopt(new CaptureLog(graph, graph_id, is_body));
  registry<CaptureLog>().add(*log);
  return log;
}

// The newest is right: the address of a graph that the driver has just destroyed may be in use
// again.
Ref<CaptureLog> CaptureLog::find(CUgraph graph) {
  return registry<CaptureLog>().find([&](const CaptureLog& log) { return log.graph_ == graph; });
}

void CaptureLog::close() { registry<CaptureLog>().remove(*this); }

void CaptureLog::add(Entry entry) {
  const std::lock_guard lock(mutex_);
  entries_.push_back(std::move(entry));
}

std::vector<CaptureLog::Entry> CaptureLog::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(entries_, {});
}

Result<void> Work::join_capture() {
  SAFECU_TRY(scope_.enter(context().native()));  // A launch may not have done so.
  capture_ = SAFECU_TRY(capture_info(native()));
  timeline_->note_capture(capture_.id);
  if (capture_.active) log_ = CaptureLog::find(capture_.graph);
  if (log_) queuing_ = std::unique_lock(log_->queuing);
  return {};
}

Result<void> Work::retain_in_graph(Resource& resource) {
  if (log_) {
    holds_.push_back(hold(resource));
    return {};
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context().native()));
  SAFECU_TRY(give_to_graph(capture_.graph, {hold(resource)}));
  return {};
}

void Work::log_node(std::any detail) {
  if (!log_) return;
  // The node is the one that the stream's next work would follow. If it cannot be told, the whole
  // graph keeps the resources.
  const auto info = capture_info(native());
  const bool known = info && info->last_nodes.size() == 1;
  log_->add({known ? info->last_nodes.front() : nullptr, holds_, std::move(detail)});
}

void Work::keep_for_graph() {
  if (log_) log_->add({nullptr, std::move(holds_), {}});
}

}  // namespace safecu::detail
