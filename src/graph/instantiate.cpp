// Making an executable, and updating it from a whole graph.
#include <safecu/resource/drop.hpp>

#include "graph/executable_state.hpp"
#include "graph/graph_state.hpp"
#include "launch/local_memory.hpp"

namespace safecu::detail {
namespace {

constexpr Dim3 some_cluster{2};

/// Whether the driver declined, as opposed to failing.
bool declined(const Status& error) {
  return error.code() == Errc::not_supported || error.code() == Errc::invalid_argument ||
         error.code() == Errc::invalid_image ||
         error.driver_code() == CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
         error.driver_code() == CUDA_ERROR_JIT_COMPILATION_DISABLED;
}

const char* refusal(CUgraphExecUpdateResult result) {
  switch (result) {
    case CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED:
      return "the topology differs";
    case CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED:
      return "the kind of node differs";
    case CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED:
    case CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE:
      return "the kernel changes in a way that the driver cannot apply";
    case CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED:
      return "the parameters change in a way that the driver cannot apply";
    case CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED:
      return "the launch attributes differ";
    default:
      return "the driver cannot update such a node";
  }
}

Result<Survey> read_and_check(GraphState& graph) {
  SAFECU_TRY(graph.read_all());
  SAFECU_TRY(graph.check_memory());
  Survey survey = SAFECU_TRY(graph.survey());
  SAFECU_TRY(survey.check_runnable());
  return survey;
}

}  // namespace

ExecutableState::ExecutableState(Ref<NativeGraph> source, const InstantiateOptions& options)
    : Updatable(source),
      options_(options),
      native_(make_ref<NativeExecutable>(std::move(source))) {}

ExecutableState::~ExecutableState() {
  graph().detach(*this);
  const bool outlasted = native_->has_other_refs();
  std::vector<Ref<Resource>> still_needed;
  const auto hand_on = [&](Resource& resource) {
    let_go(resource);
    if (outlasted) still_needed.push_back(Ref<Resource>::share(&resource));
  };
  for (const Content& content : contents) content.for_each_resource(hand_on);
  for (const Content& content : unpaired_) content.for_each_resource(hand_on);
  for (const Hold& each : kept_) hand_on(*each.resource);
  if (outlasted) native_->take_over(still_needed);
}

Result<CUgraphExec> ExecutableState::create_native(CUgraph from, GraphState& source) {
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  if (survey_.fixed.has_priorities) params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  if (!native_->left_allocated.empty()) {
    params.flags |= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  }
  CUgraphExec handle = nullptr;
  CUresult result = api().GraphInstantiateWithParams(&handle, from, &params);
  const bool refused = result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE;
  const bool one_at_a_time = refused && from == graph().handle() && !source.check_clonable();
  // The executable or clone that stands in the way may be in the queue.
  if (one_at_a_time && graph().executables().empty()) {
    static_cast<void>(collect());
    result = api().GraphInstantiateWithParams(&handle, from, &params);
  }
  if (result == CUDA_SUCCESS) return handle;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    return driver_failure(result, {local_memory_note(survey_.largest_frame, *graph().context())});
  }
  if (one_at_a_time && !graph().executables().empty()) {
    return Failure(Status(Errc::not_supported,
                          "a graph with allocate, conditional or device-updatable nodes cannot "
                          "have a second executable",
                          result));
  }
  if (result == CUDA_ERROR_NOT_SUPPORTED && graph().has(NodeKind::conditional)) {
    return driver_failure(result, {"a graph with conditional nodes cannot be instantiated while a "
                                   "clone or child node that was made from it earlier exists"});
  }
  if (params.result_out == CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE) {
    return driver_failure(result, {"the graph has a structure that the driver cannot run"});
  }
  if (!source.unused_conditions.empty()) return driver_failure(result, {"a condition has no node"});
  const bool located = params.hErrNode_out != nullptr && from == graph().handle();
  return driver_failure(result, {located ? source.describe(params.hErrNode_out) : ""});
}

