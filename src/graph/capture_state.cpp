#include "graph/capture_state.hpp"

#include <unordered_set>

#include "graph/edges.hpp"

namespace safecu::detail {
namespace {

Failure not_in_capture() {
  return fail(Errc::invalid_argument, "the stream is not part of this capture");
}

}  // namespace

Result<void> CaptureState::check_beginning() const {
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
  return {};
}

Result<void> CaptureState::begin(Dependencies dependencies) {
  SAFECU_TRY(check_beginning());
  Scope scope;
  SAFECU_TRY(scope.enter(context()->native()));
  Split split;
  SAFECU_TRY(split.add(stream->timeline(), "the beginning of a capture"));
  if (SAFECU_TRY(is_capturing(stream->native()))) {
    return fail(Errc::invalid_state, "the stream is capturing already");
  }
  SAFECU_TRY(check(api().StreamGetPriority(stream->native(), &priority_), "reading a priority"));
  // What is dropped during the capture can then still be released after the work before it.
  SAFECU_TRY(stream->timeline().ensure_event());
  auto lock = outer_ ? outer_->lock() : std::unique_lock<std::mutex>();
  NativeGraph& known = graph->graph();
  if (known.state() == NativeGraph::State::destroyed) SAFECU_TRY(known.check_usable());
  SAFECU_TRY(
      check_same_part("the graph", known.bodies[body].green, "the stream", stream->green().get()));
  if (existing_ && !is_nested_) {
    SAFECU_TRY(graph->list_all());  // So that the new nodes can be told from the old.
    SAFECU_TRY(known.warn_followers());
  }
  SAFECU_TRY(graph->resolve(body, dependencies));
  const std::vector<CUgraphNode>& after = graph->resolved();
  stream->timeline().set_in_our_capture(true);
  const CUresult result =
      api().StreamBeginCaptureToGraph(stream->native(), native(), after.data(), nullptr,
                                      after.size(), static_cast<CUstreamCaptureMode>(mode_));
  if (result != CUDA_SUCCESS) stream->timeline().set_in_our_capture(false);
  SAFECU_TRY(check(result));
  captured().clear();
  known.set_state(NativeGraph::State::capturing);
  watch_.emplace(stream->timeline());
  if (!known.owned() && known.exposed) {
    watch_->widen();
  } else {
    const auto origin = Ref<Timeline>::share(&stream->timeline());
    recorder_ =
        make_ref<GraphRecorder>(Recorder::Target{native(), known.id, body != 0, origin, priority_,
                                                 outer_ ? outer_->target.outermost : origin,
                                                 &graph->operations().holdings()},
                                *graph, body, *watch_, reuses_);
    if (!lock) lock = lock_recorder();
    recorder_->open();
  }
  running_ = true;
  return {};
}

Result<CaptureInfo> CaptureState::info(StreamState& on, Scope& scope) const {
  SAFECU_TRY(scope.enter(on.context()->native()));
  const CaptureInfo found = SAFECU_TRY(capture_info(on.native()));
  if (found.graph == native()) return found;
  return not_in_capture();
}

std::unique_lock<std::mutex> CaptureState::lock_recorder() const {
  return recorder_ ? recorder_->lock() : std::unique_lock<std::mutex>();
}

Result<std::vector<NodeIndex>> CaptureState::indices_of(std::span<const CUgraphNode> nodes,
                                                        BodyIndex in) {
  NativeGraph& known = graph->graph();
  std::vector<NodeIndex> indices;
  for (const CUgraphNode node : nodes) {
    const bool is_last = !captured().empty() && known.nodes[captured().back()].native == node;
    indices.push_back(is_last ? captured().back() : SAFECU_TRY(known.find_or_add(node, in)));
  }
  return indices;
}

Result<std::vector<NodeIndex>> CaptureState::last_nodes(StreamState& on) {
  Scope scope;
  SAFECU_TRY(scope.enter(on.context()->native()));
  const auto lock = lock_recorder();
  const CaptureInfo found = SAFECU_TRY(capture_info(on.native()));
  const auto& bodies = graph->graph().bodies;
  for (auto in = static_cast<BodyIndex>(bodies.size()); found.active && in-- > body;) {
    if (bodies[in].native == found.graph) return indices_of(found.last_nodes, in);
  }
  return not_in_capture();
}

Result<std::vector<NodeIndex>> CaptureState::last_nodes_during(const Work& work) {
  return indices_of(SAFECU_TRY(capture_info(work.native())).last_nodes, body);
}

/// Whether each captured node is one of `ends`, or comes before one.
Result<bool> CaptureState::all_lead_to(std::span<const NodeIndex> ends) {
  NativeGraph& known = graph->graph();
  std::unordered_set<NodeIndex> missing(captured().begin(), captured().end());
  std::erase_if(missing, [&](NodeIndex node) { return known.nodes[node].generation == 0; });
  std::vector<NodeIndex> open(ends.begin(), ends.end());
  while (!open.empty()) {
    const NodeIndex node = open.back();
    open.pop_back();
    if (missing.erase(node) == 0) continue;
    for (const NativeGraph::Edge& edge : SAFECU_TRY(edges_into(known, node))) {
      open.push_back(edge.from);
    }
  }
  return missing.empty();
}

/// The driver destroys the graph of a capture that ends with a stream not joined. A user's graph
/// must survive that, so the first stream is made to follow all new nodes. The result says whether
/// it did so already. Afterwards, every new node has an index.
Result<bool> CaptureState::join_everything(bool check_joined) {
  if (recorder_ && recorder_->has_seen_a_whole_line()) return true;
  const auto now = capture_info(stream->native());
  if (!now && now.error().code() == Errc::capture_invalidated) return true;  // Too late.
  const std::vector<NodeIndex> ends = SAFECU_TRY(indices_of(SAFECU_TRY(now).last_nodes, body));
  NativeGraph& known = graph->graph();
  if (known.exposed || SAFECU_TRY(native_node_count(native())) != known.bodies[body].node_count) {
    SAFECU_TRY(graph->list(body));
  }
  if (captured().empty() || (check_joined && SAFECU_TRY(all_lead_to(ends)))) return true;
  std::vector<CUgraphNode> added;
  added.reserve(captured().size());
  for (const NodeIndex index : captured()) added.push_back(known.nodes[index].native);
  keep_distinct(added, std::identity());
  std::erase(added, nullptr);
  SAFECU_TRY(check(api().StreamUpdateCaptureDependencies(
      stream->native(), added.data(), nullptr, added.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES)));
  return false;
}

Result<void> CaptureState::read_others_nodes() {
  NativeGraph& known = graph->graph();
  if (!existing_ && SAFECU_TRY(native_node_count(native())) != known.bodies[body].node_count) {
    SAFECU_TRY(graph->list(body));
  }
  std::vector<Ref<Resource>> named;
  for (const NodeIndex index : RecycledVector<NodeIndex>(captured())) {
    if (known.nodes[index].generation == 0 ||
        graph->operations()[index].as<std::monostate>() == nullptr)
      continue;
    const Operation& operation = *SAFECU_TRY(graph->read(index));
    if (!recorder_) std::ranges::move(resources_of(operation), std::back_inserter(named));
  }
  // Only a user object makes a borrowed graph's own executables keep them.
  if (!named.empty()) SAFECU_TRY(give_to_graph(native(), std::move(named)));
  return {};
}

/// The buffers that other code's nodes point into may be dropped as soon as the capture has ended.
void CaptureState::hold_what_others_name() {
  const Result<void> read = read_others_nodes();
  if (read) return;
  const std::vector<Ref<Resource>> all = AddressIndex::Reader().all();
  for (const Ref<Resource>& each : all) {
    if (each->graph() == 0) graph->add_kept(each);
  }
  report_drop_error(
      fail_in(read.error(),
              "a graph keeps every buffer whose address was taken, as its nodes cannot be read")
          .value());
}

void CaptureState::keep_nodes() {
  if (!existing_ && !recorder_->has_seen_a_whole_line()) graph->has_unlisted = true;
  if (is_shared()) graph->has_added_edges = true;
  if (recorder_) {
    for (const Ref<Resource>& each : recorder_->kept) graph->add_kept(each);
  }
  if (!is_nested_) graph->lend_new_resources();
}

void CaptureState::discard_nodes() {
  NativeGraph& known = graph->graph();
  for (const NodeIndex index : std::exchange(captured(), {})) {
    const CUgraphNode node = known.nodes[index].native;
    if (node == nullptr) continue;
    if (existing_ && known.state() == NativeGraph::State::usable &&
        !undo([&] { return api().GraphDestroyNode(node); }, "discarding a captured node")) {
      known.set_state(NativeGraph::State::damaged);
    }
    graph->forget(index);
  }
}

void CaptureState::settle_graph(bool survives, bool keep) {
  NativeGraph& known = graph->graph();
  if (keep) {
    graph->reader.note_captured_priority(priority_);
    if (is_shared()) hold_what_others_name();
  }
  if (!survives || !is_nested_) {
    known.set_state(survives ? NativeGraph::State::usable : NativeGraph::State::destroyed);
  }
  keep ? keep_nodes() : discard_nodes();
}

Result<void> CaptureState::finish(bool keep) {
  auto lock = lock_recorder();
  if (recorder_ && recorder_->open_conditionals != 0) {
    return Failure(Status(Errc::invalid_state, "a conditional body in it is still being captured",
                          CUDA_ERROR_NOT_READY));
  }
  const std::optional<Status> spoiled_by = recorder_ ? recorder_->spoiled_by : std::nullopt;
  const bool joined = !existing_ || SAFECU_TRY(join_everything(keep));
  CUgraph ended = nullptr;
  const CUresult result = api().StreamEndCapture(stream->native(), &ended);
  if (result != CUDA_SUCCESS && is_capturing(stream->native()).value_or(false)) {
    return check(result);  // Nothing has happened, and it can be tried again.
  }
  running_ = false;
  stream->timeline().set_in_our_capture(false);
  if (recorder_) recorder_->close();
  if (!is_nested_) lock = {};  // Other threads may go on adding to an outer capture.

  const bool survives =
      result == CUDA_SUCCESS && graph->graph().state() != NativeGraph::State::destroyed;
  settle_graph(survives, survives && (is_nested_ || (keep && joined && !spoiled_by)));
  lock = {};
  recorder_ = {};
  watch_.reset();
  if (result != CUDA_SUCCESS && body != 0) {
    report_drop_error(Status(Errc::capture_invalidated,
                             "leaking a graph: the driver has destroyed one of its conditional "
                             "bodies, and would crash destroying the rest"));
  }
  if (!keep) return {};
  SAFECU_TRY(check(survives && !joined ? CUDA_ERROR_STREAM_CAPTURE_UNJOINED : result));
  if (!spoiled_by) return {};
  return fail(Errc::capture_invalidated, "a node in it is half made: ", spoiled_by->message());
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
  return finished ? CUDA_SUCCESS : finished.error().driver_code();
}

// It is still open if the context was lost before the capture could end.
CaptureState::~CaptureState() {
  const auto lock = lock_recorder();
  if (recorder_) recorder_->close();
}

}  // namespace safecu::detail
