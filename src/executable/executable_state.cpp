#include "executable/executable_state.hpp"

#include "executable/instantiate.hpp"
#include "graph/memory.hpp"
#include "graph/running_capture.hpp"

namespace safecu::detail {
namespace {

/// Whether the driver cannot refuse `next` where it took `old`.
bool has_same_shape(const KernelLaunch& old, const KernelLaunch& next) {
  const LaunchConfig before = old.config();
  const LaunchConfig after = next.config();
  return old.kernel == next.kernel && before.block == after.block &&
         before.shared_bytes == after.shared_bytes && before.cluster == after.cluster;
}

}  // namespace

ExecutableState::ExecutableState(GraphState& source, Checked& checked, Ref<NativeExecutable> native,
                                 const InstantiateOptions& options)
    : GraphFollower(Ref<NativeGraph>::share(&source.graph())),
      options_(options),
      native_(std::move(native)),
      order_(*native_),
      table_(source, order_),
      kept_(&order_),
      sender_(*native_, table_, order_, checked.survey),
      rules_(graph(), checked.survey.fixed, std::move(checked.memory_order)),
      footprint_(checked.footprint) {
  static_cast<void>(definition_.took(graph(), true));
}

ExecutableState::~ExecutableState() {
  graph().detach(*this);
  if (!native_->has_other_refs()) return;
  std::vector<Ref<Resource>> still_needed;
  const auto add = [&](const Holdings& holdings) {
    holdings.for_each_resource([&](Resource& each) { still_needed.push_back(hold(each)); });
  };
  table_.for_each_holdings(add);
  add(kept_);
  native_->take_over(still_needed);
}

Result<ExecutableState::Checked> ExecutableState::read_and_check(GraphState& graph) {
  SAFECU_TRY(graph.graph().check_usable());
  SAFECU_TRY(graph.read_all());
  Checked checked;
  checked.survey = SAFECU_TRY(survey_graph(graph));
  SAFECU_TRY(checked.survey.check_runnable());
  checked.memory_order = SAFECU_TRY(check_graph_memory_uses(graph));
  checked.footprint = SAFECU_TRY(GraphFootprint::of(graph.graph()));
  return checked;
}

Result<Ref<ExecutableState>> ExecutableState::instantiate(GraphState& source,
                                                          const InstantiateOptions& options) {
  Checked checked = SAFECU_TRY(read_and_check(source));
  auto native = make_ref<NativeExecutable>(Ref<NativeGraph>::share(&source.graph()));
  native->device_launch = options.device_launch;
  checked.survey.fixed.has_priorities |= options.use_node_priority;
  std::unique_ptr<Debugger> debugger;
  Debugger::Source debugged;
  if (debug_modes().watches_streams()) [[unlikely]] {
    debugger = SAFECU_TRY(Debugger::create(source.graph()));
    SAFECU_TRY(debugger->prepare(source, debugged));
    debugger->took(debugged, true);
  }
  const Loans::Pause pause = source.pause_loans();
  SAFECU_TRY(instantiate_plain(source, checked.survey, *native));
  auto made =
      Ref<ExecutableState>::adopt(new ExecutableState(source, checked, std::move(native), options));
  SAFECU_TRY(made->sender_.set_up_patching(source, checked.survey, options.batch_updates));
  if (debugger && debugger->progress() != nullptr) made->kept_.add(*debugger->progress());
  made->debugger_ = std::move(debugger);
  made->allow_updates(true);
  source.graph().attach(*made);
  return made;
}

Result<Ref<ExecutableState>> ExecutableState::reinstantiate(GraphState& other) const {
  auto fresh = SAFECU_TRY(instantiate(other, options_));
  fresh->kept_.add(kept_);
  fresh->table_.inherit_fields(table_);
  return fresh;
}

Result<void> ExecutableState::check_whole_update(const NativeGraph& other) const {
  // The update would aim a disabled fill at its target again, and only its node can undo that.
  bool has_stuck_fill = false;
  for (NodeIndex index = 0; native_->scratch != 0 && index < table_.size(); ++index) {
    has_stuck_fill |= table_[index].as<Memset>() != nullptr && !table_.slot(index).enabled &&
                      sender_.plain().node(index) == nullptr;
  }
  const char* reason = nullptr;
  if (options_.batch_updates) {
    reason = "an executable made with batch_updates takes only changes to single nodes";
  } else if (sender_.has_users_nodes() || other.has_device_updatable()) {
    reason = "the driver cannot update with device-updatable nodes on either side";
  } else if (other.context().get() != graph().context().get()) {
    reason = "the graph is of another context";
  } else if (other.green() != graph().green()) {
    reason = "the graph runs on another part of the device";
  } else if (!native_->left_allocated.empty() || !left_allocated(other).empty()) {
    reason = "one of the graphs allocates memory that it does not free";
  } else if (has_stuck_fill) {
    reason = "a disabled fill could not stay so, as its node has been removed or destroyed";
  }
  if (reason == nullptr) return {};
  return fail(Errc::update_refused, reason);
}

Result<void> ExecutableState::update(GraphState& other) {
  if (graph().state() == NativeGraph::State::capturing) SAFECU_TRY(graph().check_usable());
  SAFECU_TRY(check_whole_update(other.graph()));
  Checked checked = SAFECU_TRY(read_and_check(other));
  SAFECU_TRY(rules_.check_graph(checked.survey));
  SAFECU_TRY(sender_.settle());

  Debugger::Source debugged;
  if (debugger_) SAFECU_TRY(debugger_->prepare(other, debugged));
  CUgraphExecUpdateResultInfo info{};
  const Loans::Pause pause = other.pause_loans();
  const CUresult result = api().GraphExecUpdate(native_->handle, other.graph().handle(), &info);
  debugged.marks.reset();
  if (result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) {
    std::size_t count = 0;
    for (NodeIndex index = 0; index < table_.size(); ++index) {
      count += sender_.plain().node(index) != nullptr ? 1 : 0;
    }
    return update_failure(info, other, count);
  }
  SAFECU_TRY(check(result));

  const bool paired = rules_.pairs_with(other.graph());
  if (debugger_) debugger_->took(debugged, paired);
  sender_.plain().all_updated();
  const Ref<NativeGraph> last = definition_.took(other.graph(), paired);
  table_.take_all(other, paired);
  if (rules_.took_graph(std::move(checked.survey.fixed), paired)) table_.assume_own_clusters();
  footprint_ = checked.footprint;
  repeatable_ = false;
  for (NodeIndex index = 0; native_->scratch != 0 && index < table_.size(); ++index) {
    if (table_[index].as<Memset>() != nullptr) sender_.memset_was_set(index);
  }
  settle_if_exposed();
  return {};
}

Result<void> ExecutableState::submit(StreamState& stream, bool launch) {
  if (stream.context().get() != graph().context().get()) [[unlikely]] {
    return fail(Errc::invalid_argument, "the stream is of another context (device ",
                stream.context()->ordinal(), ") than the graph (device ",
                graph().context()->ordinal(), ")");
  }
  SAFECU_TRY(check_same_part("the graph", graph().green(), "the stream", stream.green().get()));
  repeatable_ = false;
  if (sender_.has_lost_change()) [[unlikely]] {
    return fail(Errc::invalid_state,
                "a raw call destroyed a node before its last change was sent, so it would run with "
                "its old values; instantiate again (Graph::remove_node sends the change first)");
  }
  std::array<Ref<Shared>, 2> in_use;  // Making room can run a user's destructor.
  if (!footprint_.empty()) {
    in_use = {Ref<Shared>::share(this), Ref<Shared>::share(&stream)};
    if (!lent_.empty()) SAFECU_TRY(lent_.take_back(table_, order_));
    SAFECU_TRY(footprint_.make_room(stream, *native_));
  }
  {
    Work work(stream);
    SAFECU_TRY(work.begin_launch("the launch or upload of an executable"));
    if (!launch) SAFECU_TRY(work.refuse_capture("an upload cannot be a node"));
    if (!work.capturing()) [[likely]]
      return submit_now(work, launch);
  }
  return during(add_to_capture(stream), "copying it into the stream's capture");
}

Result<void> ExecutableState::add_to_capture(StreamState& stream) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  const Graph copy = graph_handle(*SAFECU_TRY(definition_.to_graph(table_, kept_)));
  NodeSpec spec = SAFECU_TRY(child_spec(0, stream.green().get(), copy));
  RunningCapture capture(stream);
  SAFECU_TRY(capture.begin());
  return capture.add(spec);
}

