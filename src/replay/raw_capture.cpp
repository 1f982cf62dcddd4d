#include "replay/raw_capture.hpp"

#include "graph/native_graph.hpp"
#include "operation/work.hpp"

namespace safecu::detail {

Result<void> RawCapture::begin(StreamState& stream) {
  Scope scope;
  SAFECU_TRY(scope.enter(stream.context()->native()));
  SAFECU_TRY(check(api().GraphCreate(&native_, 0), "creating a graph"));
  const CUresult result = api().StreamBeginCaptureToGraph(
      stream.native(), native_, nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_RELAXED);
  if (result != CUDA_SUCCESS)
    undo([&] { return api().GraphDestroy(native_); }, "destroying a graph");
  SAFECU_TRY(check(result, "beginning a capture"));
  stream_ = &stream;
  watch_.emplace(stream.timeline(), DropWatch::For::replay);
  return {};
}

[[gnu::noinline]] bool RawCapture::note_new_nodes(std::size_t position) {
  Scope scope;
  if (!scope.enter_for(stream_->native(), stream_->context()->native())) return false;
  const Result<CaptureInfo> info = capture_info(stream_->native());
  if (!info || info->graph != native_) return false;
  if (std::ranges::equal(info->last_nodes, last_seen_)) [[likely]]
    return true;
  last_seen_.assign(info->last_nodes.begin(), info->last_nodes.end());
  for (const CUgraphNode node : last_seen_) seen_.push_back({node, position});
  return true;
}

// The order of the calls that made the nodes is one in which they may run. A node of a forked
// stream that is seen late had no order with the operations that it comes after.
Result<void> RawCapture::place_nodes(std::size_t position) {
  std::size_t count = SAFECU_TRY(native_node_count(native_));
  if (count == 0) return {};
  listed_.resize(count);
  SAFECU_TRY(check(api().GraphGetNodes(native_, listed_.data(), &count), "listing the nodes"));
  std::ranges::sort(seen_, {},
                    [](const Placed& seen) { return std::pair(seen.node, seen.position); });
  nodes_.resize(count);
  for (std::size_t index = count; index-- > 0;) {
    const auto seen = std::ranges::lower_bound(seen_, listed_[index], {}, &Placed::node);
    if (seen != seen_.end() && seen->node == listed_[index]) {
      position = std::min(position, seen->position);
    }
    nodes_[index] = {listed_[index], position};
  }
  return {};
}

Result<void> RawCapture::end(std::size_t position) {
  CUgraph ended = nullptr;
  CUresult result = api().StreamEndCapture(stream_->native(), &ended);
  if (result != CUDA_SUCCESS && is_capturing(stream_->native()).value_or(false)) {
    result = api().StreamEndCapture(stream_->native(), &ended);  // Nothing had happened.
  }
  // After a failure, the driver has destroyed the graph.
  SAFECU_TRY(check(result,
                   "the step's raw work is lost, as a raw call on its stream, or on a legacy "
                   "stream that waits for it, was not legal in a capture"));
  Result<void> placed = place_nodes(position);
  if (!placed) placed = place_nodes(position);
  if (nodes_.empty()) {
    undo([&] { return api().GraphDestroy(native_); }, "destroying a graph");
    return placed;
  }
  graph_ = make_ref<StepGraph>(stream_->context(), native_);
  graph_->note_use(stream_->timeline());  // Libraries such as NCCL tie resources to it.
  return {};
}

void RawCapture::clear() {
  if (!nodes_.empty()) watch_->note_use();  // NOLINT(bugprone-unchecked-optional-access)
  watch_.reset();
  graph_ = {};
  last_seen_.clear();
  seen_.clear();
  nodes_.clear();
}

}  // namespace safecu::detail
