#include "graph/updatable.hpp"

namespace safecu {
namespace detail {
namespace {

Result<void> check_field(const Layout& layout, std::size_t index, const ArgField& field,
                         const Arg& arg) {
  const std::size_t size = layout.specs[index].size;
  if (arg.type == moved_from_type) return check_argument(layout, index, arg);
  if (field.struct_size != 0 && field.struct_size != size) {
    return fail(Errc::argument_mismatch, "the struct is ", field.struct_size,
                " bytes, and argument ", index, " is ", size);
  }
  if (field.offset > size || arg.size > size - field.offset) {
    return fail(Errc::out_of_range, arg.size, " bytes at offset ", field.offset,
                " do not fit in argument ", index, ", which is ", size);
  }
  const ArgType type = layout.types[index];
  const bool may_have_fields = type.form == Form::value && type.scalar == Scalar::unknown;
  return may_have_fields ? Result<void>() : check_argument(layout, index, arg);
}

Result<ArgWrite> check_write(const KernelLaunch& launch, std::uint64_t graph, std::size_t index,
                             const std::optional<ArgField>& field, const Arg& arg) {
  const Layout& layout = launch.layout();
  if (index >= layout.specs.size()) {
    return fail(Errc::out_of_range, "there is no argument ", index, ", the kernel takes ",
                layout.specs.size());
  }
  const ParamSpec& param = layout.specs[index];
  SAFECU_TRY(field ? check_field(layout, index, *field, arg) : check_argument(layout, index, arg));
  SAFECU_TRY(check_reach(arg, index, *launch.context, graph));
  const auto offset = static_cast<std::uint32_t>(param.offset + (field ? field->offset : 0));
  ArgWrite write{arg, offset, field.has_value(), std::nullopt};
  if (arg.resource != nullptr) {
    write.access.emplace(ResourceAccess::of(arg, param, offset)).in_field = field.has_value();
  }
  return write;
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

Result<const Operation*> Updatable::read_known_launch(const NodeId& node) {
  const Operation* operation = SAFECU_TRY(read(SAFECU_TRY(index_of_kind(node, NodeKind::kernel))));
  if (operation->known_launch() != nullptr) return operation;
  return fail(Errc::update_refused,
              "the node's other values are unknown since an update from another graph, or from its "
              "own after that was edited; set them all with set_graph_node_params");
}

Result<void> Updatable::check_graph_memory_of(NodeIndex index, const Operation& operation) const {
  for (const ResourceAccess& access : operation.accesses) {
    if (names_graph_memory(access)) SAFECU_TRY(check_graph_memory(index, resource_of(access)));
  }
  return {};
}

Result<void> Updatable::set_arg(const NodeId& node, std::size_t index,
                                const std::optional<ArgField>& field, const Arg& arg) {
  const Operation& old = *SAFECU_TRY(during(read_known_launch(node), "set_arg"));
  const auto& launch = std::get<KernelLaunch>(old.action);
  const auto set = [&]() -> Result<void> {
    const ArgWrite write = SAFECU_TRY(check_write(launch, graph().id, index, field, arg));
    if (write.access && resource_of(arg)->graph() != 0) {
      SAFECU_TRY(check_graph_memory(node.index, *resource_of(arg)));
    }
    for (const Reached& reached : arg.reached) {
      const Resource& memory = *reached.bytes.allocation;
      if (memory.graph() != 0) SAFECU_TRY(check_graph_memory(node.index, memory));
    }
    return write_arg(node.index, old, write);
  };
  Result<void> result = set();  // After a success, a user's destructor may have changed the node.
  if (!result)
    return fail_in(result.error(), "set_arg on a node of ", launch.kernel->label(),
                   graph().quoted_name(", in graph "));
  return {};
}

Result<void> Updatable::set_grid(const NodeId& node, const Dim3& grid) {
  const Operation& old = *SAFECU_TRY(during(read_known_launch(node), "set_grid"));
  const auto& launch = std::get<KernelLaunch>(old.action);
  const auto set = [&]() -> Result<void> {
    LaunchConfig config = launch.config();
    if (std::exchange(config.grid, grid) != grid) {
      SAFECU_TRY(check_grid(*launch.kernel, *launch.binding, *launch.context, config));
      SAFECU_TRY(launch.check_fits(config, graph().nodes[node.index].green));
    }
    return write_grid(node.index, old, grid);
  };
  return during(set(), "set_grid on a node of ", launch.kernel->label(),
                name_of(graph_, ", in graph "));
}

Result<void> Updatable::set_config(const NodeId& node, const LaunchConfig& config) {
  const Operation& old = *SAFECU_TRY(during(read_known_launch(node), "set_config"));
  const auto& launch = std::get<KernelLaunch>(old.action);
  const auto set = [&]() -> Result<void> {
    SAFECU_TRY(check_config(*launch.kernel, *launch.binding, *launch.context, config));
    SAFECU_TRY(launch.check_fits(config, graph().nodes[node.index].green));
    next_ = old;
    std::get<KernelLaunch>(next_.action).packed_config = config;
    return replace_launch(node.index, next_);
  };
  return during(set(), "set_config on a node of ", launch.kernel->label(),
                name_of(graph_, ", in graph "));
}

Result<void> Updatable::set_kernel(const NodeId& node, KernelState& kernel,
                                   const LaunchConfig& config, std::span<const Arg> args) {
  const NodeIndex index = SAFECU_TRY(index_of_kind(node, NodeKind::kernel));
  const Operation& old = *SAFECU_TRY(read(index));
  const auto& before = std::get<KernelLaunch>(old.action);
  Ref<CodeOwner> other;
  if (before.kernel != &kernel) {
    other = SAFECU_TRY(kernel.own());
    SAFECU_TRY(kernel.load(*before.context));
  }
  const Call call = SAFECU_TRY(check_call(kernel, *before.context, graph().id, config, args));
  SAFECU_TRY(check_fits(kernel, *call.binding, *call.context, config, graph().nodes[index].green));
  assign_launch(next_, call, other ? *other : *before.owner).inherited_priority =
      before.inherited_priority;
  SAFECU_TRY(check_graph_memory_of(index, next_));
  finder_.search_launch(next_);
  editor_.reset();
  editor_.note_all(old.accesses);
  editor_.pass_on(next_);
  return replace_with_next(index);
}

Result<void> Updatable::set_node(const NodeId& node, NodeSpec& spec) {
  const NodeIndex index = SAFECU_TRY(index_of_kind(node, spec.kind));
  SAFECU_TRY(check_graph_memory_of(index, spec.operation));
  editor_.reset();
  editor_.note_fields(SAFECU_TRY(read(index))->accesses);
  editor_.pass_on(spec.operation);
  run_in(graph().nodes[index].green, spec.params);
  SAFECU_TRY(replace_node(index, spec));
  spec.accepted();
  return {};
}

Result<void> Updatable::write_arg(NodeIndex index, const Operation& old, const ArgWrite& write) {
  next_ = old;
  editor_.reset();
  editor_.write(next_, write, finder_);
  editor_.pass_on(next_);
  return replace_with_next(index);
}

Result<void> Updatable::replace_with_next(NodeIndex index) {
  Result<void> replaced = replace_launch(index, next_);
  finder_.release();
  return replaced;
}

Result<void> Updatable::write_grid(NodeIndex index, const Operation& old, const Dim3& grid) {
  next_ = old;
  std::get<KernelLaunch>(next_.action).packed_config.set_grid(grid);
  return replace_launch(index, next_);
}

}  // namespace detail

using namespace detail;

namespace {

using Node = NativeGraph::Node;

template <class MakeSpec>
Result<void> set_from(const UpdatableGraph& handle, GraphNode node, const char* action,
                      MakeSpec make_spec) {
  const auto set = [&]() -> Result<void> {
    const Ref<Updatable> state = SAFECU_TRY(held(handle));
    const NodeIndex index = SAFECU_TRY(state->index_of(Access::state(node)));
    NodeSpec spec = SAFECU_TRY(make_spec(state->graph(), state->graph().nodes[index]));
    return state->set_node(Access::state(node), spec);
  };
  return during(set(), action, name_of(handle, ", in graph "));
}

}  // namespace

Result<void> UpdatableGraph::set_whole(const GraphNode& node, std::size_t index, const Arg& arg) {
  return SAFECU_TRY(held(*this))->set_arg(Access::state(node), index, std::nullopt, arg);
}

Result<void> UpdatableGraph::set_part(GraphNode node, std::size_t index, const ArgField& field,
                                      const Arg& arg) {
  return SAFECU_TRY(held(*this))->set_arg(Access::state(node), index, field, arg);
}

Result<void> UpdatableGraph::set_grid(GraphNode node, const Dim3& grid) {
  return SAFECU_TRY(state_of(*this))->set_grid(Access::state(node), grid);
}

Result<void> UpdatableGraph::set_config(GraphNode node, const LaunchConfig& config) {
  return SAFECU_TRY(held(*this))->set_config(Access::state(node), config);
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
    return fill_spec(graph, target, value, element, old.green,
                     old.kind == NodeKind::fill ? &old : nullptr);
  });
}

Result<void> UpdatableGraph::set_value(GraphNode node, const ValueRequest& request) {
  return set_from(
      *this, node, request.condition ? "set_wait_value" : "set_write_value",
      [&](const NativeGraph& graph, const Node& /*old*/) { return value_spec(graph, request); });
}

Result<void> UpdatableGraph::set_callback(GraphNode node, Callback callback) {
  return set_from(*this, node, "set_host_callback",
                  [&](const NativeGraph& graph, const Node& /*old*/) {
                    return callback_spec(graph, std::move(callback));
                  });
}

Result<void> UpdatableGraph::set_child_graph(GraphNode node, const Graph& child) {
  return set_from(*this, node, "set_child_graph", [&](const NativeGraph& graph, const Node& old) {
    return child_spec(graph.id, old.green, child);
  });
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
  return during(state.keep(resources), "keep_alive");
}

}  // namespace safecu