Result<void> ExecutableState::upload_for_device() {
  if (!options_.device_launch) {
    return fail(Errc::invalid_argument, "the executable was made without device_launch");
  }
  SAFECU_TRY(sender_.settle());
  return on_private_stream([&](CUstream on) { return api().GraphUpload(native_->handle, on); });
}

Result<void> ExecutableState::submit_now(Work& work, bool launch) {
  // The driver would add the stream to that capture, and run nothing.
  bool awaits = false;
  Result<bool> in_capture = false;
  table_.for_each_holdings([&](const Holdings& holdings) {
    holdings.awaited().for_each([&](const EventState& event) {
      awaits = true;
      if (launch && in_capture == false) in_capture = event.is_in_running_capture();
    });
  });
  if (SAFECU_TRY(std::move(in_capture))) {
    return fail(Errc::invalid_state, "a node waits for an event of a running capture");
  }

  SAFECU_TRY(sender_.submit(work, launch));
  repeatable_ = launch && !awaits && sender_.last_launch_repeats() && streams_give_context();
  if (!footprint_.empty() && sender_.plain().may_upload()) {
    footprint_.note_mapped(work.context(), native_->launched && !native_->left_allocated.empty());
  }
  return {};
}

Result<void> ExecutableState::launch_watched(const Stream& stream) {
  const auto self = Ref<ExecutableState>::share(this);  // The user's hook may drop it.
  const Ref<StreamState> on = SAFECU_TRY(held(Access::state(stream), "Stream"));
  return watched(
      stream, [&] { return launch(*on); },
      [&] { return debugger_->describe_launch(table_, graph()); });
}