/// The mark for patching cannot be taken off, so a private clone gets it.
Result<void> ExecutableState::create_marked(GraphState& source) {
  SAFECU_TRY(source.check_clonable());
  if (!may_upload()) return fail(Errc::not_supported, "the graph has a launch_completion edge");
  CUgraph copy = nullptr;
  SAFECU_TRY(check(api().GraphClone(&copy, graph().handle()), "cloning the graph"));
  auto clone = make_ref<NativeGraph>(graph().context(), copy, true);
  Copy marked = plain_;
  std::vector<CUgraphDeviceNode> device_nodes(slots_.size());
  std::size_t patchable = 0;
  for (NodeIndex index = 0; index < slots_.size(); ++index) {
    CUgraphNode& node = marked.nodes[index];
    if (node == nullptr) continue;
    SAFECU_TRY(check(api().GraphNodeFindInClone(&node, node, copy)));
    if (source.contents[index].call.context.get() != graph().context().get()) continue;
    Result<CUgraphDeviceNode> device_node = mark_updatable(node);
    if (!device_node && declined(device_node.error())) continue;
    device_nodes[index] = SAFECU_TRY(std::move(device_node));
    ++patchable;
  }
  if (patchable == 0) return fail(Errc::not_supported, "the graph has no kernel node to patch");
  auto patcher = SAFECU_TRY(Patcher::create(graph().context(), patchable));
  marked.handle = SAFECU_TRY(create_native(copy, source));

  native_->marked_handle = marked.handle;
  native_->clone = std::move(clone);
  native_->heavy = true;
  marked_ = std::move(marked);
  for (Copy* each : {&plain_, &marked_}) each->behind.reserve(slots_.size());
  for (NodeIndex index = 0; index < slots_.size(); ++index) {
    slots_[index].device_node = device_nodes[index];
  }
  patcher_ = std::move(patcher);
  batching_.active = true;
  batching_.reason = text(patchable, " kernel nodes can be patched on the GPU");
  return {};
}

/// Where the driver declines to patch, the host sends all changes.
Result<void> ExecutableState::set_up_patching(GraphState& source, std::size_t users_nodes) {
  batching_.reason = "batch_updates was not asked for";
  if (options_.batch_updates) {
    Result<void> batched = create_marked(source);
    if (!batched && !declined(batched.error())) return batched;
    if (!batched) batching_.reason = batched.error().message();
  }
  if (users_nodes == 0) return {};
  auto patcher = Patcher::create(graph().context(), users_nodes);
  if (patcher || !declined(patcher.error())) patcher_ = SAFECU_TRY(std::move(patcher));
  // A patch before the first upload is silently lost, and the user's kernels may come at any time.
  return on_private_stream([&](CUstream on) { return api().GraphUpload(native_->handle, on); });
}

Result<Ref<ExecutableState>> ExecutableState::instantiate(GraphState& source,
                                                          const InstantiateOptions& options) {
  NativeGraph& graph = source.graph();
  auto made = make_ref<ExecutableState>(Ref<NativeGraph>::share(&graph), options);
  ExecutableState& self = *made;
  NativeExecutable& native = *self.native_;
  self.survey_ = SAFECU_TRY(read_and_check(source));
  self.footprint_ = SAFECU_TRY(GraphFootprint::of(graph));
  self.fills_ = SAFECU_TRY(self.read_fills());
  native.left_allocated = left_allocated(graph);

  self.slots_.resize(graph.nodes.size());
  self.slot_count_ = graph.nodes.size();
  self.prepared_.resize(graph.nodes.size());
  self.changed_.resize(graph.nodes.size());
  self.plain_.told.resize(graph.nodes.size());
  self.plain_.nodes.resize(graph.nodes.size());
  std::size_t users_nodes = 0;
  for (NodeIndex index = 0; index < graph.nodes.size(); ++index) {
    const NativeGraph::Node& node = graph.nodes[index];
    Slot& slot = self.slots_[index];
    slot.generation = node.generation;
    self.plain_.nodes[index] = node.native;
    slot.device_node = node.device_node;
    slot.users_patch = node.device_node != nullptr;
    users_nodes += slot.users_patch ? 1 : 0;
  }
  self.has_users_nodes_ = users_nodes != 0;
  self.allocates_ = graph.has(NodeKind::allocate);
  if (self.has_users_nodes_ && !self.may_upload()) {
    return fail(Errc::not_supported,
                "device-updatable nodes need an upload, in which the driver can crash over the "
                "graph's launch_completion edge (use a programmatic or full edge)");
  }

  const Loans::Pause pause = source.pause_loans();
  self.plain_.handle = native.handle = SAFECU_TRY(self.create_native(graph.handle(), source));
  native.heavy = !source.check_clonable();
  add_code(source.contents, native.code);
  SAFECU_TRY(self.set_up_patching(source, users_nodes));

  self.first_structure_ = graph.structure;
  self.take_contents(source, true);
  self.allow_updates(true);
  graph.attach(self);
  return made;
}

