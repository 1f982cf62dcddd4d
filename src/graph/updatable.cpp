#include "graph/updatable.hpp"

namespace safecu {
namespace detail {
namespace {

Result<const ParamSpec*> param_of(const KernelCall& call, std::size_t index) {
  const std::vector<ParamSpec>& specs = call.layout().specs;
  if (index < specs.size()) return &specs[index];
  return fail(Errc::out_of_range, "there is no argument ", index, ", the kernel takes ",
              specs.size());
}

}  // namespace

Result<NodeIndex> Updatable::index_of(const NodeId& node) const {
  SAFECU_TRY(graph().check_usable());
  return graph().index_of(node);
}

Result<NodeIndex> Updatable::index_of_kind(const NodeId& node, NodeKind kind) const {
  const NodeIndex index = SAFECU_TRY(index_of(node));
  if (graph().nodes[index].kind == kind) return index;
  return fail(Errc::invalid_argument, "the node's kind is ", to_string(graph().nodes[index].kind),
              ", not ", to_string(kind));
}

Result<NodeIndex> Updatable::known_kernel(const NodeId& node) {
  const NodeIndex index = SAFECU_TRY(index_of_kind(node, NodeKind::kernel));
  SAFECU_TRY(read_kernel(index));
  if (contents[index].call.kernel != nullptr) return index;
  return fail(Errc::update_refused,
              "the node's other values are unknown since an update from another graph, or from its "
              "own after that was edited; set them all with set_graph_node_params");
}

Result<void> Updatable::checked_write(NodeIndex index, std::size_t param,
                                      std::optional<std::size_t> field, const Arg& arg) {
  const KernelCall& call = contents[index].call;
  SAFECU_TRY(check_reach(arg, param, *call.context, graph().id));
  Resource* resource = resource_of(arg);
  if (resource != nullptr && resource->graph() != 0) {
    SAFECU_TRY(check_graph_memory(index, *resource));
  }
  const auto first =
      static_cast<std::uint32_t>(call.layout().specs[param].offset + field.value_or(0));
  return write_arg(index, {first, arg.size, arg.data, resource, field.has_value()});
}

Result<void> Updatable::set_arg(const NodeId& node, std::size_t index, const Arg& arg) {
  const NodeIndex at = SAFECU_TRY(during(known_kernel(node), "set_arg"));
  const KernelCall& call = contents[at].call;
  const auto set = [&]() -> Result<void> {
    if (!SAFECU_TRY(param_of(call, index))->takes(arg)) {
      return mismatch(call.layout(), index, arg);
    }
    return checked_write(at, index, std::nullopt, arg);
  };
  return during(set(), "set_arg on a node of ", call.kernel->label());
}

Result<void> Updatable::set_field(const NodeId& node, const ArgPlace& place, const Arg& arg) {
  const NodeIndex at = SAFECU_TRY(during(known_kernel(node), "set_arg"));
  const KernelCall& call = contents[at].call;
  const auto set = [&]() -> Result<void> {
    const std::size_t size = SAFECU_TRY(param_of(call, place.index))->size;
    const Layout& layout = call.layout();
    if (arg.type == 0) return mismatch(layout, place.index, arg);
    if (place.struct_size != 0 && place.struct_size != size) {
      return fail(Errc::argument_mismatch, "the struct is ", place.struct_size,
                  " bytes, and argument ", place.index, " is ", size);
    }
    if (place.offset > size || arg.size > size - place.offset) {
      return fail(Errc::out_of_range, arg.size, " bytes at offset ", place.offset,
                  " do not fit in argument ", place.index, ", which is ", size);
    }
    if (layout.types[place.index] != ArgType{} && !layout.specs[place.index].takes(arg)) {
      return mismatch(layout, place.index, arg);  // It is no struct, so it has no fields.
    }
    return checked_write(at, place.index, place.offset, arg);
  };
  return during(set(), "set_arg on a node of ", call.kernel->label());
}

Result<void> Updatable::set_grid(const NodeId& node, const Dim3& grid) {
  const NodeIndex index = SAFECU_TRY(during(known_kernel(node), "set_grid"));
  const KernelCall& call = contents[index].call;
  const auto set = [&]() -> Result<void> {
    LaunchConfig config = call.config;
    config.grid = grid;
    if (grid != call.config.grid)
      SAFECU_TRY(check_grid(*call.kernel, *call.binding, *call.context, config));
    return write_grid(index, grid);
  };
  return during(set(), "set_grid on a node of ", call.kernel->label());
}

Result<void> Updatable::set_kernel(const NodeId& node, KernelState& kernel,
                                   const LaunchConfig& config, std::span<const Arg> args) {
  const NodeIndex index = SAFECU_TRY(index_of_kind(node, NodeKind::kernel));
  SAFECU_TRY(read_kernel(index));
  const KernelCall& old = contents[index].call;
  Ref<CodeOwner> owner;
  if (old.kernel != &kernel) {
    owner = SAFECU_TRY(kernel.own());
    SAFECU_TRY(kernel.load(*old.context));
  }
  const Call call = SAFECU_TRY(check_call(kernel, *old.context, graph().id, config, args));
  for (const Arg& arg : args) {
    if (arg.resource == nullptr || resource_of(arg)->graph() == 0) continue;
    SAFECU_TRY(check_graph_memory(index, *resource_of(arg)));
  }
  return write_call(index, call, std::move(owner));
}

Result<void> Updatable::set_node(const NodeId& node, NodeSpec& spec) {
  const NodeIndex index = SAFECU_TRY(index_of_kind(node, spec.kind));
  for (const Hold& each : spec.content.holds) {
    if (each.resource->graph() != 0) SAFECU_TRY(check_graph_memory(index, *each.resource));
  }
  replaced_.add_fields(contents[index]);
  replaced_.pass_on(spec.content);
  replaced_.clear();
  SAFECU_TRY(write_node(index, spec));
  spec.accepted();
  return {};
}

Result<void> Updatable::finish_replacing(NodeIndex index) {
  replaced_.pass_on(next_);
  replaced_.clear();  // The old content still holds them.
  const auto replace = [&]() -> Result<void> {
    const KernelCall& call = next_.call;
    RaisedLimit limit;
    SAFECU_TRY(limit.raise(*call.kernel, *call.context, call.config.shared_bytes));
    SAFECU_TRY(replace_kernel(index));
    limit.keep();
    return {};
  };
  Result<void> replaced = replace();
  next_.holds.clear();
  next_.call.owner = {};
  return replaced;
}

Result<void> Updatable::replace_arg(NodeIndex index, const ArgWrite& write) {
  next_ = contents[index];
  replaced_.write(next_, write);
  return finish_replacing(index);
}

Result<void> Updatable::replace_grid(NodeIndex index, const Dim3& grid) {
  next_ = contents[index];
  next_.call.config.grid = grid;
  return finish_replacing(index);
}

Result<void> Updatable::replace_call(NodeIndex index, const Call& call, Ref<CodeOwner> owner) {
  const KernelCall& old = contents[index].call;
  if (!owner) owner = old.owner;
  next_.call.assign(call, std::move(owner));
  next_.call.inherited_priority = old.inherited_priority;
  add_holds(call, next_.holds);
  replaced_.add_all(contents[index]);
  return finish_replacing(index);
}

}  // namespace detail

using namespace detail;

namespace {

using Node = NativeGraph::Node;

template <class MakeSpec>
Result<void> set_from(const UpdatableGraph& handle, GraphNode node, const char* action,
                      MakeSpec make_spec) {
  const auto set = [&]() -> Result<void> {
    Updatable& state = *SAFECU_TRY(state_of(handle));
    const NodeIndex index = SAFECU_TRY(state.index_of(Access::state(node)));
    NodeSpec spec = SAFECU_TRY(make_spec(state.graph(), state.graph().nodes[index]));
    return state.set_node(Access::state(node), spec);
  };
  return during(set(), action);
}

[[gnu::cold, gnu::noinline]] Result<void> moved_from(const UpdatableGraph& handle) {
  return Failure(state_of(handle).error());
}

}  // namespace

Result<void> UpdatableGraph::set_whole(const GraphNode& node, std::size_t index, const Arg& arg) {
  if (!state_) [[unlikely]]
    return moved_from(*this);
  return state_->set_arg(Access::state(node), index, arg);
}

Result<void> UpdatableGraph::set_part(GraphNode node, const ArgPlace& place, const Arg& arg) {
  return SAFECU_TRY(state_of(*this))->set_field(Access::state(node), place, arg);
}

Result<void> UpdatableGraph::set_grid(GraphNode node, const Dim3& grid) {
  return SAFECU_TRY(state_of(*this))->set_grid(Access::state(node), grid);
}

Result<void> UpdatableGraph::set_copy_bytes(GraphNode node, const Bytes& target,
                                            const Bytes& source, std::size_t element) {
  return set_from(*this, node, "set_copy", [&](const NativeGraph& graph, const Node& /*old*/) {
    return copy_spec(graph, target, source, element);
  });
}

Result<void> UpdatableGraph::set_fill_bytes(GraphNode node, const Bytes& target, const void* value,
                                            std::size_t element) {
  return set_from(*this, node, "set_fill", [&](const NativeGraph& graph, const Node& old) {
    return fill_spec(graph, target, value, element, &old);
  });
}

Result<void> UpdatableGraph::set_callback(GraphNode node, Callback callback) {
  return set_from(*this, node, "set_host_callback",
                  [&](const NativeGraph& graph, const Node& /*old*/) {
                    return callback_spec(graph, std::move(callback));
                  });
}

Result<void> UpdatableGraph::set_child_graph(GraphNode node, const Graph& child) {
  return set_from(
      *this, node, "set_child_graph",
      [&](const NativeGraph& graph, const Node& /*old*/) { return child_spec(graph, child); });
}

Result<void> UpdatableGraph::set_event(GraphNode node, const Event& event) {
  return set_from(*this, node, "set_event", [&](const NativeGraph& graph, const Node& old) {
    return event_spec(graph, event, old.kind != NodeKind::event_wait);
  });
}

Result<void> UpdatableGraph::keep_all(std::initializer_list<Ref<Resource>> resources) {
  Updatable& state = *SAFECU_TRY(state_of(*this));
  SAFECU_TRY(may_call_driver());
  SAFECU_TRY(check_kept(resources));
  std::vector<Hold> holds;
  for (const Ref<Resource>& resource : resources) holds.push_back({resource});
  return during(state.keep(std::move(holds)), "keep_alive");
}

}  // namespace safecu
