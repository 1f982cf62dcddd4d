// Taking changes to an executable's nodes.
#include "graph/executable_state.hpp"

namespace safecu::detail {
namespace {

/// Above this many bytes, one driver call beats one GPU thread's patches.
constexpr std::uint32_t largest_patch = 256;

constexpr std::uint64_t param_bit(std::size_t index) {
  return std::uint64_t{1} << std::min<std::size_t>(index, 63);
}

/// The driver keeps more than the grid for such a launch, and a patch would leave that stale.
bool grid_is_special(const LaunchConfig& config) {
  return config.cooperative || config.cluster != no_cluster;
}

bool holds_at(const Content& content, std::uint32_t offset, const Shared* resource) {
  return std::ranges::any_of(content.holds, [&](const Hold& held) {
    return held.offset == offset && held.resource.shared() == resource;
  });
}

}  // namespace

inline void ExecutableState::stage(NodeIndex index, std::uint8_t what) {
  Slot& slot = slots_[index];
  if ((slot.staged & listed) == 0) changed_[changed_count_++] = index;
  slot.staged |= listed | what;
}

void ExecutableState::stage_for_host(NodeIndex index) { stage(index, host_only); }

void ExecutableState::add_range(Slot& slot, Range range) {
  for (const Range* known = &slot.range;; known = &ranges_[known->next]) {
    if (known->offset == range.offset && known->size >= range.size) return;
    if (known->next == no_node) break;
  }
  range.next = std::exchange(slot.range.next, static_cast<std::uint32_t>(ranges_.size()));
  ranges_.push_back(range);
}

inline void ExecutableState::stage_range(NodeIndex index, Range range) {
  Slot& slot = slots_[index];
  if ((slot.staged & new_args) == 0) [[likely]] {
    slot.range = range;
    stage(index, new_args);
  } else if (slot.device_node != nullptr) {
    add_range(slot, range);  // A host update sends all the bytes anyway.
  }
}

template <class Word>
inline Result<void> ExecutableState::set_word(NodeIndex index, ParamSpec spec, const void* value) {
  std::byte* place = slots_[index].bytes + spec.offset;
  if (std::memcmp(place, value, sizeof(Word)) == 0) return {};
  std::memcpy(place, value, sizeof(Word));
  stage_range(index, {spec.offset, sizeof(Word)});
  return {};
}

// The hot loop of graph applications. All that is not plainly right goes the general way, which
// also words the failures.
Result<void> ExecutableState::set_arg(const NodeId& node, std::size_t index, const Arg& arg) {
  if (node.graph == quick_graph_ && node.index < slots_.size()) [[likely]] {
    const Slot& slot = slots_[node.index];
    if (slot.generation == node.generation && index < slot.quick_params &&
        slot.specs[index].takes(arg)) [[likely]] {
      const ParamSpec spec = slot.specs[index];
      if (arg.resource == nullptr && (slot.held_params & param_bit(index)) == 0) [[likely]] {
        if (spec.size == 4) return set_word<std::uint32_t>(node.index, spec, arg.data);
        if (spec.size == 8) return set_word<std::uint64_t>(node.index, spec, arg.data);
      } else if (arg.resource != nullptr) {
        return set_address(node, index, arg);
      }
    }
  }
  return Updatable::set_arg(node, index, arg);
}

/// The quick way on for a buffer that takes the place of another.
Result<void> ExecutableState::set_address(const NodeId& node, std::size_t index, const Arg& arg) {
  const ParamSpec spec = slots_[node.index].specs[index];
  Content& content = contents[node.index];
  Resource& resource = *resource_of(arg);
  const auto held = std::ranges::find(content.holds, spec.offset, &Hold::offset);
  if (held == content.holds.end() || resource.graph() != 0 ||
      resource.context().shared() != content.call.context.shared()) {
    return Updatable::set_arg(node, index, arg);
  }
  SAFECU_TRY(set_word<CUdeviceptr>(node.index, spec, arg.data));
  if (held->resource.get() == &resource) return {};
  acquire(resource);
  let_go(*held->resource);
  held->resource = Ref<Resource>::share(&resource);
  return {};
}

Result<NodeIndex> ExecutableState::index_of(const NodeId& node) const {
  const NodeIndex index = SAFECU_TRY(Updatable::index_of(node));
  if (index < slots_.size() && slots_[index].generation == node.generation) return index;
  return fail(Errc::not_found, "the node was added after this executable was made");
}

void ExecutableState::node_removed(NodeIndex index) {
  if (index >= slots_.size()) return;
  slots_[index].generation = 0;
  // Only a raw call can remove a node whose changes have not been sent, and they are lost with it.
  if (!native_->clone) slots_[index].staged &= listed;
}

void ExecutableState::allow_updates(bool allowed) {
  quick_graph_ = allowed && !exposed_ ? graph().id : UINT64_MAX;
}

void ExecutableState::refresh_slot(NodeIndex index) {
  Slot& slot = slots_[index];
  Content& content = contents[index];
  slot.quick_params = 0;
  if (content.call.kernel == nullptr) return;
  const std::vector<ParamSpec>& specs = content.call.layout->specs;
  if (!slot.users_patch) slot.quick_params = static_cast<std::uint16_t>(specs.size());
  slot.specs = specs.data();
  slot.bytes = content.call.bytes.data();
  slot.held_params = 0;
  for (const Hold& held : content.holds) {
    if (held.offset == Hold::no_offset) continue;
    const auto after = std::ranges::upper_bound(specs, held.offset, {}, &ParamSpec::offset);
    slot.held_params |= param_bit(after - specs.begin() - 1);
  }
}

void ExecutableState::wait_before_launch(const Fence& fence) {
  const auto known = std::ranges::find(waits_, fence.timeline.get(),
                                       [](const Fence& each) { return each.timeline.get(); });
  if (known == waits_.end()) return waits_.push_back(fence);
  known->position = std::max(known->position, fence.position);
}

void ExecutableState::acquire(Resource& resource) {
  const Fence& birth = resource.birth();
  if (birth.timeline && !birth.timeline->has_reached(birth.position)) wait_before_launch(birth);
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

Result<void> ExecutableState::write_arg(NodeIndex index, const ArgWrite& write) {
  if (exposed_) return replace_arg(index, write);
  Slot& slot = slots_[index];
  Content& content = contents[index];
  std::byte* place = content.call.bytes.data() + write.offset;
  const bool same = std::memcmp(place, write.data, write.size) == 0;
  if (!same || (write.resource != nullptr && !holds_at(content, write.offset, write.resource))) {
    if (write.resource != nullptr) acquire(*write.resource);
    rehold(content, write, [&](Resource& old) { let_go(old); });
    std::memcpy(place, write.data, write.size);
    refresh_slot(index);
  }
  if (same && !slot.users_patch) return {};
  stage_range(index,
              {static_cast<std::uint16_t>(write.offset), static_cast<std::uint16_t>(write.size)});
  if (write.size > largest_patch && !slot.users_patch) stage(index, host_only);
  return {};
}

Result<void> ExecutableState::write_grid(NodeIndex index, const Dim3& grid) {
  if (exposed_) return replace_grid(index, grid);
  LaunchConfig& config = contents[index].call.config;
  if (config.grid == grid && !slots_[index].users_patch) return {};
  config.grid = grid;
  stage(index, grid_is_special(config) ? new_grid | host_only : new_grid);
  return {};
}

Result<void> ExecutableState::write_call(NodeIndex index, const Call& call, Ref<CodeOwner> owner) {
  const KernelCall& old = contents[index].call;
  const LaunchConfig& config = *call.config;
  if (!same_attributes(old.config, config)) {
    return fail(Errc::update_refused,
                "an executable cannot change a node's cluster, cooperative or priority; it has "
                "cluster ",
                to_text(old.config.cluster), ", cooperative ",
                old.config.cooperative ? "on" : "off", " and priority ",
                old.config.priority.value_or(0));
  }
  // The driver may refuse another kernel or block, so it is asked now.
  if (owner || exposed_ || slots_[index].users_patch || config.block != old.config.block ||
      config.shared_bytes != old.config.shared_bytes) {
    return replace_call(index, call, std::move(owner));
  }
  const std::vector<ParamSpec>& specs = call.layout->specs;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const Arg& arg = call.args[i];
    SAFECU_TRY(write_arg(index, {specs[i].offset, arg.size, arg.data, resource_of(arg)}));
  }
  return write_grid(index, config.grid);
}

Result<void> ExecutableState::replace_kernel(NodeIndex index) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(next_.call.context->native()));
  Slot& slot = slots_[index];
  const bool had_values = contents[index].call.kernel != nullptr;
  std::swap(contents[index], next_);
  std::unique_lock lock(graph().mutex);
  Result<void> sent = send_node(index, true);
  lock.unlock();
  if (!sent) {
    std::swap(contents[index], next_);
    // Part of it may have gone out, which would bring back values from before the last patches.
    if (had_values && (slot.patched_params || slot.patched_enabled)) stage(index, host_only);
    return sent;
  }
  acquire(contents[index]);
  let_go(next_);
  refresh_slot(index);
  return {};
}