// The changes have been accepted, so a failure here is not their caller's. They stay staged for the
// next launch that safecu makes.
void ExecutableState::settle_if_exposed() noexcept {
  if (!exposed_) return;
  Result<void> sent = sender_.settle();
  if (!sent) sent = sender_.settle();
  if (sent) return;
  report_drop_error(
      fail_in(sent.error(), "sending changes to an executable's native_handle").value());
}

void ExecutableState::expose() noexcept {
  if (exposed_ || !may_call_driver()) return;
  exposed_ = true;
  definition_.executable_exposed();
  allow_updates(false);
  sender_.stop_patching("native_handle() was called");
  settle_if_exposed();
}

void ExecutableState::allow_updates(bool allowed) {
  table_.allow_fast_path(allowed && !exposed_ ? &graph() : nullptr);
}

void ExecutableState::node_removed(NodeIndex index) {
  if (index >= table_.size()) return;
  if (table_.slot(index).generation != 0) sender_.node_removed(index);
  table_.slots()[index].generation = 0;
  repeatable_ = false;
}

Result<NodeIndex> ExecutableState::index_of(const NodeId& node) const {
  const NodeIndex index = SAFECU_TRY(GraphFollower::index_of(node));
  if (index < table_.size() && table_.slot(index).generation == node.generation) return index;
  return fail(Errc::not_found, "the node was added after this executable was made");
}

Result<void> ExecutableState::keep(std::span<const Ref<Resource>> resources) {
  for (const Ref<Resource>& resource : resources) kept_.add(*resource);
  return {};
}

