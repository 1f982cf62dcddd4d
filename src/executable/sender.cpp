#include "executable/sender.hpp"

#include "executable/instantiate.hpp"

namespace safecu::detail {
namespace {

std::vector<CUgraphNode> handles_by_index(const NativeGraph& graph) {
  std::vector<CUgraphNode> handles(graph.nodes.size());
  std::ranges::transform(graph.nodes.all(), handles.begin(), &NativeGraph::Node::native);
  return handles;
}

}  // namespace

Sender::Sender(NativeExecutable& native, NodeTable& table, LaunchOrder& order, const Survey& survey)
    : parts_{native, table, order, info_},
      plain_(parts_, native.handle, handles_by_index(native.source()),
             survey.has_launch_completion),
      has_users_nodes_(native.source().has_device_updatable()),
      allocates_(native.source().has(NodeKind::allocate)) {}

Result<void> Sender::start_batching(GraphState& source, const Survey& survey) {
  if (parts_.native.device_launch)
    return fail(Errc::not_supported, "it was made with device_launch");
  PatchableClone clone = SAFECU_TRY(PatchableClone::of(source, survey));
  auto patcher = SAFECU_TRY(Patcher::create(parts_.native.context(), clone.patchable));
  SAFECU_TRY(clone.instantiate(source, survey, parts_.native));
  for (NodeIndex index = 0; index < parts_.table.size(); ++index) {
    parts_.table.slots()[index].device_node = clone.device_nodes[index];
  }
  patcher_ = std::move(patcher);
  batcher_ = std::make_unique<Batcher>(parts_, plain_, parts_.native.patchable_handle,
                                       std::move(clone.nodes));
  info_.active = true;
  info_.reason = text(clone.patchable, " kernel nodes can be patched on the GPU");
  return {};
}

Result<void> Sender::set_up_patching(GraphState& source, const Survey& survey, bool batch) {
  info_.reason = "batch_updates was not asked for";
  if (batch) {
    Result<void> batched = start_batching(source, survey);
    if (!batched && !declined(batched.error())) return batched;
    if (!batched) info_.reason = batched.error().message();
  }
  if (!has_users_nodes_) return {};
  const auto count = std::ranges::count_if(
      source.graph().nodes.all(),
      [](const NativeGraph::Node& node) { return node.device_node != nullptr; });
  auto patcher = Patcher::create(parts_.native.context(), count);
  if (patcher || !declined(patcher.error())) patcher_ = SAFECU_TRY(std::move(patcher));
  // A patch before the first upload is silently lost, and the user's kernels may come at any time.
  return on_private_stream([&](CUstream on) { return api().GraphUpload(plain_.handle(), on); });
}

void Sender::stop_patching(std::string reason) {
  if (!patcher_) return;
  if (batcher_) batcher_->aim_at(plain_);
  batcher_.reset();
  patcher_.reset();
  info_.active = false;
  info_.reason = std::move(reason);
  for (NodeIndex index = 0; index < parts_.table.size(); ++index) {
    if (plain_.sent()[index].patched()) parts_.table.stage_change(index, Stage::host_only);
  }
}

Result<void> Sender::check_patches() {
  const std::optional<Status> failure = patcher_->failure();
  if (!failure) [[likely]]
    return {};
  stop_patching("a patch failed on the GPU");
  return fail(failure->code(), failure->message(), "; from now on the host sends the changes");
}

/// With driver 580, a launch on a stream of another priority than the last undoes what kernels have
/// enabled and disabled, though not their other patches. So once any priority is in play, only the
/// host does that.
Result<void> Sender::mind_priority(const Work& work) {
  NodeTable& table = parts_.table;
  if ((table.host_bits() & Stage::new_enabled) != 0) return {};
  Scope scope;
  SAFECU_TRY(scope.enter(work.context().native()));
  if (SAFECU_TRY(work.priority()) == 0) return {};
  table.add_host_bits(Stage::new_enabled);
  Instance& patched = batcher_ ? batcher_->patchable() : plain_;
  for (NodeIndex index = 0; index < table.size(); ++index) {
    if (patched.sent()[index].patched_enabled) table.stage_change(index, Stage::new_enabled);
  }
  return {};
}

Instance::Patchable Sender::patchable_in(const Instance& instance) const {
  if (&instance != &plain_) return Instance::Patchable::all;
  return patcher_ ? Instance::Patchable::users_nodes : Instance::Patchable::none;
}

Result<void> Sender::send_by_patch(Instance& instance, Work& work) {
  NodeTable& table = parts_.table;
  patcher_->reset(0);
  for (const NodeIndex index : table.changed()) {
    patcher_->add_changes(table, index);
    const std::uint8_t staged = table.slot(index).staged;
    Instance::Sent& sent = instance.sent()[index];
    if ((staged & (Stage::new_args | Stage::new_grid)) != 0) sent.patched_params = true;
    if ((staged & Stage::new_enabled) != 0) sent.patched_enabled = true;
  }
  SAFECU_TRY(instance.send_patches(*patcher_, work));
  for (const NodeIndex index : table.changed()) table.slots()[index].staged = 0;
  table.keep_changed(0);
  return {};
}

Result<void> Sender::send_changes(Instance& instance, Work& work) {
  const bool patchable = &instance != &plain_;
  if (patchable && SAFECU_TRY(batcher_->try_small_patches(*patcher_, work))) return {};
  if (batcher_) batcher_->aim_at(instance);
  if (has_staged_enabled_) SAFECU_TRY(instance.upload_before_disabling(work));
  SAFECU_TRY(instance.send_by_host(patchable_in(instance)));
  if (patchable && !parts_.native.patchable_code.empty()) parts_.native.patchable_code.clear();
  return parts_.table.has_changes() ? send_by_patch(instance, work) : Result<void>();
}

bool Sender::owes_plain(NodeIndex index) const {
  const Stage::Slot& slot = parts_.table.slot(index);
  if (slot.users_patch) return false;
  const bool has_values = (slot.staged & (Stage::new_args | Stage::new_grid)) != 0;
  return has_values || plain_.sent(index).enabled != slot.enabled ||
         (batcher_ && batcher_->plain_has_missed(index));
}

void Sender::node_removed(NodeIndex index) {
  plain_is_stale_ = plain_is_stale_ || owes_plain(index);
  plain_.node_removed(index);
}

Result<void> Sender::settle() {
  if (batcher_) batcher_->aim_at(plain_);
  return plain_.send_by_host(patchable_in(plain_));
}

Result<void> Sender::submit(Work& work, bool launch) {
  LaunchOrder& order = parts_.order;
  if (patcher_) SAFECU_TRY(check_patches());
  if (patcher_ && order.stream() != &work.timeline()) SAFECU_TRY(mind_priority(work));
  SAFECU_TRY(order.prepare(work.timeline()));

  Instance* chosen = &plain_;
  if (batcher_) chosen = plain_is_stale_ ? &batcher_->patchable() : SAFECU_TRY(batcher_->choose());
  Instance& instance = *chosen;
  const bool has_changes =
      parts_.table.has_changes() || (batcher_ && batcher_->has_missed(instance));
  // Only a launch that repeats the last one is sure to allocate nothing, which a capture forbids.
  if (has_changes || !launch || !parts_.native.launched || allocates_ ||
      instance.handle() != order.last_instance()) {
    SAFECU_TRY(work.scope().relax());
  }
  SAFECU_TRY(order.follow_other_instance(instance.handle(), work));
  if (has_changes) SAFECU_TRY(send_changes(instance, work));
  // cuda.h asks for an upload after host updates where the graph may patch itself.
  if (!launch || (has_users_nodes_ && instance.needs_upload())) SAFECU_TRY(instance.upload(work));
  if (launch) SAFECU_TRY(instance.launch(work));
  if (instance.may_upload()) order.finish();
  return {};
}

bool Sender::last_launch_repeats() const {
  return parts_.order.last_instance() == plain_.handle() && !allocates_ && !has_users_nodes_ &&
         info_.patch_launches == 0;
}

Result<void> Sender::send_launch(NodeIndex index, const KernelLaunch& next) {
  const KernelLaunch& old = parts_.table.launch(index);
  const std::uint8_t staged = parts_.table.slot(index).staged;
  Result<void> sent = with_shared_limit(next, [&] { return plain_.send_now(index, &next); });
  // The driver may have taken part of it.
  if (!sent && sent.error().code() == Errc::out_of_memory && old.kernel != nullptr) {
    parts_.table.stage_change(index, Stage::new_grid | Stage::host_only);
  }
  if (!sent || !batcher_) return sent;
  batcher_->sent_to_plain(index, staged | Stage::new_args | Stage::host_only);
  if (old.owner != nullptr) parts_.native.patchable_code.try_emplace(index, old.owner->code());
  return {};
}

Result<void> Sender::send_node(NodeIndex index, CUgraphNodeParams& params) {
  const CUresult result = plain_.send_params(index, params);
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED ||
      result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) {
    return Failure(Status(Errc::update_refused,
                          "the driver cannot apply that to an executable (another kind of memory, "
                          "size of fill, form of value node or topology of child needs a new one)",
                          result));
  }
  SAFECU_TRY(check(result));
  ++info_.host_updates;
  if (!batcher_) return {};
  const Result<void> also = check(batcher_->patchable().send_params(index, params),
                                  "the patchable copy could not take an update");
  if (also) return {};
  stop_patching(also.error().message());
  report_drop_error(also.error());
  return {};
}

