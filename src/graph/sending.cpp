// Sending an executable's staged changes, and launching it.
#include <bit>

#include "graph/executable_state.hpp"

namespace safecu::detail {
namespace {

// Costs as measured, in host updates of a plain node.
constexpr std::size_t patch_cost = 16;         // Launching the patch kernel.
constexpr std::size_t marked_update_cost = 8;  // A host update of a marked node.

/// Has the next node's values arrive while the driver is busy with this one.
void prefetch(const KernelCall& call, const std::byte* bytes) {
  __builtin_prefetch(&call.function);
  __builtin_prefetch(&call.config.cluster);
  __builtin_prefetch(&call.bytes);
  __builtin_prefetch(bytes);
}

[[gnu::cold, gnu::noinline]] Failure refused(const KernelCall& call, CUresult result) {
  // The user may have lowered the limit on shared memory, which the driver does not say.
  Result<void> cause = call.kernel->reserve_shared(call.config.shared_bytes, *call.context);
  if (cause) cause = check(result);
  return fail_in(cause.error(), "updating a node of ", call.kernel->label());
}

}  // namespace

Result<void> ExecutableState::send_params(Copy& copy, NodeIndex index) {
  KernelCall& call = contents[index].call;
  CUDA_KERNEL_NODE_PARAMS params{};
  params.func = call.function;
  write_shape(call.config, params);
  void** pointer = params.kernelParams = pointers_.data();
  std::byte* const bytes = call.bytes.data();
  for (const ParamSpec& spec : call.layout->specs) *pointer++ = bytes + spec.offset;
  const CUresult result =
      api().GraphExecKernelNodeSetParams(copy.handle, copy.nodes[index], &params);
  if (result != CUDA_SUCCESS) [[unlikely]]
    return refused(call, result);
  Copy::Node& told = copy.told[index];
  told.patched_params = told.params_due = false;
  told.updated_at = copy.loads;
  copy.needs_upload = true;
  ++batching_.host_updates;
  return {};
}

// Any host update of a node replaces all that patches have done to it with the driver's host copy,
// so that copy is brought up to date whole.
Result<void> ExecutableState::send_node(Copy& copy, NodeIndex index, bool with_params) {
  Slot& slot = slots_[index];
  const Copy::Node& told = copy.told[index];
  if (told.patched() || told.enabled != slot.enabled) [[unlikely]]
    SAFECU_TRY(send_switch(copy, index));
  if (with_params || (slot.staged & (new_args | new_grid)) != 0 || told.patched_params ||
      told.params_due) [[likely]]
    SAFECU_TRY(send_params(copy, index));
  slot.staged &= listed;
  return {};
}

/// Sends the changed nodes that `wanted(slot)` picks, and leaves the others listed.
template <class Wanted>
[[gnu::flatten]] Result<void> ExecutableState::send_by_host(Copy& copy, Wanted wanted) {
  const std::span<NodeIndex> changed(changed_.data(), changed_count_);
  const auto first =
      std::ranges::find_if(changed, [&](NodeIndex index) { return wanted(slots_[index]); });
  if (first == changed.end()) return {};
  Scope scope;  // The driver crashes if there is no current context.
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  const std::lock_guard lock(graph().mutex);
  Result<void> result;
  changed_count_ = first - changed.begin();
  for (auto next = first; next != changed.end(); ++next) {
    const NodeIndex index = *next;
    Slot& slot = slots_[index];
    if (next + 1 != changed.end()) prefetch(contents[next[1]].call, slots_[next[1]].bytes);
    if (result && wanted(slot)) [[likely]] {
      // Only a raw call can remove a node whose changes have not been sent, and they go with it.
      const bool needed = slot.staged != listed && copy.nodes[index] != nullptr;
      Result<void> sent = needed ? send_node(copy, index, false) : Result<void>();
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

inline void ExecutableState::add_patches(Copy& copy, NodeIndex index) {
  const Slot& slot = slots_[index];
  Copy::Node& told = copy.told[index];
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
      if (range->next == Range::none) break;
    }
    told.patched_params = true;
  }
  if ((slot.staged & new_grid) != 0) {
    const auto grid = grid_in_blocks(contents[index].call.config);
    const std::uint64_t value =
        grid[0] | std::uint64_t{grid[1]} << 32 | std::uint64_t{grid[2]} << 48;
    patcher_->add({slot.device_node, value, 0, Patch::set_grid});
    told.patched_params = true;
  }
  if ((slot.staged & new_enabled) != 0) {
    patcher_->add({slot.device_node, slot.enabled ? 1U : 0U, 0, Patch::set_enabled});
    told.patched_enabled = true;
  }
}

Result<void> ExecutableState::upload(Copy& copy, Work& work) {
  SAFECU_TRY(check(api().GraphUpload(copy.handle, work.native()), "uploading it"));
  work.queued();
  copy.needs_upload = false;
  ++copy.loads;
  last_copy_ = &copy;
  stream_follows_ = true;
  return {};
}

Result<void> ExecutableState::send_by_patch(Copy& copy, Work& work) {
  // A patch is silently lost under an upload that is still to come. The upload also orders it after
  // the launches on other streams, whose values it must not touch.
  if (copy.needs_upload || !stream_follows_) SAFECU_TRY(upload(copy, work));
  patcher_->clear();
  const std::span<const NodeIndex> changed(changed_.data(), changed_count_);
  for (const NodeIndex index : changed) add_patches(copy, index);
  unfollowed_patch_ = true;
  const Result<void> sent = patcher_->send(work, batching_.patch_launches);
  if (last_patch_.timeline.get() != &work.timeline()) last_patch_.timeline = last_stream_;
  last_patch_.position = work.timeline().fence();
  SAFECU_TRY(sent);
  for (const NodeIndex index : changed) slots_[index].staged = 0;
  changed_count_ = 0;
  ranges_.clear();
  return {};
}

/// The marked copy is taken as soon as a step gains by it. Going back costs a host update for every
/// node that the plain copy has missed, so that waits until staying has lost as much.
bool ExecutableState::marked_pays() {
  const std::size_t cost = patch_cost + marked_update_cost * host_changes_;
  if (changed_count_ >= cost) {
    regret_ = 0;
    return true;
  }
  if (last_copy_ == &plain_) return false;
  regret_ += changed_count_ == 0 ? 1 : cost - changed_count_;
  return regret_ < plain_.behind.size();
}

/// Whether bringing the marked copy up to date takes a host update of a node that has been patched.
bool ExecutableState::host_would_meet_patch() const {
  const auto meets = [&](NodeIndex index) {
    const Copy::Node& told = marked_.told[index];
    return told.patched() && ((slots_[index].staged | told.missed) & host_bits_) != 0;
  };
  return std::ranges::any_of(marked_.behind, meets) ||
         (host_changes_ != 0 &&
          std::ranges::any_of(std::span(changed_.data(), changed_count_), meets));
}

Result<ExecutableState::Copy*> ExecutableState::choose_copy() {
  if (!batching_.active || !marked_pays()) return &plain_;
  if (!last_patch_.timeline || !host_would_meet_patch()) return &marked_;
  return SAFECU_TRY(last_patch_.timeline->poll(last_patch_.position)) ? &marked_ : &plain_;
}

/// Notes the staged changes as missed by the other copy, and stages what this one has missed.
void ExecutableState::aim_at(Copy& copy) {
  if (batching_.active) {
    Copy& other = &copy == &plain_ ? marked_ : plain_;
    for (const NodeIndex index : std::span(changed_.data(), changed_count_)) {
      const Slot& slot = slots_[index];
      // All its arguments will have to be sent.
      const bool too_large = &other == &marked_ && (slot.staged & new_args) != 0 &&
                             contents[index].call.bytes.size() > largest_patch;
      other.miss(index, too_large ? slot.staged | host_only : slot.staged);
    }
  }
  for (const NodeIndex index : copy.behind) {
    Slot& slot = slots_[index];
    const std::uint8_t missed = std::exchange(copy.told[index].missed, 0);
    if ((missed & new_args) != 0) {
      const std::size_t size = contents[index].call.bytes.size();
      slot.range = {0, static_cast<std::uint16_t>(size)};
    }
    stage(slot, index, missed);
  }
  copy.behind.clear();
}

Result<void> ExecutableState::send_changes(Copy& copy, Work& work) {
  aim_at(copy);
  const auto at_risk = [&](NodeIndex index) { return must_upload_to_disable(copy, index); };
  if (has_switched_ && std::ranges::any_of(std::span(changed_.data(), changed_count_), at_risk)) {
    SAFECU_TRY(upload(copy, work));
  }
  const bool marked = &copy == &marked_;
  SAFECU_TRY(send_by_host(copy, [&](const Slot& slot) {
    const bool patchable = marked ? slot.device_node != nullptr : slot.users_patch && patcher_;
    return !patchable || (slot.staged & host_bits_) != 0;
  }));
  host_changes_ = 0;
  if (marked && !native_->marked_code.empty()) native_->marked_code.clear();
  return changed_count_ != 0 ? send_by_patch(copy, work) : Result<void>();
}

Result<void> ExecutableState::settle() {
  aim_at(plain_);
  Result<void> sent = send_by_host(plain_, [&](const Slot& slot) {
    return !patcher_ || !slot.users_patch || (slot.staged & host_bits_) != 0;
  });
  host_changes_ = 0;
  return sent;
}

void ExecutableState::stop_patching(std::string reason) {
  if (!patcher_) return;
  patcher_.reset();
  batching_.active = false;
  batching_.reason = std::move(reason);
  for (NodeIndex index = 0; index < slots_.size(); ++index) {
    if (plain_.told[index].patched()) stage_change(index, host_only);
  }
}

Result<void> ExecutableState::check_patches() {
  const std::optional<Status> failure = patcher_->failure();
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
  Result<void> sent = settle();
  if (!sent) sent = settle();
  if (!sent) report_drop_error(fail_in(sent.error(), "native_handle of an executable").value());
}

void ExecutableState::switch_to(Timeline& timeline) {
  // An upload follows the launches before it, but not a patch that no launch has followed.
  if (unfollowed_patch_) wait_before_launch({last_stream_, last_stream_->fence()});
  const bool first = !last_stream_;
  native_->note_use(timeline);
  last_stream_ = Ref<Timeline>::share(&timeline);
  stream_follows_ = first;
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

  if (patcher_) SAFECU_TRY(check_patches());
  if (last_stream_.get() != &work.timeline()) {
    SAFECU_TRY(mind_priority(work));
    switch_to(work.timeline());
  }
  for (const Fence& fence : waits_) SAFECU_TRY(work.timeline().wait_for(fence));

  Copy& copy = *SAFECU_TRY(choose_copy());
  const bool has_changes = changed_count_ != 0 || !copy.behind.empty();
  // Only a launch that repeats the last one is sure to allocate nothing, which a capture forbids.
  if (has_changes || !launch || !native_->launched || &copy != last_copy_ || allocates_) {
    SAFECU_TRY(work.scope().relax());
  }

  // The driver orders the launches of one executable; an upload brings that order to this stream.
  if (&copy != last_copy_ && !stream_follows_) SAFECU_TRY(upload(*last_copy_, work));
  if (has_changes) SAFECU_TRY(send_changes(copy, work));
  // cuda.h asks for an upload after host updates where the graph may patch itself.
  if (!launch || (has_users_nodes_ && copy.needs_upload)) SAFECU_TRY(upload(copy, work));
  if (launch) {
    SAFECU_TRY(check(api().GraphLaunch(copy.handle, work.native())));
    work.queued();
    native_->launched = true;
    ++copy.loads;
    last_copy_ = &copy;
    stream_follows_ = true;
  }
  // Every later launch follows this one, on whatever stream.
  waits_.clear();
  unfollowed_patch_ = false;
  return {};
}

}  // namespace safecu::detail
