// Sending an executable's staged changes, and launching it.
#include <bit>

#include "graph/executable_state.hpp"

namespace safecu::detail {
namespace {

/// From this many changed nodes on, one more launch costs less than a driver call for each.
constexpr std::size_t patch_threshold = 16;

}  // namespace

Result<void> ExecutableState::send_enabled(Slot& slot, bool enabled) {
  SAFECU_TRY(check(api().GraphNodeSetEnabled(native_->handle, slot.native, enabled ? 1 : 0),
                   "switching a node"));
  slot.host_enabled = enabled;
  ++batching_.host_updates;
  host_updated_ = true;
  return {};
}

// Any host update of a node replaces all that patches have done to it with the driver's host copy,
// so that copy is brought up to date whole.
Result<void> ExecutableState::send_node(NodeIndex index, bool with_params) {
  Slot& slot = slots_[index];
  if (slot.patched_enabled && slot.host_enabled == slot.enabled) {
    SAFECU_TRY(send_enabled(slot, !slot.enabled));  // Or the driver might see nothing to do.
  }
  if (slot.host_enabled != slot.enabled) SAFECU_TRY(send_enabled(slot, slot.enabled));
  slot.patched_enabled = false;

  if (with_params || (slot.staged & (new_args | new_grid)) != 0 || slot.patched_params) {
    const KernelCall& call = contents[index].call;
    CUDA_KERNEL_NODE_PARAMS params{};
    const CUresult result = with_kernel_params(call, params, [&] {
      return api().GraphExecKernelNodeSetParams(native_->handle, slot.native, &params);
    });
    if (result != CUDA_SUCCESS) [[unlikely]]
      return check(result, "updating a node of ", call.kernel->label());
    slot.patched_params = false;
    ++batching_.host_updates;
    host_updated_ = true;
  }
  slot.staged &= listed;
  return {};
}

/// Sends the changed nodes that `wanted(slot)` picks, and leaves the others listed.
template <class Wanted>
Result<void> ExecutableState::send_by_host(Wanted wanted) {
  const std::span<NodeIndex> changed(changed_.data(), changed_count_);
  const auto first =
      std::ranges::find_if(changed, [&](NodeIndex index) { return wanted(slots_[index]); });
  if (first == changed.end()) return {};
  Scope scope;  // The driver crashes if there is no current context.
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  const std::lock_guard lock(graph().mutex);
  Result<void> result;
  changed_count_ = first - changed.begin();
  for (const NodeIndex index : changed.subspan(changed_count_)) {
    Slot& slot = slots_[index];
    if (result && wanted(slot)) [[likely]] {
      Result<void> sent = slot.staged != listed ? send_node(index, false) : Result<void>();
      if (sent) [[likely]] {
        slot.staged = 0;
        continue;
      }
      slot.staged |= host_only;  // Part of it may have gone out.
      result = std::move(sent);
    }
    changed_[changed_count_++] = index;
  }
  if (changed_count_ == 0) ranges_.clear();
  return result;
}

inline void ExecutableState::add_patches(NodeIndex index) {
  Slot& slot = slots_[index];
  if ((slot.staged & new_args) != 0) [[likely]] {
    for (const Range* range = &slot.range;; range = &ranges_[range->next]) {
      const std::uint32_t end = range->offset + range->size;
      for (std::uint32_t offset = range->offset; offset < end; offset += 8) {
        const std::uint32_t size = std::min(end - offset, 8U);
        std::uint64_t value = 0;
        if (size == 4) {  // The usual sizes, spelled out so that they are single loads.
          std::uint32_t word = 0;
          std::memcpy(&word, slot.bytes + offset, 4);
          value = word;
        } else if (size == 8) {
          std::memcpy(&value, slot.bytes + offset, 8);
        } else {
          std::array<std::byte, 8> part{};
          std::memcpy(part.data(), slot.bytes + offset, size);
          value = std::bit_cast<std::uint64_t>(part);
        }
        patcher_->add({slot.device_node, value, offset, size});
      }
      if (range->next == no_node) break;
    }
    slot.patched_params = true;
  }
  if ((slot.staged & new_grid) != 0) {
    const auto grid = grid_in_blocks(contents[index].call.config);
    const std::uint64_t value =
        grid[0] | std::uint64_t{grid[1]} << 32 | std::uint64_t{grid[2]} << 48;
    patcher_->add({slot.device_node, value, 0, Patch::set_grid});
    slot.patched_params = true;
  }
  if ((slot.staged & new_enabled) != 0) {
    patcher_->add({slot.device_node, slot.enabled ? 1U : 0U, 0, Patch::set_enabled});
    slot.patched_enabled = true;
  }
}

Result<void> ExecutableState::upload(Work& work) {
  SAFECU_TRY(check(api().GraphUpload(native_->handle, work.native()), "uploading it"));
  work.queued();
  host_updated_ = false;
  switched_stream_ = false;
  return {};
}

Result<void> ExecutableState::send_by_patch(Work& work) {
  // A patch is silently lost under an upload that is still to come. The upload also orders it after
  // the launches on other streams, whose values it must not touch.
  if (host_updated_ || switched_stream_) SAFECU_TRY(upload(work));
  patcher_->clear();
  const std::span<const NodeIndex> changed(changed_.data(), changed_count_);
  for (const NodeIndex index : changed) add_patches(index);
  unfollowed_patch_ = true;
  SAFECU_TRY(patcher_->send(work, batching_.patch_launches));
  for (const NodeIndex index : changed) slots_[index].staged = 0;
  changed_count_ = 0;
  ranges_.clear();
  return {};
}

Result<void> ExecutableState::send_changes(Work& work) {
  if (!patcher_) return send_by_host([](const Slot& /*slot*/) { return true; });
  const bool many = batching_.active && changed_count_ >= patch_threshold;
  SAFECU_TRY(send_by_host([many](const Slot& slot) {
    return slot.device_node == nullptr || (slot.staged & host_only) != 0 ||
           (!many && !slot.users_patch);
  }));
  return changed_count_ != 0 ? send_by_patch(work) : Result<void>();
}

Result<void> ExecutableState::settle() {
  if (native_->clone) return {};
  return send_by_host([&](const Slot& slot) {
    return !patcher_ || !slot.users_patch || (slot.staged & host_only) != 0;
  });
}

void ExecutableState::stop_patching(std::string reason) {
  if (!patcher_) return;
  patcher_.reset();
  batching_.active = false;
  batching_.reason = std::move(reason);
  for (NodeIndex index = 0; index < slots_.size(); ++index) {
    if (slots_[index].patched_params || slots_[index].patched_enabled) stage_for_host(index);
  }
}

Result<void> ExecutableState::check_patches() {
  const std::optional<Status> failure = patcher_ ? patcher_->failure() : std::nullopt;
  if (!failure) [[likely]]
    return {};
  stop_patching("a patch failed on the GPU");
  return fail(failure->code(), failure->message(), "; from now on the host sends the changes");
}

void ExecutableState::expose() noexcept {
  if (exposed_ || !may_call_driver()) return;
  exposed_ = true;
  allow_updates(false);
  stop_patching("native_handle() was called");
  const auto all = [](const Slot& /*slot*/) { return true; };
  Result<void> sent = send_by_host(all);
  if (!sent) sent = send_by_host(all);
  if (!sent) report_drop_error(fail_in(sent.error(), "native_handle of an executable").value());
}

void ExecutableState::switch_to(Timeline& timeline) {
  // An upload follows the launches before it, but not a patch that no launch has followed.
  if (unfollowed_patch_) wait_before_launch({last_stream_, last_stream_->fence()});
  native_->note_use(timeline);
  last_stream_ = Ref<Timeline>::share(&timeline);
  switched_stream_ = true;
  if (!has_host_visible_) return;
  const auto tell = [&](const std::vector<Hold>& holds) {
    for (const Hold& each : holds) {
      if (each.resource->host_visible()) each.resource->note_use(timeline);
    }
  };
  for (const Content& content : contents) tell(content.holds);
  for (const Content& content : unpaired_) tell(content.holds);
  tell(kept_);
}

Result<void> ExecutableState::submit(StreamState& stream, bool launch) {
  if (stream.context().get() != graph().context().get()) [[unlikely]] {
    return fail(Errc::invalid_argument, "the stream is of another context (device ",
                stream.context()->ordinal(), ") than the graph (device ",
                graph().context()->ordinal(), ")");
  }
  Work work(stream);
  SAFECU_TRY(work.begin_launch());
  SAFECU_TRY(work.refuse_capture("an executable cannot be a node (use add_child_graph)"));
  SAFECU_TRY(work.scope().relax());
  SAFECU_TRY(check_patches());
  if (last_stream_.get() != &work.timeline()) switch_to(work.timeline());
  for (const Fence& fence : waits_) SAFECU_TRY(work.timeline().wait_for(fence));

  if (changed_count_ != 0) SAFECU_TRY(send_changes(work));
  // cuda.h asks for an upload after host updates where the graph may patch itself.
  if (!launch || (has_users_nodes_ && host_updated_)) SAFECU_TRY(upload(work));
  if (launch) {
    SAFECU_TRY(check(api().GraphLaunch(native_->handle, work.native())));
    work.queued();
    native_->launched = true;
  }
  // Every later launch follows this one, on whatever stream.
  waits_.clear();
  unfollowed_patch_ = false;
  return {};
}

}  // namespace safecu::detail
