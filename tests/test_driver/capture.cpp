#include "test_driver/capture.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "test_driver/graph.hpp"

namespace test_driver {
namespace {

struct Captures : std::vector<Ref<Capture>> {};

template <class Predicate>
void invalidate_if(CUresult code, const Predicate& is_affected) {
  bool any = false;
  for (const Ref<Capture>& capture : the<Captures>()) {
    if (is_affected(*capture)) any = capture->invalidated = true;
  }
  require(!any, code);
}

[[noreturn]] void invalidate(Capture& capture, CUresult code) {
  capture.invalidated = true;
  throw Failure{code};
}

bool blocks_legacy_stream(const Capture& capture, const Stream& legacy) {
  return legacy.legacy && std::ranges::any_of(capture.streams, [&](const Ref<Stream>& stream) {
           return stream->blocking && stream->context == legacy.context;
         });
}

void extend(Frontier& frontier, const CUgraphNode* nodes, const CUgraphEdgeData* edges,
            std::size_t count) {
  std::unordered_set known(frontier.nodes.begin(), frontier.nodes.end());
  for (std::size_t i = 0; i < count; ++i) {
    if (!known.insert(nodes[i]).second) continue;
    frontier.nodes.push_back(nodes[i]);
    frontier.edges.push_back(edges != nullptr ? edges[i] : CUgraphEdgeData{});
  }
}

void check_members(const Graph& graph, const CUgraphNode* nodes, std::size_t count) {
  for (CUgraphNode node : std::span(nodes, count)) require(get<Node>(node)->graph == &graph);
}

bool is_joined(const Capture& capture) {
  if (capture.streams.size() == 1) return true;
  std::unordered_set<CUgraphNode> joined;
  for (std::vector<CUgraphNode> next = capture.streams.front()->frontier.nodes; !next.empty();) {
    const CUgraphNode node = next.back();
    next.pop_back();
    if (!joined.insert(node).second) continue;
    for (const Edge& edge : get<Node>(node)->dependencies) next.push_back(edge.from->handle);
  }
  return std::ranges::all_of(capture.streams, [&](const Ref<Stream>& stream) {
    return std::ranges::all_of(stream->frontier.nodes,
                               [&](CUgraphNode node) { return joined.contains(node); });
  });
}

void finish(const Ref<Capture>& capture) {
  for (const Ref<Stream>& stream : std::exchange(capture->streams, {})) {
    stream->capture = nullptr;
    stream->frontier = {};
  }
  const Ref<Graph> graph = std::exchange(capture->graph, nullptr);
  graph->in_capture = false;
  std::erase(the<Captures>(), capture);
  if (!capture->invalidated) return;

  // A failed capture takes its graph along, even one that it was given. If that was a conditional's
  // body, the root can never be destroyed, so it stops counting as a leak.
  Graph* root = graph.get();
  while (root->parent != nullptr) root = get<Graph>(root->parent->handle).get();

  if (!std::exchange(root->lost_a_body, root != graph.get())) count(Object::graph, -1);
  check_intact(*graph);
  destroy_graph(graph->handle);
}

Ref<Stream> stream_to_capture(CUstream handle) {
  Ref<Stream> stream = usable_stream(handle);
  require(!stream->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(stream->capture == nullptr, CUDA_ERROR_ILLEGAL_STATE);
  return stream;
}

}  // namespace

void check_unsafe_call() {
  const Thread& self = this_thread();
  if (self.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  invalidate_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
    if (capture.thread == &self) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           self.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void check_not_capturing(const Stream& stream) {
  if (stream.capture != nullptr) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void check_not_captured(const Event& event) {
  if (event.capture == nullptr) return;
  require(!event.capture->streams.empty());
  invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
}

void check_no_capture_in(const Context& context) {
  invalidate_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
    return std::ranges::any_of(capture.streams, [&](const Ref<Stream>& stream) {
      return stream->context.get() == &context;
    });
  });
}

void check_implicit_dependency(const Stream& stream) {
  invalidate_if(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                [&](const Capture& capture) { return blocks_legacy_stream(capture, stream); });
}

CUgraphNode capture_task(Stream& stream, Task task) {
  Capture& capture = *stream.capture;
  require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  if (!capture.graph->allows(task.type)) invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  const Frontier& frontier = stream.frontier;
  const CUgraphNode node = add_node(*capture.graph, std::move(task), frontier.nodes.data(),
                                    frontier.edges.data(), frontier.nodes.size())
                               .handle;
  stream.frontier = {{node}, {CUgraphEdgeData{}}};
  return node;
}

void wait_in_capture(const Ref<Stream>& stream, const Event& event) {
  if (event.capture == nullptr) {
    if (event.point.stream == nullptr) return;
    invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  Capture& capture = *event.capture;
  require(!capture.streams.empty());
  require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  if (stream->legacy) invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream->capture == nullptr) {
    stream->capture = event.capture;
    capture.streams.push_back(stream);
  } else if (stream->capture != event.capture) {
    stream->capture->invalidated = true;
    invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  const Frontier& joined = event.frontier;
  extend(stream->frontier, joined.nodes.data(), joined.edges.data(), joined.nodes.size());
}

void abandon_captures(const std::function<bool(const Stream&)>& is_going) {
  for (const Ref<Capture>& capture : Captures(the<Captures>())) {
    if (!is_going(*capture->streams.front())) continue;
    violation("a stream was destroyed before its capture was ended");
    capture->invalidated = true;
    finish(capture);
  }
}

CUresult api::StreamBeginCaptureToGraph(CUstream handle, CUgraph graph_handle,
                                        const CUgraphNode* dependencies,
                                        const CUgraphEdgeData* edges, std::size_t count,
                                        CUstreamCaptureMode mode) {
  const Ref<Stream> stream = stream_to_capture(handle);
  const Ref<Graph> graph = get<Graph>(graph_handle);
  require(!graph->in_capture, CUDA_ERROR_ILLEGAL_STATE);
  check_members(*graph, dependencies, count);
  graph->in_capture = true;
  stream->capture = the<Captures>().emplace_back(std::make_shared<Capture>());
  stream->capture->mode = mode;
  stream->capture->graph = graph;
  stream->capture->streams = {stream};
  extend(stream->frontier, dependencies, edges, count);
  return CUDA_SUCCESS;
}

CUresult api::StreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  stream_to_capture(handle);
  CUgraph graph = nullptr;
  GraphCreate(&graph, 0);
  return StreamBeginCaptureToGraph(handle, graph, nullptr, nullptr, 0, mode);
}

CUresult api::StreamEndCapture(CUstream handle, CUgraph* graph) {
  const Ref<Stream> stream = stream_of(handle);
  const Ref<Capture> capture = stream->capture;
  if (graph != nullptr) *graph = nullptr;
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  if (stream != capture->streams.front()) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  CUresult result = capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != &this_thread()) {
    result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
  }
  if (result == CUDA_SUCCESS && !is_joined(*capture)) result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  capture->invalidated = result != CUDA_SUCCESS;
  if (graph != nullptr && result == CUDA_SUCCESS) *graph = capture->graph->handle;
  finish(capture);
  return result;
}

CUresult api::StreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   const CUgraphEdgeData** edges, std::size_t* count) {
  const Ref<Stream> stream = stream_of(handle);
  for (const Ref<Capture>& other : the<Captures>()) {
    require(!blocks_legacy_stream(*other, *stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  const Capture* capture = stream->capture.get();
  if (capture == nullptr || capture->invalidated) {
    at(status) = capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_NONE;
    if (graph != nullptr) *graph = nullptr;
    return CUDA_SUCCESS;
  }
  const Frontier& frontier = stream->frontier;
  require(edges == nullptr || dependencies != nullptr);
  require(
      dependencies == nullptr || edges != nullptr || std::ranges::all_of(frontier.edges, is_plain),
      CUDA_ERROR_LOSSY_QUERY);
  at(status) = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id != nullptr) *id = capture->id;
  if (graph != nullptr) *graph = capture->graph->handle;
  if (dependencies != nullptr) *dependencies = frontier.nodes.data();
  if (edges != nullptr) *edges = frontier.edges.data();
  if (count != nullptr) *count = frontier.nodes.size();
  return CUDA_SUCCESS;
}

CUresult api::StreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return StreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

CUresult api::StreamUpdateCaptureDependencies(CUstream handle, CUgraphNode* nodes,
                                              const CUgraphEdgeData* edges, std::size_t count,
                                              unsigned flags) {
  const Ref<Stream> stream = stream_of(handle);
  require(stream->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  require(!stream->capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  require(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  check_members(*stream->capture->graph, nodes, count);
  Frontier next = flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES ? Frontier() : stream->frontier;
  extend(next, nodes, edges, count);
  stream->frontier = std::move(next);
  return CUDA_SUCCESS;
}

CUresult api::ThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(at(mode), this_thread().capture_mode);
  return CUDA_SUCCESS;
}

}  // namespace test_driver
