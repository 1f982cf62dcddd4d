// Sending an executable's staged changes, and launching it.
#include "graph/executable_state.hpp"

namespace safecu::detail {
namespace {

// Costs as measured, in host updates of a plain node.
constexpr std::size_t patch_cost = 20;         // Launching the patch kernel.
constexpr std::size_t marked_update_cost = 8;  // A host update of a marked node.

[[gnu::cold, gnu::noinline]] Failure refused(const KernelCall& call, CUresult result) {
  // The user may have lowered the limit on shared memory, which the driver does not say.
  Result<void> cause = call.kernel->check_shared(call.config.shared_bytes, *call.context);
  if (cause) cause = check(result);
  return fail_in(cause.error(), "updating a node of ", call.kernel->label());
}

}  // namespace

Result<void> ExecutableState::send_params(Copy& copy, NodeIndex index) {
  const KernelCall& call = contents[index].call;
  CUDA_KERNEL_NODE_PARAMS params{};
  const CUresult result = with_kernel_params(call, params, [&] {
    return api().GraphExecKernelNodeSetParams(copy.handle, copy.nodes[index], &params);
  });
  if (result != CUDA_SUCCESS) return refused(call, result);
  Copy::Node& told = copy.told[index];
  told.patched_params = told.params_due = false;
  told.updated_at = copy.loads;
  copy.needs_upload = true;
  ++batching_.host_updates;
  return {};
}

/// The loop that a step without batching spends its time in. It sends the plain copy's nodes from
/// `next` on while they need new parameters and nothing else, and leaves `next` at the first other.
Result<void> ExecutableState::send_usual(const NodeIndex*& next, const NodeIndex* end) {
  // Copies, as the compiler would load members again after each call.
  Slot* const slots = slots_.data();
  CUDA_KERNEL_NODE_PARAMS* const prepared = prepared_.data();
  const CUgraphNode* const nodes = plain_.nodes.data();
  CUresult result = CUDA_SUCCESS;
  const NodeIndex* at = next;
  for (; at != end; ++at) {
    const NodeIndex index = *at;
    Slot& slot = slots[index];
    Copy::Node& told = plain_.told[index];
    const unsigned changes = slot.staged & ~listed;
    if (changes == 0 || (changes & ~(new_args | new_grid)) != 0 || slot.quick_params == 0 ||
        told.enabled != slot.enabled || nodes[index] == nullptr) [[unlikely]]
      break;
    if (end - at > 2) [[likely]] {  // These arrive while the driver is busy.
      __builtin_prefetch(&slots[at[2]]);
      __builtin_prefetch(slots[at[1]].bytes);
      __builtin_prefetch(&prepared[at[1]]);
      __builtin_prefetch(&prepared[at[1]].ctx);
    }
    void** const pointers = prepared[index].kernelParams = pointers_.data();
    std::byte* const bytes = slot.bytes;
    const ParamSpec* const specs = slot.specs;
    for (std::size_t i = 0; i < slot.quick_params; ++i) pointers[i] = bytes + specs[i].offset;
    result = api().GraphExecKernelNodeSetParams(plain_.handle, nodes[index], &prepared[index]);
    if (result != CUDA_SUCCESS) [[unlikely]]
      break;
    told.params_due = false;
    told.updated_at = plain_.loads;
    slot.staged = 0;
  }
  plain_.needs_upload = plain_.needs_upload || at != next;
  batching_.host_updates += at - std::exchange(next, at);
  if (result != CUDA_SUCCESS) return refused(contents[*at].call, result);
  return {};
}

// Any host update of a node replaces all that patches have done to it with the driver's host copy,
// so that copy is brought up to date whole.
Result<void> ExecutableState::send_node(Copy& copy, NodeIndex index, bool with_params) {
  Slot& slot = slots_[index];
  const Copy::Node& told = copy.told[index];
  if (told.patched() || told.enabled != slot.enabled) SAFECU_TRY(send_switch(copy, index));
  if (with_params || (slot.staged & (new_args | new_grid)) != 0 || told.patched_params ||
      told.params_due) {
    SAFECU_TRY(send_params(copy, index));
  }
  slot.staged &= listed;
  return {};
}

/// Sends the changed nodes that no patch can serve, and leaves the others listed.
Result<void> ExecutableState::send_by_host(Copy& copy) {
  // In the plain copy, only the nodes that the user has marked have a device node.
  const bool marked = &copy == &marked_;
  const auto by_host = [marked, can_patch = patcher_ != nullptr, bits = host_bits_,
                        slots = slots_.data()](NodeIndex index) {
    const Slot& slot = slots[index];
    const bool patchable = marked ? slot.device_node != nullptr : slot.users_patch && can_patch;
    return !patchable || (slot.staged & bits) != 0;
  };
  const NodeIndex* const begin = changed_.data();
  const NodeIndex* const end = begin + changed_count_;
  const NodeIndex* next = std::find_if(begin, end, by_host);
  if (next == end) return {};
  Scope scope;  // The driver crashes if there is no current context.
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  const std::lock_guard lock(graph().mutex);
  Result<void> result;
  for (changed_count_ = next - begin; next != end; ++next) {
    if (result && !marked) result = send_usual(next, end);
    if (next == end) break;
    const NodeIndex index = *next;
    Slot& slot = slots_[index];
    if (result && by_host(index)) {
      // Only a raw call can remove a node whose changes have not been sent, and they go with it.
      if (slot.staged != listed && copy.nodes[index] != nullptr) {
        result = send_node(copy, index, false);
      }
      // After a failure, part of it may have gone out.
      slot.staged = result ? 0 : slot.staged | host_only;
      if (result) continue;
    }
    changed_[changed_count_++] = index;
  }
  if (changed_count_ == 0) ranges_.clear();
  return result;
}

Result<void> ExecutableState::upload(Copy& copy, Work& work) {
  if (!may_upload()) return {};  // Nothing patches such a graph, and its first launch uploads it.
  SAFECU_TRY(check(api().GraphUpload(copy.handle, work.native()), "uploading it"));
  work.queued();
  copy.needs_upload = false;
  ++copy.loads;
  last_copy_ = &copy;
  stream_follows_ = true;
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
    const Slot* const slots = slots_.data();
    const Copy::Node* const told = other.told.data();
    for (const NodeIndex index : std::span(changed_.data(), changed_count_)) {
      const Slot& slot = slots[index];
      if ((slot.staged & ~told[index].missed) == 0) [[likely]]
        continue;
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
  if (&copy == &marked_ && copy.behind.empty() && SAFECU_TRY(try_usual_patches(work))) return {};
  aim_at(copy);
  const auto at_risk = [&](NodeIndex index) { return must_upload_to_disable(copy, index); };
  if (has_switched_ && std::ranges::any_of(std::span(changed_.data(), changed_count_), at_risk)) {
    SAFECU_TRY(upload(copy, work));
  }
  SAFECU_TRY(send_by_host(copy));
  host_changes_ = 0;
  if (&copy == &marked_ && !native_->marked_code.empty()) native_->marked_code.clear();
  return changed_count_ != 0 ? send_by_patch(copy, work) : Result<void>();
}

Result<void> ExecutableState::settle() {
  aim_at(plain_);
  Result<void> sent = send_by_host(plain_);
  host_changes_ = 0;
  return sent;
}

// The changes have been accepted, so a failure here is not their caller's. They stay staged for the
// next launch that safecu makes.
void ExecutableState::settle_if_exposed() noexcept {
  if (!exposed_) return;
  Result<void> sent = settle();
  if (!sent) sent = settle();
  if (sent) return;
  report_drop_error(
      fail_in(sent.error(), "sending changes to an executable's native_handle").value());
}

void ExecutableState::expose() noexcept {
  if (exposed_ || !may_call_driver()) return;
  exposed_ = true;
  allow_updates(false);
  stop_patching("native_handle() was called");
  settle_if_exposed();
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
  repeatable_ = false;
  if (!footprint_.empty()) SAFECU_TRY(footprint_.make_room(stream, *native_));
  Work work(stream);
  SAFECU_TRY(work.begin_launch());
  SAFECU_TRY(work.refuse_capture("an executable cannot be a node (use add_child_graph)"));

  // The driver would add the stream to that capture, and run nothing.
  for (const EventState* event : awaited_events_) {
    if (launch && SAFECU_TRY(event->is_in_running_capture())) {
      return fail(Errc::invalid_state, "a node waits for an event of a running capture");
    }
  }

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
    repeatable_ = &copy == &plain_ && !allocates_ && !has_users_nodes_ && awaited_events_.empty() &&
                  batching_.patch_launches == 0 && streams_give_context();
  }
  if (!launch && !may_upload()) return {};
  if (!footprint_.empty()) {
    footprint_.note_mapped(work.context(), native_->launched && !native_->left_allocated.empty());
  }
  // Every later launch follows this one, on whatever stream.
  waits_.clear();
  unfollowed_patch_ = false;
  return {};
}

}  // namespace safecu::detail