Result<void> ExecutableState::write_node(NodeIndex index, NodeSpec spec) {
  Content& content = contents[index];
  if (spec.content.nested) {
    const FixedAttributes none;
    SAFECU_TRY(
        (content.nested ? content.nested->fixed : none).check_update(spec.content.nested->fixed));
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
  const CUresult result =
      api().GraphExecNodeSetParams(native_->handle, slots_[index].native, &spec.params);
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED ||
      result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) {
    return Failure(Status(Errc::update_refused,
                          "the driver cannot apply that to an executable (another kind of memory, "
                          "size of fill or topology of child needs a new one)",
                          result));
  }
  SAFECU_TRY(check(result));
  ++batching_.host_updates;
  host_updated_ = true;
  std::swap(content, spec.content);
  acquire(content);
  let_go(spec.content);
  return {};
}

Result<NodeIndex> ExecutableState::switchable(const NodeId& node) const {
  const NodeIndex index = SAFECU_TRY(index_of(node));
  const NodeKind kind = graph().nodes[index].kind;
  if (kind == NodeKind::kernel || kind == NodeKind::copy || kind == NodeKind::fill) return index;
  return fail(Errc::not_supported, "only kernel, copy and fill nodes can be disabled, and this ",
              "one's kind is ", to_string(kind));
}

Result<void> ExecutableState::set_enabled(const NodeId& node, bool enabled) {
  const NodeIndex index = SAFECU_TRY(switchable(node));
  Slot& slot = slots_[index];
  if (exposed_) {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
    SAFECU_TRY(send_enabled(slot, enabled));
  } else if (slot.enabled != enabled || slot.users_patch) {
    const bool special = grid_is_special(contents[index].call.config) && !slot.users_patch;
    stage(index, special ? new_enabled | host_only : new_enabled);
  }
  slot.enabled = enabled;
  return {};
}

Result<bool> ExecutableState::is_enabled(const NodeId& node) const {
  return slots_[SAFECU_TRY(switchable(node))].enabled;
}

}  // namespace safecu::detail