Result<void> ExecutableState::check_graph_memory(NodeIndex index, const Resource& memory) const {
  const auto is_it = [&](const ResourceAccess& access) {
    return &resource_of(access) == &memory && access.origin != Origin::found;
  };
  if (std::ranges::any_of(table_[index].accesses, is_it)) return {};
  return rules_.check_graph_memory(index, memory);
}

Result<void> ExecutableState::write_arg(NodeIndex index, const Operation& old,
                                        const ArgWrite& write) {
  if (exposed_) return GraphFollower::write_arg(index, old, write);
  table_.stage_arg(index, write);
  return {};
}

Result<void> ExecutableState::write_grid(NodeIndex index, const Operation& old, const Dim3& grid) {
  if (exposed_) return GraphFollower::write_grid(index, old, grid);
  table_.stage_grid(index, grid);
  return {};
}

Result<void> ExecutableState::replace_launch(NodeIndex index, Operation& next) {
  const KernelLaunch& old = table_.launch(index);
  auto& launch = std::get<KernelLaunch>(next.action);
  SAFECU_TRY(rules_.check_launch(sender_.plain().node(index), old, launch));
  LaunchConfig config = launch.config();  // The node keeps its edges.
  config.programmatic_stream_serialization = old.config().programmatic_stream_serialization;
  launch.packed_config = config;

  if (!exposed_ && !table_.slot(index).users_patch && has_same_shape(old, launch)) {
    // A raw call may have lowered the limit.
    SAFECU_TRY(with_shared_limit(launch, [] { return Result<void>(); }));
    table_.stage_launch(index, next);
    return {};
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(launch.context->native()));
  SAFECU_TRY(sender_.send_launch(index, launch));
  rules_.took_launch(old, launch);
  definition_.node_was_set(index, CU_GRAPH_NODE_TYPE_KERNEL);
  const Holdings::Removed removed = table_.set(index, next);
  return {};
}

Result<void> ExecutableState::replace_node(NodeIndex index, NodeSpec& spec) {
  const Nested* child = spec.operation.nested();
  if (child != nullptr) SAFECU_TRY(rules_.check_child(table_[index].nested(), *child));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  SAFECU_TRY(sender_.send_node(index, spec.params));
  definition_.node_was_set(index, spec.params.type);
  if (child != nullptr) rules_.took_child(table_[index].nested(), *child);
  const Holdings::Removed removed = table_.set(index, spec.operation);
  repeatable_ = false;
  if (spec.operation.as<Memset>() == nullptr) return {};
  sender_.memset_was_set(index);
  settle_if_exposed();
  return {};
}

Result<NodeIndex> ExecutableState::index_for_enabling(const NodeId& node) const {
  const NodeIndex index = SAFECU_TRY(index_of(node));
  const NodeKind kind = graph().nodes[index].kind;
  if (kind == NodeKind::kernel || kind == NodeKind::copy || kind == NodeKind::fill) return index;
  return fail(Errc::not_supported, "only kernel, copy and fill nodes can be disabled, and this ",
              "one's kind is ", to_string(kind));
}

Result<void> ExecutableState::set_enabled(const NodeId& node, bool enabled) {
  const NodeIndex index = SAFECU_TRY(index_for_enabling(node));
  const NativeGraph::Node& entry = graph().nodes[index];
  SAFECU_TRY(check_enabling(entry, index, enabled, table_, sender_.plain()));
  const bool is_fill = entry.kind == NodeKind::fill;
  if (is_fill && table_.slot(index).enabled == enabled) return {};
  // The driver may refuse a fill another target, so it is asked now. A copy that cannot be uploaded
  // must be disabled before any update of it.
  if (!exposed_ && !is_fill && (entry.kind != NodeKind::copy || sender_.plain().may_upload())) {
    sender_.stage_enabled(index, enabled);
    return {};
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  return sender_.send_enabled(index, enabled);
}

Result<bool> ExecutableState::is_enabled(const NodeId& node) const {
  return table_.slot(SAFECU_TRY(index_for_enabling(node))).enabled;
}

}  // namespace safecu::detail
