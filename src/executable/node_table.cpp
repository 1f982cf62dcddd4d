#include "executable/node_table.hpp"

#include "operation/nested.hpp"

namespace safecu::detail {
namespace {

/// All that stays true of a node when an update gives it unknown values.
Operation without_values(const Operation& operation) {
  Operation shape;
  if (const auto* launch = operation.as<KernelLaunch>()) {
    KernelLaunch& attributes = shape.action.emplace<KernelLaunch>();
    attributes.context = launch->context;
    attributes.packed_config = launch->packed_config;
    attributes.required_cluster = launch->required_cluster;
    attributes.inherited_priority = launch->inherited_priority;
  } else if (const auto* set = operation.as<Memset>()) {
    shape.action.emplace<Memset>(*set).target = 0;
  } else if (const Nested* nested = operation.nested()) {
    shape.action = ChildGraph{std::make_shared<Nested>(Nested{nested->survey})};
  }
  return shape;
}

}  // namespace

void Stage::add_range(Slot& slot, Range range) {
  if ((slot.staged & host_only) != 0) return;
  std::size_t bytes = range.size;
  for (const Range* known = &slot.range;; known = &ranges_[known->next]) {
    if (known->offset == range.offset && known->size >= range.size) return;
    bytes += known->size;
    if (known->next == Range::none) break;
  }
  if (bytes > largest_patch && !slot.users_patch) {  // That also keeps the list short.
    const auto node = static_cast<NodeIndex>(&slot - slots_.data());
    return static_cast<NodeTable&>(*this).stage_change(node, host_only);
  }
  range.next = std::exchange(slot.range.next, static_cast<std::uint32_t>(ranges_.size()));
  ranges_.push_back(range);
}

bool Stage::try_set_new_buffer(std::uint32_t node, ResourceAccess& access, Shared* resource,
                               std::uint64_t address, std::size_t size) {
  auto& table = static_cast<NodeTable&>(*this);
  auto& next = *static_cast<Resource*>(resource);
  Slot& slot = slots_[node];
  if (next.graph() != 0 || next.context().get() != table.context_ || !slot.in_graphs_context) {
    return false;
  }
  set_range(slot, node, access, address, size);
  const Holdings::Removed removed = table.operations_.exchange(access, next);
  return true;
}

NodeTable::NodeTable(const GraphState& source, Holdings::Watcher& watcher)
    : context_(source.graph().context().get()),
      watcher_(watcher),
      operations_(&watcher),
      of_no_node_(&watcher),
      of_first_graph_(&watcher),
      finder_(source.graph().id),
      prepared_(source.graph().nodes.size()) {
  const ChunkList<NativeGraph::Node>& nodes = source.graph().nodes;
  uses_ = &operations_.uses();
  slot_count_ = nodes.size();
  slots_.resize(slot_count_);
  changed_.resize(slot_count_);
  for (NodeIndex index = 0; index < slot_count_; ++index) {
    slots_[index].generation = nodes[index].generation;
    slots_[index].device_node = nodes[index].device_node;
    slots_[index].users_patch = nodes[index].device_node != nullptr;
    if (!source.graph().greens.empty()) greens_.push_back(nodes[index].green);
  }
  for (const Ref<Resource>& kept : source.kept()) of_first_graph_.add(*kept);
  take_all(source, true);
}

void NodeTable::refresh_accesses(NodeIndex index) {
  Slot& slot = slots_[index];
  auto& accesses = operations_.values(index).accesses;
  slot.accesses = accesses.data();
  slot.access_count = static_cast<std::uint32_t>(accesses.size());
  slot.held_params = 0;
  const std::vector<ParamSpec>& params = launch(index).layout().specs;
  for (std::size_t i = 0; i < params.size(); ++i) {
    const ResourceAccess* first = first_access_from(accesses, params[i].offset);
    if (first == accesses.end()) break;
    if (first->offset < params[i].offset + params[i].size) slot.held_params |= param_bit(i);
  }
}

void NodeTable::refresh(NodeIndex index) {
  Slot& slot = slots_[index];
  slot.fast_params = 0;
  if (operations_[index].known_launch() == nullptr) return;
  auto& values = std::get<KernelLaunch>(operations_.values(index).action);
  const std::vector<ParamSpec>& specs = values.layout().specs;
  if (!slot.users_patch) slot.fast_params = static_cast<std::uint16_t>(specs.size());
  slot.specs = specs.data();
  slot.bytes = values.bytes.data();
  slot.in_graphs_context = values.context == context_;
  pointers_.resize(std::max(pointers_.size(), specs.size()));
  prepared_[index].func = values.function();
  run_in(green(index), values.kernel->native(), prepared_[index]);
  write_shape(values.config(), values.binding->grid_unit, prepared_[index]);
  refresh_accesses(index);
}

void NodeTable::stage_change(NodeIndex index, std::uint8_t what) {
  Slot& slot = slots_[index];
  if ((what & new_args) != 0) {
    const std::size_t size = launch(index).bytes.size();
    slot.range = {0, static_cast<std::uint16_t>(size)};
    if (size > largest_patch && !slot.users_patch) what |= host_only;
  }
  if ((what & host_bits_) != 0 && (slot.staged & host_bits_) == 0) ++host_changes_;
  stage(slot, index, what);
}

void NodeTable::stage_bytes(NodeIndex index, std::uint32_t offset, std::uint32_t size) {
  Slot& slot = slots_[index];
  stage_range(slot, index, {static_cast<std::uint16_t>(offset), static_cast<std::uint16_t>(size)});
  if (size > largest_patch && !slot.users_patch) stage_change(index, host_only);
}

void NodeTable::stage_arg(NodeIndex index, const ArgWrite& write) {
  const Slot& slot = slots_[index];
  const bool same = std::memcmp(slot.bytes + write.offset, write.arg.data, write.arg.size) == 0;
  if (!same || slot.users_patch) stage_bytes(index, write.offset, write.arg.size);
  // Even the same bytes may point into a new buffer, or come with another `uses`.
  const std::size_t accesses = operations_[index].accesses.size();
  const Holdings::Removed removed = operations_.write(index, write, editor_, finder_);
  if (editor_.has_replaced() || operations_[index].accesses.size() != accesses)
    refresh_accesses(index);
}

void NodeTable::stage_grid(NodeIndex index, const Dim3& grid) {
  auto& values = std::get<KernelLaunch>(operations_.values(index).action);
  if (values.config().grid == grid && !slots_[index].users_patch) return;
  values.packed_config.set_grid(grid);
  write_shape(values.config(), values.binding->grid_unit, prepared_[index]);
  stage_change(index, values.grid_is_special() ? new_grid | host_only : new_grid);
}

void NodeTable::stage_launch(NodeIndex index, const Operation& next) {
  const auto& values = std::get<KernelLaunch>(next.action);
  for (const ParamSpec& param : values.layout().specs) {
    const std::byte* now = slots_[index].bytes + param.offset;
    if (std::memcmp(now, values.bytes.data() + param.offset, param.size) != 0) {
      stage_bytes(index, param.offset, param.size);
    }
  }
  stage_grid(index, values.config().grid);
  const Holdings::Removed removed = set(index, next);
}

Holdings::Removed NodeTable::set(NodeIndex index, const Operation& operation) {
  Holdings::Removed removed = operations_.set(index, operation);
  refresh(index);
  has_known_values_ = true;
  return removed;
}

void NodeTable::take_unpaired(const GraphState& source, Holdings& held,
                              std::vector<ResourceAccess>& fields) {
  held.add(source.operations().holdings());
  Operation changed;
  for (NodeIndex index = 0; index < source.operations().size(); ++index) {
    const Operation* operation = &source.operations()[index];
    if (editor_.has_replaced()) {
      editor_.pass_on(changed = *operation);
      operation = &changed;
    }
    for (const ResourceAccess& access : operation->accesses) {
      if (!access.in_field) continue;
      fields.push_back(access);
      held.add(resource_of(access));
    }
  }
}

void NodeTable::note_fields(ArgumentEditor& editor) const {
  editor.reset();
  editor.note_fields(unpaired_fields_);
  const std::size_t known = has_known_values_ ? operations_.size() : 0;
  for (NodeIndex index = 0; index < known; ++index) editor.note_fields(operations_[index].accesses);
}

void NodeTable::inherit_fields(const NodeTable& old) {
  old.note_fields(editor_);
  Operation next;
  for (NodeIndex index = 0; index < size() && editor_.has_replaced(); ++index) {
    editor_.pass_on(next = operations_[index]);
    const Holdings::Removed removed = set(index, next);
  }
}

void NodeTable::take_all(const GraphState& source, bool paired) {
  note_fields(editor_);

  // The old ones end up in these, and are released last.
  OperationTable operations(&watcher_);
  Holdings held(&watcher_);
  for (const Ref<Resource>& kept : source.kept()) held.add(*kept);
  unpaired_fields_.clear();
  if (!paired) take_unpaired(source, held, unpaired_fields_);
  of_no_node_.swap(held);
  if (!paired && !has_known_values_) return;

  if (paired) operations.copy_from(source.operations(), size());
  Operation next;
  for (NodeIndex index = 0; index < size() && (!paired || editor_.has_replaced()); ++index) {
    if (paired) {
      editor_.pass_on(next = operations[index]);
      const Holdings::Removed removed = operations.set(index, next);
    } else {
      operations.add(index, without_values(operations_[index]));
    }
  }
  operations_.swap(operations);
  has_known_values_ = paired;
  for (NodeIndex index = 0; index < size(); ++index) refresh(index);
}

void NodeTable::assume_own_clusters() {
  for (NodeIndex index = 0; index < size(); ++index) {
    if (auto* values = operations_.values(index).as<KernelLaunch>())
      values->required_cluster = Dim3{2};
  }
}

void NodeTable::keep_changed(std::size_t count) {
  changed_count_ = count;
  host_changes_ = 0;
  if (count == 0) ranges_.clear();
}

void NodeTable::add_host_bits(std::uint8_t bits) {
  host_bits_ |= bits;
  host_changes_ = std::ranges::count_if(
      changed(), [&](NodeIndex index) { return (slots_[index].staged & host_bits_) != 0; });
}

}  // namespace safecu::detail
