// The public face of CaptureState.
#include "graph/capture_state.hpp"
#include "graph/memory.hpp"

namespace safecu {

using namespace detail;

namespace {

Result<GraphCapture> begin_capture(const Stream& stream, Graph* existing, Dependencies dependencies,
                                   const CaptureOptions& options) {
  Ref<StreamState> origin = SAFECU_TRY(held(Access::state(stream), "Stream"));
  Ref<GraphState> graph;
  BodyIndex body = 0;
  if (existing != nullptr) {
    serve_drops();
    Scope scope;
    const OpenGraph target = SAFECU_TRY(open(*existing, scope));
    graph = Ref<GraphState>::share(target.state);
    body = target.body;
  } else {
    graph = SAFECU_TRY(GraphState::create(origin->context(), origin->green()));
  }
  auto capture = make_ref<CaptureState>(std::move(origin), std::move(graph), body, options,
                                        existing != nullptr);
  SAFECU_TRY(capture->begin(dependencies));
  return Access::make<GraphCapture>(std::move(capture));
}

Result<CaptureState*> running(const GraphCapture& capture) {
  CaptureState* state = SAFECU_TRY(live(Access::state(capture), "GraphCapture"));
  if (!state->running()) return fail(Errc::invalid_state, "the capture has ended");
  return state;
}

Result<GraphNode> only_last_node(CaptureState& capture, StreamState& stream) {
  const auto nodes = SAFECU_TRY(capture.last_nodes(stream));
  if (nodes.size() == 1) return capture.graph->graph().handle_of(nodes.front());
  if (nodes.empty()) return fail(Errc::not_found, "nothing has been captured on the stream yet");
  return fail(Errc::ambiguous, "the stream follows ", nodes.size(), " nodes (see last_nodes)");
}

Result<std::vector<GraphNode>> all_last_nodes(CaptureState& capture, StreamState& stream) {
  std::vector<GraphNode> nodes;
  for (const NodeIndex index : SAFECU_TRY(during(capture.last_nodes(stream), "last_nodes"))) {
    nodes.push_back(capture.graph->graph().handle_of(index));
  }
  return nodes;
}

/// Captures one call that makes an allocate or free node, and gives that node.
template <class Queue>
Result<NodeIndex> capture_memory_node(CaptureState& capture, const Stream& stream, Resource* memory,
                                      Queue queue) {
  StreamState& on = *SAFECU_TRY(state_of(stream));
  Scope scope;
  SAFECU_TRY(capture.info(on, scope));
  if (!capture.records() || capture.body != 0 || on.context().get() != capture.context().get()) {
    return fail(Errc::not_supported,
                "graph memory cannot be captured in a conditional body, in a borrowed graph or on "
                "another device than the graph's");
  }
  Work work(on);
  SAFECU_TRY(work.begin_deferrable());
  Operation operation;
  if (memory != nullptr) operation.accesses.push_back(whole_access(*memory));
  SAFECU_TRY(check(queue(on.native())));
  work.queued(std::move(operation));
  // The node is there now, so its loss to the bookkeeping must not come from one failed query.
  auto nodes = capture.last_nodes_during(work);
  if (!nodes) nodes = capture.last_nodes_during(work);
  return SAFECU_TRY(std::move(nodes)).at(0);
}

}  // namespace

Result<GraphCapture> GraphCapture::begin(const Stream& stream, CaptureMode mode) {
  return during(begin_capture(stream, nullptr, {}, {mode}), "beginning a capture",
                on_named(stream));
}

Result<GraphCapture> GraphCapture::begin_with(const Stream& stream, const CaptureOptions& options) {
  return during(begin_capture(stream, nullptr, {}, options), "beginning a capture",
                on_named(stream));
}

Result<GraphCapture> GraphCapture::begin(const Stream& stream, Graph& graph,
                                         Dependencies dependencies, CaptureMode mode) {
  return during(begin_capture(stream, &graph, dependencies, {mode}), "beginning a capture",
                on_named(stream));
}

Result<GraphNode> GraphCapture::last_node() const {
  CaptureState& capture = *SAFECU_TRY(running(*this));
  return during(only_last_node(capture, *capture.stream), "last_node");
}

Result<GraphNode> GraphCapture::last_node(const Stream& stream) const {
  CaptureState& capture = *SAFECU_TRY(running(*this));
  return during(only_last_node(capture, *SAFECU_TRY(state_of(stream))), "last_node");
}

Result<std::vector<GraphNode>> GraphCapture::last_nodes() const {
  CaptureState& capture = *SAFECU_TRY(running(*this));
  return all_last_nodes(capture, *capture.stream);
}

Result<std::vector<GraphNode>> GraphCapture::last_nodes(const Stream& stream) const {
  CaptureState& capture = *SAFECU_TRY(running(*this));
  return all_last_nodes(capture, *SAFECU_TRY(state_of(stream)));
}

Result<Bytes> GraphCapture::allocate_bytes(const Stream& stream, std::size_t count,
                                           std::size_t element) {
  const auto run = [&]() -> Result<Bytes> {
    CaptureState& capture = *SAFECU_TRY(running(*this));
    const std::size_t size = SAFECU_TRY(graph_memory_size(*capture.context(), count, element));
    CUdeviceptr address = 0;
    const NodeIndex node =
        SAFECU_TRY(capture_memory_node(capture, stream, nullptr, [&](CUstream on) {
          return api().MemAllocAsync(&address, size, on);
        }));
    return add_graph_memory(capture.graph->graph(), node, address, size);
  };
  return during(run(), "capturing an allocation");
}

Result<void> GraphCapture::free_bytes(const Stream& stream, const Bytes& memory) {
  const auto run = [&]() -> Result<void> {
    CaptureState& capture = *SAFECU_TRY(running(*this));
    NativeGraph::Lifetime& lifetime = *SAFECU_TRY(unfreed_memory(capture.graph->graph(), memory));
    lifetime.free =
        SAFECU_TRY(capture_memory_node(capture, stream, memory.allocation.get(), [&](CUstream on) {
          return api().MemFreeAsync(memory.allocation->memory().address, on);
        }));
    return {};
  };
  return during(run(), "capturing a free");
}

Result<Graph> GraphCapture::end() {
  CaptureState& capture = *SAFECU_TRY(running(*this));
  const Result<void> ended = during(capture.end(), "ending a capture");
  if (capture.running()) return Failure(ended.error());
  // A finished capture must not go on owning the stream and the graph's libraries.
  const Ref<GraphState> graph = std::move(capture.graph);
  capture.stream = {};
  SAFECU_TRY(ended);
  return graph_handle(*graph, capture.body);
}

}  // namespace safecu
