#include "executable/instance.hpp"

namespace safecu::detail {
namespace {

[[gnu::cold, gnu::noinline]] Failure refused_update(const KernelLaunch& launch, CUresult result) {
  // The user may have lowered the limit on shared memory, which the driver does not say.
  Result<void> cause = launch.kernel->check_shared(launch.config().shared_bytes, *launch.context);
  if (cause) cause = check(result);
  return fail_in(cause.error(), "updating a node of ", launch.kernel->label());
}

}  // namespace

Instance::Instance(const ExecutableParts& parts, CUgraphExec handle, std::vector<CUgraphNode> nodes,
                   bool has_launch_completion)
    : handle_(handle),
      may_upload_(!has_launch_completion),
      parts_(parts),
      nodes_(std::move(nodes)),
      sent_(nodes_.size()) {}

Result<bool> Instance::has_running_patch() const {
  return last_patch_.timeline && !SAFECU_TRY(last_patch_.timeline->poll(last_patch_.position));
}

Result<void> Instance::upload(Work& work) {
  if (!may_upload_) return {};  // Nothing patches such a graph, and its first launch uploads it.
  SAFECU_TRY(check(api().GraphUpload(handle_, work.native()), "uploading it"));
  work.queued();
  needs_upload_ = false;
  ++loads_;
  parts_.order.uploaded(handle_);
  return {};
}

Result<void> Instance::launch(Work& work) {
  SAFECU_TRY(launch_again(work.native()));
  work.queued();
  parts_.native.launched = may_upload_ = true;
  parts_.order.launched(handle_);
  return {};
}

bool Instance::must_upload_to_disable(NodeIndex index) const {
  if (parts_.table.slot(index).enabled || !sent_[index].enabled) return false;
  const Operation& operation = parts_.table[index];
  return has_unloaded_update(index) && operation.known_launch() == nullptr &&
         operation.as<Memset>() == nullptr;
}

Result<void> Instance::upload_before_disabling(Work& work) {
  const auto at_risk = [&](NodeIndex index) { return must_upload_to_disable(index); };
  return std::ranges::any_of(parts_.table.changed(), at_risk) ? upload(work) : Result<void>();
}

Result<void> Instance::send_enabled(NodeIndex index, bool enabled) {
  Sent& sent = sent_[index];
  const Operation& operation = parts_.table[index];
  if (operation.as<Memset>() != nullptr) {
    CUgraphNodeParams params = node_params(operation, *parts_.native.context());
    run_in(parts_.table.green(index), params);
    if (!enabled) {
      params.memset.dst = parts_.native.scratch;
      params.memset.width = 1;
    }
    SAFECU_TRY(check(api().GraphExecNodeSetParams(handle_, nodes_[index], &params),
                     "enabling or disabling a fill node"));
  } else {
    // This waits for earlier launches, which `upload_before_disabling` spares a launch.
    if (must_upload_to_disable(index) && may_upload_) {
      SAFECU_TRY(on_private_stream([&](CUstream on) { return api().GraphUpload(handle_, on); }));
      ++loads_;
    }
    SAFECU_TRY(check(api().GraphNodeSetEnabled(handle_, nodes_[index], enabled ? 1 : 0),
                     "enabling or disabling a node"));
    if (enabled) sent.updated_at = loads_;
    if (!enabled && has_unloaded_update(index) && operation.known_launch() != nullptr) {
      sent.params_due = true;
    }
  }
  sent.enabled = enabled;
  needs_upload_ = true;
  ++parts_.info.host_updates;
  return {};
}

Result<void> Instance::send_enabled_state(NodeIndex index) {
  const bool enabled = parts_.table.slot(index).enabled;
  Sent& sent = sent_[index];
  // A host update while the device updates the node is undefined. A batcher avoids this wait.
  if (sent.patched() && last_patch_.timeline) {
    SAFECU_TRY(last_patch_.timeline->wait(last_patch_.position));
  }
  if (sent.patched_enabled && sent.enabled == enabled) {
    SAFECU_TRY(send_enabled(index, !enabled));  // Or the driver might see nothing to do.
  }
  if (sent.enabled != enabled) SAFECU_TRY(send_enabled(index, enabled));
  sent.patched_enabled = false;
  return {};
}

Result<void> Instance::send_launch(NodeIndex index, const KernelLaunch& launch) {
  CUDA_KERNEL_NODE_PARAMS params{};
  const CUresult result = with_kernel_params(launch, parts_.table.green(index), params, [&] {
    return api().GraphExecKernelNodeSetParams(handle_, nodes_[index], &params);
  });
  if (result != CUDA_SUCCESS) return refused_update(launch, result);
  Sent& sent = sent_[index];
  sent.patched_params = sent.params_due = false;
  sent.updated_at = loads_;
  needs_upload_ = true;
  ++parts_.info.host_updates;
  return {};
}

// Any host update of a node replaces all that patches have done to it with the driver's host copy,
// so that copy is brought up to date whole.
Result<void> Instance::send_node(NodeIndex index, const KernelLaunch* next) {
  Stage::Slot& slot = parts_.table.slots()[index];
  const Sent& sent = sent_[index];
  if (sent.patched() || sent.enabled != slot.enabled) SAFECU_TRY(send_enabled_state(index));
  if (next != nullptr || (slot.staged & (Stage::new_args | Stage::new_grid)) != 0 ||
      sent.patched_params || sent.params_due) {
    SAFECU_TRY(send_launch(index, next != nullptr ? *next : parts_.table.launch(index)));
  }
  slot.staged &= Stage::listed;
  return {};
}

Result<void> Instance::send_now(NodeIndex index, const KernelLaunch* next) {
  const std::lock_guard lock(parts_.native.source().mutex);
  return send_node(index, next);
}

/// The loop that a step without batching spends its time in. It sends the nodes from `next` on
/// while they need new parameters and nothing else, and leaves `next` at the first other.
Result<void> Instance::send_params_only(const NodeIndex*& next, const NodeIndex* end) {
  // Copies, as the compiler would load members again after each call.
  Stage::Slot* const slots = parts_.table.slots();
  CUDA_KERNEL_NODE_PARAMS* const prepared = parts_.table.prepared();
  void** const pointers = parts_.table.pointers();
  const CUgraphNode* const nodes = nodes_.data();
  constexpr unsigned params = Stage::new_args | Stage::new_grid;
  CUresult result = CUDA_SUCCESS;
  const NodeIndex* at = next;
  for (; at != end; ++at) {
    const NodeIndex index = *at;
    Stage::Slot& slot = slots[index];
    Sent& sent = sent_[index];
    const unsigned changes = slot.staged & ~Stage::listed;
    if (changes == 0 || (changes & ~params) != 0 || slot.fast_params == 0 ||
        sent.enabled != slot.enabled || nodes[index] == nullptr) [[unlikely]]
      break;
    if (end - at > 2) [[likely]] {  // These arrive while the driver is busy.
      __builtin_prefetch(&slots[at[2]]);
      __builtin_prefetch(slots[at[1]].bytes);
      __builtin_prefetch(&prepared[at[1]]);
      __builtin_prefetch(&prepared[at[1]].ctx);
    }
    prepared[index].kernelParams = pointers;
    std::byte* const bytes = slot.bytes;
    const ParamSpec* const specs = slot.specs;
    for (std::size_t i = 0; i < slot.fast_params; ++i) pointers[i] = bytes + specs[i].offset;
    result = api().GraphExecKernelNodeSetParams(handle_, nodes[index], &prepared[index]);
    if (result != CUDA_SUCCESS) [[unlikely]]
      break;
    sent.params_due = false;
    sent.updated_at = loads_;
    slot.staged = 0;
  }
  needs_upload_ = needs_upload_ || at != next;
  parts_.info.host_updates += at - std::exchange(next, at);
  if (result != CUDA_SUCCESS) return refused_update(parts_.table.launch(*at), result);
  return {};
}

Result<void> Instance::send_by_host(Patchable patchable) {
  NodeTable& table = parts_.table;
  const auto by_host = [patchable, bits = table.host_bits(),
                        slots = table.slots()](NodeIndex index) {
    const Stage::Slot& slot = slots[index];
    const bool can_patch = patchable == Patchable::all
                               ? slot.device_node != nullptr
                               : slot.users_patch && patchable == Patchable::users_nodes;
    return !can_patch || (slot.staged & bits) != 0;
  };
  NodeIndex* const begin = table.changed().data();
  const NodeIndex* const end = begin + table.changed().size();
  NodeIndex* left = std::find_if(begin, begin + table.changed().size(), by_host);
  if (left == end) return {};
  Scope scope;  // The driver crashes if there is no current context.
  SAFECU_TRY(scope.enter_relaxed(parts_.native.context()->native()));
  const std::lock_guard lock(parts_.native.source().mutex);
  Result<void> result;
  for (const NodeIndex* next = left; next != end; ++next) {
    if (result && patchable != Patchable::all) result = send_params_only(next, end);
    if (next == end) break;
    const NodeIndex index = *next;
    Stage::Slot& slot = table.slots()[index];
    if (result && by_host(index)) {
      // Only a raw call can destroy a node with changes to send. No launch is made after that.
      if (slot.staged != Stage::listed && nodes_[index] != nullptr) {
        result = send_node(index, nullptr);
      }
      // After a failure, part of it may have gone out.
      slot.staged = result ? 0 : slot.staged | Stage::host_only;
      if (result) continue;
    }
    *left++ = index;
  }
  table.keep_changed(left - begin);
  return result;
}

CUresult Instance::send_params(NodeIndex index, CUgraphNodeParams& params) {
  needs_upload_ = true;
  sent_[index].updated_at = loads_;
  return api().GraphExecNodeSetParams(handle_, nodes_[index], &params);
}

Result<void> Instance::send_patches(Patcher& patcher, Work& work) {
  // The upload also orders the patch after the launches on other streams, whose values it must not
  // touch.
  if (needs_upload_ || !parts_.order.stream_follows()) SAFECU_TRY(upload(work));
  parts_.order.patching();
  Result<void> sent = patcher.send(work, parts_.info.patch_launches);
  Timeline& timeline = work.timeline();
  if (last_patch_.timeline.get() != &timeline)
    last_patch_.timeline = Ref<Timeline>::share(&timeline);
  last_patch_.position = timeline.fence();
  return sent;
}

}  // namespace safecu::detail
