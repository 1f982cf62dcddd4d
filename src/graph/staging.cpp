// Taking changes to an executable's nodes.
#include "graph/executable_state.hpp"
#include "launch/local_memory.hpp"

namespace safecu::detail {

void Stage::add_range(Slot& slot, Range range) {
  for (const Range* known = &slot.range;; known = &ranges_[known->next]) {
    if (known->offset == range.offset && known->size >= range.size) return;
    if (known->next == Range::none) break;
  }
  range.next = std::exchange(slot.range.next, static_cast<std::uint32_t>(ranges_.size()));
  ranges_.push_back(range);
}

void ExecutableState::stage_change(NodeIndex index, std::uint8_t what) {
  if ((what & host_bits_) != 0 && (slots_[index].staged & host_bits_) == 0) ++host_changes_;
  stage(slots_[index], index, what);
}

/// The short way for a buffer of the same context that takes the place of another.
bool ExecutableState::try_swap_address(const NodeId& node, std::size_t index, const Arg& arg) {
  if (arg.resource == nullptr || !is_plainly_right(node, index, arg)) return false;
  Slot& slot = slots_[node.index];
  const std::uint16_t offset = slot.specs[index].offset;
  const std::span holds(slot.holds, slot.hold_count);
  const auto held = std::ranges::find(holds, offset, &Hold::offset);
  Resource& resource = *resource_of(arg);
  if (held == holds.end() || resource.graph() != 0 ||
      resource.context().shared() != graph().context().shared() || several_contexts_) {
    return false;
  }
  if (std::memcmp(slot.bytes + offset, arg.data, sizeof(CUdeviceptr)) != 0) {
    std::memcpy(slot.bytes + offset, arg.data, sizeof(CUdeviceptr));
    stage_range(slot, node.index, {offset, sizeof(CUdeviceptr)});
  }
  acquire(resource);
  let_go(*held->resource);
  held->resource = Ref<Resource>::share(&resource);
  return true;
}

Result<void> ExecutableState::set_arg(const NodeId& node, std::size_t index, const Arg& arg) {
  if (try_swap_address(node, index, arg)) return {};
  return Updatable::set_arg(node, index, arg);
}

Result<NodeIndex> ExecutableState::index_of(const NodeId& node) const {
  const NodeIndex index = SAFECU_TRY(Updatable::index_of(node));
  if (index < slots_.size() && slots_[index].generation == node.generation) return index;
  return fail(Errc::not_found, "the node was added after this executable was made");
}

void ExecutableState::node_removed(NodeIndex index) {
  if (index >= slots_.size()) return;
  slots_[index].generation = 0;
  plain_.nodes[index] = nullptr;
}

void ExecutableState::allow_updates(bool allowed) {
  quick_graph_ = allowed && !exposed_ ? graph().id : UINT64_MAX;
}

void ExecutableState::refresh_slot(NodeIndex index) {
  Slot& slot = slots_[index];
  Content& content = contents[index];
  slot.quick_params = 0;
  if (content.call.kernel == nullptr) return;
  const std::vector<ParamSpec>& specs = content.call.layout().specs;
  if (!slot.users_patch) slot.quick_params = static_cast<std::uint16_t>(specs.size());
  slot.specs = specs.data();
  pointers_.resize(std::max(pointers_.size(), specs.size()));
  prepared_[index].func = content.call.function();
  write_shape(content.call.config, content.call.binding->grid_unit, prepared_[index]);
  slot.bytes = content.call.bytes.data();
  slot.holds = content.holds.data();
  slot.hold_count = static_cast<std::uint32_t>(content.holds.size());
  if (content.call.context.get() != graph().context().get()) several_contexts_ = true;
  slot.held_params = 0;
  for (const Hold& held : content.holds) {
    if (held.offset == Hold::no_offset) continue;
    const auto after = std::ranges::upper_bound(specs, held.offset, {}, &ParamSpec::offset);
    slot.held_params |= param_bit(after - specs.begin() - 1);
  }
}

void ExecutableState::list_awaited_events() {
  awaited_events_.clear();
  for (const std::vector<Content>* all : {&contents, &unpaired_}) {
    for (const Content& content : *all) {
      if (content.awaited != nullptr) awaited_events_.push_back(content.awaited);
      if (!content.nested) continue;
      awaited_events_.insert(awaited_events_.end(), content.nested->awaited.begin(),
                             content.nested->awaited.end());
    }
  }
  repeatable_ = repeatable_ && awaited_events_.empty();
}

void ExecutableState::wait_before_launch(const Fence& fence) {
  const auto known = std::ranges::find(waits_, fence.timeline.get(),
                                       [](const Fence& each) { return each.timeline.get(); });
  if (known == waits_.end()) return waits_.push_back(fence);
  known->position = std::max(known->position, fence.position);
}

void ExecutableState::acquire(Resource& resource) {
  if (const Fence* birth = resource.pending_allocation()) wait_before_launch(*birth);
  if (!resource.host_visible()) return;
  // Its `wait_idle` must know of our streams now, not only once we let it go.
  has_host_visible_ = true;
  let_go(resource);
}

void ExecutableState::acquire(const Content& content) {
  for (const Hold& each : content.holds) acquire(*each.resource);
}

void ExecutableState::let_go(Resource& resource) {
  native_->for_each_timeline([&](Timeline& timeline) { resource.note_use(timeline); });
}

void ExecutableState::let_go(const Content& content) {
  content.for_each_resource([&](Resource& resource) { let_go(resource); });
}

Result<void> ExecutableState::keep(std::vector<Hold> holds) {
  for (Hold& each : holds) acquire(*kept_.emplace_back(std::move(each)).resource);
  return {};
}

Result<void> ExecutableState::check_graph_memory(NodeIndex index, const Resource& resource) const {
  const auto is_it = [&](const Hold& held) { return held.resource.get() == &resource; };
  if (std::ranges::any_of(contents[index].holds, is_it)) return {};
  if (!paired_ || graph().structure != first_structure_) {
    return fail(Errc::update_refused,
                "a node cannot be given graph memory once the graph has been edited, or the "
                "executable updated from another");
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  return check_memory_order(graph(), {{&resource, index}});
}

/// `finish_staging` must follow.
void ExecutableState::stage_arg(NodeIndex index, const ArgWrite& write) {
  Slot& slot = slots_[index];
  Content& content = contents[index];
  const bool same =
      std::memcmp(content.call.bytes.data() + write.offset, write.data, write.size) == 0;
  if (!same || (write.resource != nullptr && !slot.holds_at(write.offset, write.resource))) {
    if (write.resource != nullptr) acquire(*write.resource);
    replaced_.write(content, write);
    refresh_slot(index);
  }
  if (same && !slot.users_patch) return;
  stage_range(slot, index,
              {static_cast<std::uint16_t>(write.offset), static_cast<std::uint16_t>(write.size)});
  if (write.size > largest_patch && !slot.users_patch) stage_change(index, host_only);
}

void ExecutableState::finish_staging(NodeIndex index) {
  replaced_.pass_on(contents[index]);
  if (contents[index].holds.size() != slots_[index].hold_count) refresh_slot(index);
  replaced_.clear([&](Resource& old) { let_go(old); });
}

Result<void> ExecutableState::write_arg(NodeIndex index, const ArgWrite& write) {
  if (exposed_) return replace_arg(index, write);
  stage_arg(index, write);
  finish_staging(index);
  return {};
}

Result<void> ExecutableState::write_grid(NodeIndex index, const Dim3& grid) {
  if (exposed_) return replace_grid(index, grid);
  LaunchConfig& config = contents[index].call.config;
  if (config.grid == grid && !slots_[index].users_patch) return {};
  config.grid = grid;
  write_shape(config, contents[index].call.binding->grid_unit, prepared_[index]);
  stage_change(
      index, patcher_ && contents[index].call.grid_is_special() ? new_grid | host_only : new_grid);
  return {};
}

/// The flag stands for the node's edges, which an executable cannot change. Setting it only allows
/// an early start, but a kernel without it relies on a late one.
Result<void> ExecutableState::check_programmatic(NodeIndex index,
                                                 const LaunchConfig& config) const {
  if (config.programmatic_stream_serialization ||
      !contents[index].call.config.programmatic_stream_serialization) {
    return {};
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  if (graph().structure == first_structure_ &&
      !SAFECU_TRY(InEdges::of(plain_.nodes[index])).has_programmatic()) {
    return {};
  }
  return fail(Errc::update_refused,
              "the node was made with programmatic_stream_serialization, and an executable cannot "
              "take that back; keep it in the config, or change the graph and instantiate again");
}

Result<void> ExecutableState::write_call(NodeIndex index, const Call& call, Ref<CodeOwner> owner) {
  const KernelCall& old = contents[index].call;
  const LaunchConfig& config = *call.config;
  SAFECU_TRY(survey_.fixed.check_update(old, call));
  SAFECU_TRY(check_programmatic(index, config));
  if (owner) {
    SAFECU_TRY(
        make_room_for_frames(SAFECU_TRY(frame_bytes(*call.kernel, *call.context)), *call.context));
  }
  // The driver may refuse another kernel or block, so it is asked now.
  if (owner || exposed_ || slots_[index].users_patch || config.block != old.config.block ||
      config.shared_bytes != old.config.shared_bytes || config.cluster != old.config.cluster) {
    return replace_call(index, call, std::move(owner));
  }
  RaisedLimit limit;  // A raw call may have lowered it.
  SAFECU_TRY(limit.raise(*call.kernel, *call.context, config.shared_bytes));
  limit.keep();
  const std::vector<ParamSpec>& specs = call.binding->layout.specs;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const Arg& arg = call.args[i];
    stage_arg(index, {specs[i].offset, arg.size, arg.data, resource_of(arg)});
  }
  finish_staging(index);
  return write_grid(index, config.grid);
}

Result<void> ExecutableState::replace_kernel(NodeIndex index) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(next_.call.context->native()));
  const std::uint8_t staged = slots_[index].staged;
  const KernelCall& old = contents[index].call;
  next_.call.config.programmatic_stream_serialization =
      old.config.programmatic_stream_serialization;
  const bool gains_cluster = has_own_cluster(next_.call.config, next_.call.required_cluster) &&
                             !has_own_cluster(old.config, old.required_cluster);
  std::swap(contents[index], next_);
  std::unique_lock lock(graph().mutex);
  Result<void> sent = send_node(plain_, index, true);
  lock.unlock();
  if (!sent) {
    std::swap(contents[index], next_);
    // The driver may have taken part of it.
    if (sent.error().code() == Errc::out_of_memory && contents[index].call.kernel != nullptr) {
      stage_change(index, new_grid | host_only);
    }
    return sent;
  }
  if (gains_cluster) survey_.fixed.own_clusters.push_back(FixedAttributes::somewhere);
  if (batching_.active) {
    marked_.miss(index, staged | new_args | host_only);
    if (next_.call.owner) native_->marked_code.try_emplace(index, next_.call.owner->code());
  }
  acquire(contents[index]);
  let_go(next_);
  refresh_slot(index);
  return {};
}

