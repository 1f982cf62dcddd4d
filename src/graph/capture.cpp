#include <safecu/graph/capture.hpp>
#include <thread>
#include <unordered_set>

#include "graph/graph_state.hpp"

namespace safecu {
namespace detail {

/// A resource, so that a capture dropped in a host callback is discarded by the drop path.
class CaptureState final : public Resource {
 public:
  CaptureState(Ref<StreamState> origin, Ref<GraphState> target, BodyIndex target_body,
               CaptureMode mode, bool existing)
      : Resource(origin->context()),
        stream(std::move(origin)),
        graph(std::move(target)),
        body(target_body),
        mode_(mode),
        existing_(existing) {}

  Result<void> begin(Dependencies dependencies);
  Result<void> end();

  /// Enters the context of `on`, which must be part of this capture.
  Result<CaptureInfo> info(StreamState& on, Scope& scope) const;
  Result<std::vector<NodeIndex>> last_nodes(StreamState& on);
  bool logs() const { return static_cast<bool>(log_); }
  bool running() const { return running_; }

  Ref<StreamState> stream;
  Ref<GraphState> graph;
  const BodyIndex body;

 private:
  CUgraph native() const { return graph->graph().bodies[body].native; }
  CUresult release() noexcept override;
  Result<void> finish(bool keep);
  Result<bool> join_everything(std::vector<CUgraphNode>& added, bool check_joined);
  void take_log();
  void remove(const std::vector<CUgraphNode>& added);