Result<void> Sender::send_enabled(NodeIndex index, bool enabled) {
  Stage::Slot& slot = parts_.table.slots()[index];
  NativeExecutable& native = parts_.native;
  if (parts_.table[index].as<Memset>() == nullptr) {
    plain_.sent()[index].enabled = !enabled;  // A raw call may have changed it.
  } else if (native.scratch == 0) {
    SAFECU_TRY(with_room(*native.context(), [&] {
      return check(api().MemAlloc(&native.scratch, 4), "allocating a word of scratch memory");
    }));
    native.heavy = true;
  }
  const bool before = std::exchange(slot.enabled, enabled);
  Result<void> sent = plain_.send_now(index, nullptr);
  if (!sent) slot.enabled = before;
  // For the patchable instance, or to take back what went out.
  parts_.table.stage_change(index, Stage::new_enabled);
  return sent;
}

void Sender::stage_enabled(NodeIndex index, bool enabled) {
  Stage::Slot& slot = parts_.table.slots()[index];
  if (slot.enabled == enabled && !slot.users_patch) return;
  const auto* launch = parts_.table[index].as<KernelLaunch>();
  const bool special = !slot.users_patch && launch != nullptr && launch->grid_is_special();
  parts_.table.stage_change(index, Stage::new_enabled | (special ? Stage::host_only : 0));
  slot.enabled = enabled;
  has_staged_enabled_ = true;
}

void Sender::memset_was_set(NodeIndex index) {
  plain_.sent()[index].enabled = true;
  if (batcher_) batcher_->patchable().sent()[index].enabled = true;
  if (!parts_.table.slot(index).enabled) parts_.table.stage_change(index, Stage::new_enabled);
}

}  // namespace safecu::detail