Result<void> ExecutableState::write_node(NodeIndex index, NodeSpec& spec) {
  Content& content = contents[index];
  std::size_t gained_clusters = 0;
  if (spec.content.nested) {
    const Survey& survey = spec.content.nested->survey;
    FixedAttributes fixed = content.nested ? content.nested->survey.fixed : FixedAttributes();
    fixed.has_priorities = survey_.fixed.has_priorities;
    SAFECU_TRY(survey.check_runnable());
    SAFECU_TRY(fixed.check_update(survey.fixed));
    SAFECU_TRY(make_room_for_frames(survey.largest_frame, *graph().context()));
    gained_clusters = survey.fixed.own_clusters.size() - fixed.own_clusters.size();
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  const auto send = [&](Copy& copy) {
    copy.needs_upload = true;
    copy.told[index].updated_at = copy.loads;
    return api().GraphExecNodeSetParams(copy.handle, copy.nodes[index], &spec.params);
  };
  const CUresult result = send(plain_);
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED ||
      result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) {
    return Failure(Status(Errc::update_refused,
                          "the driver cannot apply that to an executable (another kind of memory, "
                          "size of fill or topology of child needs a new one)",
                          result));
  }
  SAFECU_TRY(check(result));
  ++batching_.host_updates;
  if (batching_.active) {
    const Result<void> also = check(send(marked_), "the patchable copy could not take an update");
    if (!also) {
      stop_patching(also.error().message());
      report_drop_error(also.error());
    }
  }
  std::vector<std::size_t>& own_clusters = survey_.fixed.own_clusters;
  own_clusters.insert(own_clusters.end(), gained_clusters, FixedAttributes::somewhere);
  std::swap(content, spec.content);
  acquire(content);
  let_go(spec.content);
  if (content.awaited != nullptr || content.nested) list_awaited_events();
  if (spec.params.type != CU_GRAPH_NODE_TYPE_MEMSET) return {};
  fills_[index] = {spec.params.memset};
  fill_was_set(index);
  settle_if_exposed();
  return {};
}

}  // namespace safecu::detail