  const CaptureMode mode_;
  const bool existing_;
  const std::thread::id thread_ = std::this_thread::get_id();
  bool running_ = false;
  int priority_ = 0;     // The first stream's.
  Ref<CaptureLog> log_;  // Null for a borrowed graph, which holds resources like any foreign one.
  std::unordered_set<CUgraphNode> nodes_before_;
};

Result<void> CaptureState::begin(Dependencies dependencies) {
  if (mode_ != CaptureMode::global && mode_ != CaptureMode::this_thread &&
      mode_ != CaptureMode::relaxed) {
    return fail(Errc::invalid_argument, static_cast<int>(mode_), " is not a CaptureMode");
  }
  if (stream->native() == CU_STREAM_LEGACY) {
    return fail(Errc::not_supported, "the legacy default stream cannot be captured");
  }
  if (graph->graph().context().get() != context().get()) {
    return fail(Errc::invalid_argument, "the stream is of another context (device ",
                context()->ordinal(), ") than the graph (device ",
                graph->graph().context()->ordinal(), ")");
  }
  Scope scope;
  SAFECU_TRY(scope.enter(context()->native()));
  if (SAFECU_TRY(is_capturing(stream->native()))) {
    return fail(Errc::invalid_state, "the stream is capturing already");
  }
  const auto after = SAFECU_TRY(graph->resolve(body, dependencies));
  if (existing_) {
    const auto nodes = SAFECU_TRY(native_nodes(native()));
    nodes_before_.insert(nodes.begin(), nodes.end());
    SAFECU_TRY(graph->graph().settle_executables());
  }
  SAFECU_TRY(check(api().StreamGetPriority(stream->native(), &priority_), "reading a priority"));
  // What is dropped during the capture can then still be released after the work before it.
  SAFECU_TRY(stream->timeline().mark());
  stream->timeline().set_in_our_capture(true);
  const CUresult result =
      api().StreamBeginCaptureToGraph(stream->native(), native(), after.data(), nullptr,
                                      after.size(), static_cast<CUstreamCaptureMode>(mode_));
  if (result != CUDA_SUCCESS) stream->timeline().set_in_our_capture(false);
  SAFECU_TRY(check(result));
  if (graph->graph().owned()) log_ = CaptureLog::open(native(), graph->graph().id, body != 0);
  graph->graph().set_state(NativeGraph::State::capturing);
  running_ = true;
  return {};
}

Result<CaptureInfo> CaptureState::info(StreamState& on, Scope& scope) const {
  SAFECU_TRY(scope.enter(on.context()->native()));
  const CaptureInfo found = SAFECU_TRY(capture_info(on.native()));
  if (found.graph == native()) return found;
  return fail(Errc::invalid_argument, "the stream is not part of this capture");
}

Result<std::vector<NodeIndex>> CaptureState::last_nodes(StreamState& on) {
  Scope scope;
  std::vector<NodeIndex> indices;
  for (const CUgraphNode node : SAFECU_TRY(info(on, scope)).last_nodes) {
    indices.push_back(SAFECU_TRY(graph->graph().find_or_add(node, body)));
  }
  return indices;
}

/// The driver destroys the graph of a capture that ends with a stream not joined. A user's graph
/// must survive that, so the first stream is made to follow all new nodes. The result says whether
/// it did so already.
Result<bool> CaptureState::join_everything(std::vector<CUgraphNode>& added, bool check_joined) {
  const auto now = capture_info(stream->native());
  if (!now && now.error().code() == Errc::capture_invalidated) return true;  // Too late.
  const std::span<const CUgraphNode> last = SAFECU_TRY(now).last_nodes;
  const std::vector<CUgraphNode> ends(last.begin(), last.end());
  added = SAFECU_TRY(native_nodes(native()));
  std::erase_if(added, [&](CUgraphNode node) { return nodes_before_.contains(node); });
  if (added.empty()) return true;
  if (check_joined) {
    const Reach before(SAFECU_TRY(native_edges(native())), Reach::Direction::backward);
    if (before.first_missed(ends, added) == nullptr) return true;
  }
  SAFECU_TRY(check(api().StreamUpdateCaptureDependencies(
      stream->native(), added.data(), nullptr, added.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES)));
  return false;
}

void CaptureState::take_log() {
  graph->has_unlisted = graph->has_added_edges = true;
  if (priority_ != 0) graph->captured_priorities.push_back(priority_);
  NativeGraph& nodes = graph->graph();
  for (CaptureLog::Entry& entry : log_ ? log_->take() : std::vector<CaptureLog::Entry>()) {
    auto* call = std::any_cast<KernelCall>(&entry.detail);
    NodeIndex index = entry.node != nullptr ? nodes.find(entry.node) : no_node;
    if (index == no_node && entry.node != nullptr) {
      index = call != nullptr
                  ? nodes.add(entry.node, NodeKind::kernel, CU_GRAPH_NODE_TYPE_KERNEL, body)
                  : nodes.find_or_add(entry.node, body).value_or(no_node);
    }
    graph->contents.resize(nodes.nodes.size());
    if (index != no_node) {
      graph->contents[index].holds = std::move(entry.holds);
      if (call != nullptr) graph->contents[index].call = std::move(*call);
      continue;
    }
    graph->kept.insert(graph->kept.end(), entry.holds.begin(), entry.holds.end());
    if (call != nullptr) graph->kept.push_back({call->owner->code()});
  }
  graph->contents.resize(nodes.nodes.size());
}

void CaptureState::remove(const std::vector<CUgraphNode>& added) {
  for (const CUgraphNode node : added) {
    if (!undo([&] { return api().GraphDestroyNode(node); }, "discarding a captured node")) {
      return graph->graph().set_state(NativeGraph::State::damaged);
    }
    if (const NodeIndex index = graph->graph().find(node); index != no_node) graph->forget(index);
  }
}

Result<void> CaptureState::finish(bool keep) {
  std::vector<CUgraphNode> added;
  const bool joined = !existing_ || SAFECU_TRY(join_everything(added, keep));
  CUgraph ended = nullptr;
  const CUresult result = api().StreamEndCapture(stream->native(), &ended);
  if (result != CUDA_SUCCESS && is_capturing(stream->native()).value_or(false)) {
    return check(result);  // Nothing has happened, and it can be tried again.
  }
  running_ = false;
  stream->timeline().set_in_our_capture(false);
  if (log_) log_->close();
  if (result != CUDA_SUCCESS) {
    graph->graph().set_state(NativeGraph::State::destroyed);
    if (body != 0) {
      report_drop_error(Status(Errc::capture_invalidated,
                               "leaking a graph: the driver has destroyed one of its conditional "
                               "bodies, and would crash destroying the rest"));
    }
    log_ = {};
    return keep ? check(result) : Result<void>();
  }
  if (keep && joined) take_log();
  graph->contents.resize(graph->graph().nodes.size());
  graph->graph().set_state(NativeGraph::State::usable);
  if (keep && joined) {
    graph->lend_new_contents();
  } else {
    remove(added);
  }
  log_ = {};
  if (joined || !keep) return {};
  return check(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

Result<void> CaptureState::end() {
  if ((mode_ != CaptureMode::relaxed || stream->native() == CU_STREAM_PER_THREAD) &&
      thread_ != std::this_thread::get_id()) {
    return fail(Errc::invalid_state, "only the thread that began it can end it");
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context()->native()));
  return finish(true);
}

CUresult CaptureState::release() noexcept {
  if (!running_) return CUDA_SUCCESS;
  // On any other thread that handle means another stream.
  if (stream->native() == CU_STREAM_PER_THREAD && thread_ != std::this_thread::get_id()) {
    return CUDA_ERROR_NOT_READY;
  }
  const Result<void> finished = finish(false);
  if (finished) return CUDA_SUCCESS;
  if (finished.error().code() == Errc::context_lost && log_) log_->close();
  return finished.error().driver_code();
}

}  // namespace detail

using namespace detail;

namespace {

Result<GraphCapture> begin_capture(const Stream& stream, Graph* existing, Dependencies dependencies,
                                   CaptureMode mode) {
  StreamState* origin = SAFECU_TRY(state_of(stream));
  Ref<GraphState> graph;
  BodyIndex body = 0;
  if (existing != nullptr) {
    serve_drops();
    Scope scope;
    const OpenGraph target = SAFECU_TRY(open(*existing, scope));
    graph = Ref<GraphState>::share(target.state);
    body = target.body;
  } else {
    graph = SAFECU_TRY(GraphState::create(origin->context()));
  }
  auto capture = make_ref<CaptureState>(Ref<StreamState>::share(origin), std::move(graph), body,
                                        mode, existing != nullptr);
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
  if (!capture.logs() || capture.body != 0 || on.context().get() != capture.context().get()) {
    return fail(Errc::not_supported,
                "graph memory cannot be captured in a conditional body, in a borrowed graph or on "
                "another device than the graph's");
  }
  Work work(on);
  SAFECU_TRY(work.begin());
  if (memory != nullptr) SAFECU_TRY(work.retain(*memory));
  SAFECU_TRY(check(queue(on.native())));
  work.queued();
  // The node is there now, so its loss to the bookkeeping must not come from one failed query.
  auto node = only_last_node(capture, on);
  if (!node) node = only_last_node(capture, on);
  const GraphNode added = SAFECU_TRY(std::move(node));
  return Access::state(added).index;
}

}  // namespace

Result<GraphCapture> GraphCapture::begin(const Stream& stream, CaptureMode mode) {
  return during(begin_capture(stream, nullptr, {}, mode), "beginning a capture");
}

Result<GraphCapture> GraphCapture::begin(const Stream& stream, Graph& graph,
                                         Dependencies dependencies, CaptureMode mode) {
  return during(begin_capture(stream, &graph, dependencies, mode), "beginning a capture");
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
