// Enabling and disabling an executable's nodes, around four faults that show on an H100 with
// driver 580:
//
// - A disabled fill of a few bytes no longer orders the nodes after it behind those before it, and
//   the launch may fault. So a fill is never disabled, but aimed at a word of scratch memory.
// - Disabling a node drops any update of it that no launch or upload has taken yet. Enabled again,
//   it runs with its old values, even with its old kernel's arguments for its new kernel. An upload
//   before disabling it prevents that, and so does sending the values again afterwards.
// - A launch on a stream of another priority than the last undoes what kernels have switched,
//   though not their other patches. So once any priority is in play, only the host switches nodes.
// - Disabling a cooperative kernel node kills the context at the next launch. So that is refused.
#include "device/states.hpp"
#include "graph/executable_state.hpp"

namespace safecu::detail {

Result<ExecutableState::Fills> ExecutableState::read_fills() const {
  Fills fills;
  for (NodeIndex index = 0; index < graph().nodes.size(); ++index) {
    const NativeGraph::Node& node = graph().nodes[index];
    if (node.type != CU_GRAPH_NODE_TYPE_MEMSET || node.generation == 0) continue;
    CUDA_MEMSET_NODE_PARAMS read{};
    SAFECU_TRY(check(api().GraphMemsetNodeGetParams(node.native, &read), "reading a fill node"));
    fills[index] = {{read.dst, read.pitch, read.value, read.elementSize, read.width, read.height,
                     graph().context()->native()}};
  }
  return fills;
}

void ExecutableState::fill_was_set(NodeIndex index) {
  plain_.told[index].enabled = true;
  if (batching_.active) marked_.told[index].enabled = true;
  if (!slots_[index].enabled) stage_change(index, new_enabled);
}

Result<void> ExecutableState::prepare_fill_switch(const Fill& fill) {
  if (fill.params.height > 1) {
    return fail(Errc::not_supported, "the driver cannot safely disable a fill of several rows");
  }
  if (!fill.known) {
    return fail(Errc::update_refused,
                "the fill's values are unknown since an update from another graph, or from its own "
                "after that was edited; set them with set_fill");
  }
  if (native_->scratch != 0) return {};
  SAFECU_TRY(with_room(*graph().context(), [&] {
    return check(api().MemAlloc(&native_->scratch, 4), "allocating a word of scratch memory");
  }));
  native_->heavy = true;
  return {};
}

bool ExecutableState::must_upload_to_disable(const Copy& copy, NodeIndex index) const {
  return !slots_[index].enabled && copy.told[index].enabled && copy.has_unloaded_update(index) &&
         contents[index].call.kernel == nullptr && !fills_.contains(index);
}

Result<void> ExecutableState::send_enabled(Copy& copy, NodeIndex index, bool enabled) {
  Copy::Node& told = copy.told[index];
  if (const auto fill = fills_.find(index); fill != fills_.end()) {
    CUgraphNodeParams params{};
    params.type = CU_GRAPH_NODE_TYPE_MEMSET;
    params.memset = fill->second.params;
    if (!enabled) {
      params.memset.dst = native_->scratch;
      params.memset.width = 1;
    }
    SAFECU_TRY(check(api().GraphExecNodeSetParams(copy.handle, copy.nodes[index], &params),
                     "switching a fill node"));
  } else {
    // This waits for earlier launches. `send_changes` has a stream, and has uploaded there.
    if (must_upload_to_disable(copy, index) && may_upload()) {
      SAFECU_TRY(
          on_private_stream([&](CUstream on) { return api().GraphUpload(copy.handle, on); }));
      ++copy.loads;
    }
    SAFECU_TRY(check(api().GraphNodeSetEnabled(copy.handle, copy.nodes[index], enabled ? 1 : 0),
                     "switching a node"));
    if (enabled) told.updated_at = copy.loads;
    told.params_due = told.params_due || (!enabled && copy.has_unloaded_update(index) &&
                                          contents[index].call.kernel != nullptr);
  }
  told.enabled = enabled;
  copy.needs_upload = true;
  ++batching_.host_updates;
  return {};
}

Result<void> ExecutableState::send_switch(Copy& copy, NodeIndex index) {
  const bool enabled = slots_[index].enabled;
  Copy::Node& told = copy.told[index];
  // A host update while the device updates the node is undefined. `choose_copy` spares batching
  // this wait.
  if (told.patched() && last_patch_.timeline) {
    SAFECU_TRY(last_patch_.timeline->wait(last_patch_.position));
  }
  if (told.patched_enabled && told.enabled == enabled) {
    SAFECU_TRY(send_enabled(copy, index, !enabled));  // Or the driver might see nothing to do.
  }
  if (told.enabled != enabled) SAFECU_TRY(send_enabled(copy, index, enabled));
  told.patched_enabled = false;
  return {};
}

Result<void> ExecutableState::mind_priority(const Work& work) {
  if (!patcher_ || (host_bits_ & new_enabled) != 0) return {};
  Scope scope;
  SAFECU_TRY(scope.enter(work.context().native()));
  int priority = 0;
  SAFECU_TRY(check(api().StreamGetPriority(work.native(), &priority), "reading a priority"));
  if (priority == 0) return {};
  host_bits_ |= new_enabled;
  for (NodeIndex index = 0; index < slots_.size(); ++index) {
    if (plain_.told[index].patched_enabled ||
        (batching_.active && marked_.told[index].patched_enabled)) {
      stage_change(index, new_enabled);
    }
  }
  const auto by_host = [&](NodeIndex index) { return (slots_[index].staged & host_bits_) != 0; };
  host_changes_ = std::ranges::count_if(std::span(changed_.data(), changed_count_), by_host);
  return {};
}

Result<NodeIndex> ExecutableState::switchable(const NodeId& node) const {
  const NodeIndex index = SAFECU_TRY(index_of(node));
  const NodeKind kind = graph().nodes[index].kind;
  if (kind == NodeKind::kernel || kind == NodeKind::copy || kind == NodeKind::fill) return index;
  return fail(Errc::not_supported, "only kernel, copy and fill nodes can be disabled, and this ",
              "one's kind is ", to_string(kind));
}

Result<void> ExecutableState::check_can_disable(NodeIndex index) const {
  const NativeGraph::Node& entry = graph().nodes[index];
  if (contents[index].call.config.cooperative) {
    return fail(Errc::not_supported,
                "the driver loses the context over a disabled cooperative node (put it in the body "
                "of an if node instead)");
  }
  if (entry.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    return fail(Errc::not_supported,
                "a fill whose value does not repeat 1, 2 or 4 bytes is a child graph, which the "
                "driver cannot disable");
  }
  if (entry.kind == NodeKind::copy && !may_upload() && slots_[index].enabled &&
      plain_.has_unloaded_update(index)) {
    return fail(Errc::update_refused,
                "the driver would drop this copy's last update, and a graph with a "
                "launch_completion edge cannot be uploaded before its first launch");
  }
  return {};
}

Result<void> ExecutableState::switch_now(NodeIndex index, bool enabled) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  if (const auto fill = fills_.find(index); fill != fills_.end()) {
    if (slots_[index].enabled == enabled) return {};
    SAFECU_TRY(prepare_fill_switch(fill->second));
  } else {
    plain_.told[index].enabled = !enabled;  // A raw call may have switched it.
  }
  const bool before = std::exchange(slots_[index].enabled, enabled);
  const std::lock_guard lock(graph().mutex);
  Result<void> sent = send_node(plain_, index, false);
  if (!sent) slots_[index].enabled = before;
  stage_change(index, new_enabled);  // For the marked copy, or to take back what went out.
  return sent;
}

Result<void> ExecutableState::set_enabled(const NodeId& node, bool enabled) {
  const NodeIndex index = SAFECU_TRY(switchable(node));
  Slot& slot = slots_[index];
  if (!enabled) SAFECU_TRY(check_can_disable(index));
  const NativeGraph::Node& entry = graph().nodes[index];
  if (entry.type == CU_GRAPH_NODE_TYPE_GRAPH) return {};  // A wide fill is always enabled.
  // The driver may refuse a fill another target, so it is asked now. A copy that cannot be uploaded
  // must be disabled before any update of it.
  if (exposed_ || entry.kind == NodeKind::fill || (entry.kind == NodeKind::copy && !may_upload())) {
    return switch_now(index, enabled);
  }
  if (slot.enabled == enabled && !slot.users_patch) return {};
  const bool special = patcher_ && !slot.users_patch && contents[index].call.grid_is_special();
  stage_change(index, special ? new_enabled | host_only : new_enabled);
  slot.enabled = enabled;
  has_switched_ = true;
  return {};
}

Result<bool> ExecutableState::is_enabled(const NodeId& node) const {
  return slots_[SAFECU_TRY(switchable(node))].enabled;
}

}  // namespace safecu::detail