/// If not `paired`, nobody knows which of `source`'s nodes each of ours has taken its values from.
void ExecutableState::take_contents(const GraphState& source, bool paired) {
  std::vector<Content> old = std::exchange(unpaired_, {});
  old.reserve(old.size() + contents.size());
  for (Content& content : contents) {
    Content blank;
    blank.call.context = content.call.context;
    blank.call.config = content.call.config;  // For the attributes, which no update changes.
    blank.call.required_cluster = content.call.required_cluster;
    blank.call.inherited_priority = content.call.inherited_priority;
    if (content.nested)
      blank.nested = std::make_shared<Nested>(Nested{{}, content.nested->survey, 1, {}, {}});
    old.push_back(std::exchange(content, std::move(blank)));
  }
  (paired ? contents : unpaired_) = source.contents;
  for (const Content& content : old) replaced_.add_fields(content);
  for (Content& content : paired ? contents : unpaired_) replaced_.pass_on(content);
  replaced_.clear();
  unpaired_.emplace_back().holds = source.kept;
  paired_ = paired;

  for (const Content& content : contents) acquire(content);
  for (const Content& content : unpaired_) acquire(content);
  for (NodeIndex index = 0; index < slots_.size(); ++index) refresh_slot(index);
  list_awaited_events();
  for (const Content& content : old) let_go(content);
}

Result<void> ExecutableState::check_update(const GraphState& other) const {
  // The update would aim a disabled fill at its target again, and only its node can undo that.
  const auto is_stuck = [&](const auto& fill) {
    return !slots_[fill.first].enabled && plain_.nodes[fill.first] == nullptr;
  };
  const char* reason = nullptr;
  if (options_.batch_updates) {
    reason = "an executable made with batch_updates takes only changes to single nodes";
  } else if (has_users_nodes_ || other.graph().has_device_updatable()) {
    reason = "the driver cannot update with device-updatable nodes on either side";
  } else if (other.graph().context().get() != graph().context().get()) {
    reason = "the graph is of another context";
  } else if (!native_->left_allocated.empty() || !left_allocated(other.graph()).empty()) {
    reason = "one of the graphs allocates memory that it does not free";
  } else if (std::ranges::any_of(fills_, is_stuck)) {
    reason = "a disabled fill could not stay so, as its node has been removed or destroyed";
  }
  if (reason == nullptr) return {};
  return fail(Errc::update_refused, reason);
}

Result<void> ExecutableState::update(GraphState& other) {
  if (graph().state() == NativeGraph::State::capturing) SAFECU_TRY(graph().check_usable());
  SAFECU_TRY(check_update(other));
  Survey survey = SAFECU_TRY(read_and_check(other));
  SAFECU_TRY(survey_.fixed.check_update(survey.fixed));
  SAFECU_TRY(make_room_for_frames(survey.largest_frame, *graph().context()));
  const GraphFootprint footprint =
      allocates_ ? SAFECU_TRY(GraphFootprint::of(other.graph())) : GraphFootprint();
  SAFECU_TRY(settle());
  const bool paired = &other.graph() == &graph() && graph().structure == first_structure_;
  Fills fills = paired ? SAFECU_TRY(read_fills()) : fills_;

  CUgraphExecUpdateResultInfo info{};
  const Loans::Pause pause = other.pause_loans();
  const CUresult result = api().GraphExecUpdate(native_->handle, other.graph().handle(), &info);
  if (result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) {
    const std::string where =
        info.errorNode != nullptr
            ? text(" at ", other.describe(info.errorNode))
            : text(" in the number of nodes, which goes from ",
                   slots_.size() - std::ranges::count(plain_.nodes, nullptr), " to ",
                   std::ranges::count_if(other.graph().nodes, &NativeGraph::Node::generation));
    return Failure(Status(Errc::update_refused, text(refusal(info.result), where), result));
  }
  SAFECU_TRY(check(result));
  take_contents(other, paired);
  if (!paired && survey.fixed.own_clusters.size() > survey_.fixed.own_clusters.size()) {
    // Nobody knows which nodes have gained clusters, so any may have.
    for (Content& content : contents) content.call.required_cluster = some_cluster;
  }
  survey.fixed.has_priorities = survey_.fixed.has_priorities;  // That is fixed by instantiating.
  survey_.fixed = std::move(survey.fixed);
  footprint_ = footprint;
  plain_.all_updated_at = plain_.loads;
  fills_ = std::move(fills);
  for (auto& [index, fill] : fills_) {
    fill.known = paired;
    fill_was_set(index);
  }
  settle_if_exposed();
  return {};
}

Result<Ref<ExecutableState>> ExecutableState::reinstantiate(GraphState& other) const {
  auto fresh = SAFECU_TRY(instantiate(other, options_));
  SAFECU_TRY(fresh->keep(kept_));
  return fresh;
}

}  // namespace safecu::detail
