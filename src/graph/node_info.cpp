// Reading the nodes of a Graph.
#include "graph/clone.hpp"
#include "graph/conditional.hpp"

namespace safecu {

using namespace detail;

namespace {

struct FoundNode {
  GraphState& state;
  NodeIndex index;
  CUgraphNode native;
  NodeKind kind;
  const Operation& operation;
};

/// Runs `read(FoundNode)` on a node of one of two kinds.
template <class Info, class Read>
Result<Info> read_node_of(const Graph& graph, GraphNode node, NodeKind kind, NodeKind or_kind,
                          Read read) {
  return on_graph(graph, "reading a node", [&](OpenGraph open) -> Result<Info> {
    const NodeIndex index = SAFECU_TRY(open.state->index_of(Access::state(node)));
    if (open.graph().nodes[index].kind != or_kind) {
      SAFECU_TRY(open.state->index_of_kind(Access::state(node), kind));
    }
    const Operation& operation = *SAFECU_TRY(open.state->read(index));
    for (const ResourceAccess& access : operation.accesses) {  // Their addresses are handed out.
      if (auto* allocation = dynamic_cast<Allocation*>(&resource_of(access)))
        allocation->add_to_index();
    }
    const NativeGraph::Node& entry = open.graph().nodes[index];
    return read(FoundNode{*open.state, index, entry.native, entry.kind, operation});
  });
}

template <class Info, class Read>
Result<Info> read_node_of(const Graph& graph, GraphNode node, NodeKind kind, Read read) {
  return read_node_of<Info>(graph, node, kind, kind, read);
}

Failure made_by_others() {
  return fail(Errc::not_supported, "other code made the node, so safecu does not hold that");
}

Result<CopyNodeInfo> describe_copy(const FoundNode& node) {
  if (const auto* own = node.operation.as<Memcpy>();
      own != nullptr && !node.state.graph().exposed) {
    return CopyNodeInfo{own->target, own->source, own->size};
  }
  CUDA_MEMCPY3D copy{};
  SAFECU_TRY(check(api().GraphMemcpyNodeGetParams(node.native, &copy)));
  const auto [target, source] = ranges_of(copy);
  if (copy.Height != 1 || copy.Depth != 1 || target.size == 0 || source.size == 0) {
    return fail(Errc::not_supported, "it copies several rows or an array (use native_node)");
  }
  return CopyNodeInfo{target.first, source.first, copy.WidthInBytes};
}

Result<FillNodeInfo> describe_fill(const FoundNode& node) {
  if (const auto* wide = node.operation.as<WideFill>()) {
    return FillNodeInfo{wide->target, *wide->value, wide->count};
  }
  const auto& set = std::get<Memset>(node.operation.action);
  const auto value = std::as_bytes(std::span(&set.value, 1)).first(set.unit_size);
  return FillNodeInfo{
      set.target, {value.begin(), value.end()}, set.width, set.rows, set.rows > 1 ? set.pitch : 0};
}

Result<MemoryNodeInfo> describe_memory(const FoundNode& node) {
  CUDA_MEM_ALLOC_NODE_PARAMS params{};
  SAFECU_TRY(check(node.kind == NodeKind::free
                       ? api().GraphMemFreeNodeGetParams(node.native, &params.dptr)
                       : api().GraphMemAllocNodeGetParams(node.native, &params)));
  return MemoryNodeInfo{params.dptr, params.bytesize};
}

Result<ValueNodeInfo> describe_value(const FoundNode& node) {
  const auto* own = node.operation.as<ValueOperation>();
  if (own == nullptr) return made_by_others();
  const CUstreamBatchMemOpType type = own->params->operation;
  const bool is_long =
      type == CU_STREAM_MEM_OP_WAIT_VALUE_64 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64;
  const std::size_t size = is_long ? 8 : 4;
  if (type == CU_STREAM_MEM_OP_WRITE_VALUE_32 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64) {
    return ValueNodeInfo{own->params->writeValue.address, size, own->params->writeValue.value64};
  }
  const auto& wait = own->params->waitValue;
  return ValueNodeInfo{wait.address, size, wait.value64, static_cast<ValueCondition>(wait.flags)};
}

Result<Graph> copy_of_child(const FoundNode& node) {
  return graph_handle(*SAFECU_TRY(clone_child(node.state, node.index)));
}

}  // namespace

Result<void> detail::read_argument(const std::vector<std::vector<std::byte>>& arguments,
                                   std::size_t index, std::span<std::byte> value) {
  if (index >= arguments.size()) {
    return fail(Errc::out_of_range, "reading argument ", index, ": the node has ",
                arguments.size());
  }
  if (arguments[index].size() != value.size()) {
    return fail(Errc::argument_mismatch, "reading argument ", index, " as ", value.size(),
                " bytes: it has ", arguments[index].size());
  }
  std::ranges::copy(arguments[index], value.begin());
  return {};
}

Result<KernelNodeInfo> Graph::kernel_node(GraphNode node) const {
  return read_node_of<KernelNodeInfo>(*this, node, NodeKind::kernel, [](const FoundNode& found) {
    const auto& call = std::get<KernelLaunch>(found.operation.action);
    KernelNodeInfo info{call.kernel->symbol(), call.config(), {}};
    for (const ParamSpec& param : call.layout().specs) {
      const std::byte* first = call.bytes.data() + param.offset;
      info.arguments.emplace_back(first, first + param.size);
    }
    return info;
  });
}

Result<CopyNodeInfo> Graph::copy_node(GraphNode node) const {
  return read_node_of<CopyNodeInfo>(*this, node, NodeKind::copy, describe_copy);
}

Result<FillNodeInfo> Graph::fill_node(GraphNode node) const {
  return read_node_of<FillNodeInfo>(*this, node, NodeKind::fill, describe_fill);
}

Result<MemoryNodeInfo> Graph::memory_node(GraphNode node) const {
  return read_node_of<MemoryNodeInfo>(*this, node, NodeKind::allocate, NodeKind::free,
                                      describe_memory);
}

Result<ValueNodeInfo> Graph::value_node(GraphNode node) const {
  return read_node_of<ValueNodeInfo>(*this, node, NodeKind::value, describe_value);
}

Result<Graph> Graph::child_graph(GraphNode node) const {
  return read_node_of<Graph>(*this, node, NodeKind::child_graph, copy_of_child);
}

Result<Event> Graph::event(GraphNode node) const {
  const auto read = [](const FoundNode& found) -> Result<Event> {
    EventState* event = nullptr;
    if (const auto* record = found.operation.as<EventRecord>()) event = record->event;
    if (const auto* wait = found.operation.as<EventWait>()) event = wait->event;
    if (event == nullptr) return made_by_others();
    return Access::make<Event>(Ref<EventState>::share(event));
  };
  return read_node_of<Event>(*this, node, NodeKind::event_record, NodeKind::event_wait, read);
}

Result<NodeCallback> Graph::host_callback(GraphNode node) const {
  const auto read = [](const FoundNode& found) -> Result<NodeCallback> {
    const auto* call = found.operation.as<HostCall>();
    if (call == nullptr) return made_by_others();
    return Access::make<NodeCallback>(Ref<HostCallback>::share(call->callback));
  };
  return read_node_of<NodeCallback>(*this, node, NodeKind::host_callback, read);
}

Result<void> NodeCallback::operator()() const { return state_->call(); }

Result<ConditionalNodeInfo> Graph::conditional_node(GraphNode node) const {
  const auto read = [](const FoundNode& found) -> Result<ConditionalNodeInfo> {
    const std::vector<BodyIndex> bodies = found.state.graph().bodies_of(found.index);
    if (bodies.empty()) return made_by_others();
    const NativeGraph::Body& first = found.state.graph().bodies[bodies.front()];
    return ConditionalNodeInfo{first.kind, first.condition,
                               conditional_handles(found.state, found.index).bodies};
  };
  return read_node_of<ConditionalNodeInfo>(*this, node, NodeKind::conditional, read);
}

}  // namespace safecu
