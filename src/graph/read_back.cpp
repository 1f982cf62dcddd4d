// Learning about a GraphState's nodes from the driver: other code may have made or changed them.
#include <unordered_set>

#include "graph/graph_state.hpp"
#include "launch/local_memory.hpp"

namespace safecu::detail {
namespace {

/// A kernel node's launch attributes, as the driver has them.
struct ReadAttributes {
  Dim3 cluster = no_cluster;
  bool cooperative = false;
  int priority = 0;
};

Result<ReadAttributes> read_attributes(CUgraphNode node, const Context& context) {
  const auto get = [&](CUlaunchAttributeID id) -> Result<CUlaunchAttributeValue> {
    CUlaunchAttributeValue value{};
    SAFECU_TRY(check(api().GraphKernelNodeGetAttribute(node, id, &value)));
    return value;
  };
  ReadAttributes read;
  if (context.limits().clusters != 0) {
    const auto cluster = SAFECU_TRY(get(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)).clusterDim;
    if (cluster.x != 0 && cluster.y != 0 && cluster.z != 0) read.cluster = cluster;
  }
  read.cooperative = SAFECU_TRY(get(CU_LAUNCH_ATTRIBUTE_COOPERATIVE)).cooperative != 0;
  read.priority = SAFECU_TRY(get(CU_LAUNCH_ATTRIBUTE_PRIORITY)).priority;
  return read;
}

/// Brings `call.config` up to date. A capture gives a node its kernel's own cluster size and its
/// stream's priority, and neither becomes part of a config that did not name it.
void take_config(const CUDA_KERNEL_NODE_PARAMS& params, const ReadAttributes& read,
                 KernelCall& call) {
  LaunchConfig& config = call.config;
  const bool implied = read.cluster == call.required_cluster && read.cluster != config.cluster;
  config.cluster = implied ? no_cluster : read.cluster;
  const Dim3 unit = call.binding->grid_unit;
  const Dim3 counted = config.cluster == no_cluster ? Dim3{} : config.cluster;
  config.grid = {params.gridDimX * unit.x / counted.x, params.gridDimY * unit.y / counted.y,
                 params.gridDimZ * unit.z / counted.z};
  config.block = {params.blockDimX, params.blockDimY, params.blockDimZ};
  config.shared_bytes = params.sharedMemBytes;
  config.cooperative = read.cooperative;
  if (read.priority == call.node_priority()) return;
  config.priority = read.priority;
  if (read.priority == call.inherited_priority) config.priority.reset();
}

/// Null unless other code, or safecu, has marked the node.
Result<CUgraphDeviceNode> read_device_node(CUgraphNode node) {
  CUlaunchAttributeValue value{};
  const CUresult result = api().GraphKernelNodeGetAttribute(
      node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &value);
  if (result != CUDA_ERROR_INVALID_VALUE) SAFECU_TRY(check(result));
  const auto& mark = value.deviceUpdatableKernelNode;
  return mark.deviceUpdatable != 0 ? mark.devNode : nullptr;
}

/// The arguments come as one pointer each, or packed in `extra`, as libraries often pass them.
void read_arguments(const CUDA_KERNEL_NODE_PARAMS& params, KernelCall& call) {
  const Layout& layout = call.layout();
  call.bytes.assign(layout.block_size, std::byte{});
  if (params.kernelParams != nullptr) {
    for (std::size_t i = 0; i < layout.specs.size(); ++i) {
      std::memcpy(call.bytes.data() + layout.specs[i].offset, params.kernelParams[i],
                  layout.specs[i].size);
    }
    return;
  }
  const void* packed = nullptr;
  std::size_t size = 0;
  for (void** key = params.extra; key != nullptr && *key != CU_LAUNCH_PARAM_END; key += 2) {
    if (*key == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = key[1];
    if (*key == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const std::size_t*>(key[1]);
  }
  size = std::min(size, call.bytes.size());
  if (packed != nullptr && size != 0) std::memcpy(call.bytes.data(), packed, size);
}

/// Makes `content` launch the only kernel of `owner`, with arguments that are still to be read.
Result<void> take_kernel(Ref<CodeOwner> owner, Content& content) {
  KernelState& kernel = owner->only_kernel();
  const Binding* binding = SAFECU_TRY(kernel.bind(*owner->home()));
  KernelCall& call = content.call;
  call.required_cluster = SAFECU_TRY(kernel.required_cluster(*owner->home()));
  // What the node held may still be among its arguments, but nobody knows where.
  for (Hold& each : content.holds) each.offset = Hold::no_offset;
  if (call.owner) content.holds.push_back({call.owner->code()});
  call.kernel = &kernel;
  call.context = owner->home();
  call.binding = binding;
  call.owner = std::move(owner);
  return {};
}

bool has_fixed_attributes(const Content& content) {
  const KernelCall& call = content.call;
  return call.config.cluster != no_cluster || call.config.priority.value_or(0) != 0 ||
         has_own_cluster(call.config, call.required_cluster) ||
         (content.nested && !content.nested->survey.fixed.empty());
}

}  // namespace

Result<std::vector<NodeIndex>> GraphState::list(BodyIndex body) {
  const auto natives = SAFECU_TRY(native_nodes(graph().bodies[body].native));
  if (exposed()) {
    // Raw calls may have destroyed nodes, and given their addresses to others.
    const std::unordered_set<CUgraphNode> present(natives.begin(), natives.end());
    for (NodeIndex index = 0; index < graph().nodes.size(); ++index) {
      const NativeGraph::Node node = graph().nodes[index];
      if (node.generation == 0 || node.body != body) continue;
      CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
      if (present.contains(node.native))
        SAFECU_TRY(check(api().GraphNodeGetType(node.native, &type)));
      if (!present.contains(node.native) || type != node.type) forget(index);
    }
  }
  std::vector<NodeIndex> indices;
  indices.reserve(natives.size());
  for (const CUgraphNode native : natives) {
    indices.push_back(SAFECU_TRY(graph().find_or_add(native, body)));
    contents.resize(graph().nodes.size());
  }
  return indices;
}

Result<Ref<CodeOwner>> GraphState::foreign_kernel(CUfunction function, CUcontext context) {
  Ref<CodeOwner>& owner = foreign_kernels_[function];
  if (owner) return owner;
  Ref<Context> home = graph().context();
  if (context != nullptr && context != home->native()) {
    home = SAFECU_TRY(Context::wrap(context, {}, false));
  }
  return owner = SAFECU_TRY(CodeOwner::borrow(std::move(home), nullptr, function, {}));
}

Result<void> GraphState::read_kernel(NodeIndex index) {
  Content& content = contents[index];
  KernelCall& call = content.call;
  if (call.kernel != nullptr && !exposed()) return {};
  const auto read = [&]() -> Result<void> {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
    const CUgraphNode node = graph().nodes[index].native;
    CUDA_KERNEL_NODE_PARAMS params{};
    SAFECU_TRY(check(api().GraphKernelNodeGetParams(node, &params)));
    if (params.func == nullptr)
      SAFECU_TRY(check(api().KernelGetFunction(&params.func, params.kern)));
    const ReadAttributes attributes = SAFECU_TRY(read_attributes(node, *graph().context()));
    CUgraphDeviceNode& device_node = graph().nodes[index].device_node;
    if (device_node == nullptr) device_node = SAFECU_TRY(read_device_node(node));
    if (call.kernel == nullptr) {
      call.config.programmatic_stream_serialization =
          SAFECU_TRY(InEdges::of(node)).has_programmatic();
      const bool inherited = std::ranges::count(captured_priorities, attributes.priority) != 0;
      call.inherited_priority = inherited ? attributes.priority : 0;
    }
    if (params.func != call.function()) {
      SAFECU_TRY(take_kernel(SAFECU_TRY(foreign_kernel(params.func, params.ctx)), content));
    }
    take_config(params, attributes, call);
    read_arguments(params, call);
    return {};
  };
  return during(read(), "reading a kernel node");
}

Result<void> GraphState::read_all() {
  for (BodyIndex body = 0; (exposed() || has_unlisted) && body < graph().bodies.size(); ++body) {
    if (graph().bodies[body].native != nullptr) SAFECU_TRY(list(body));
  }
  has_unlisted = false;
  for (NodeIndex index = 0; index < graph().nodes.size(); ++index) {
    if (graph().nodes[index].kind == NodeKind::kernel) SAFECU_TRY(read_kernel(index));
  }
  return {};
}

Result<void> GraphState::check_clonable() const {
  for (const NodeKind kind : {NodeKind::allocate, NodeKind::free, NodeKind::conditional}) {
    if (graph().has(kind)) {
      return fail(Errc::not_supported, "the driver cannot copy a graph with ", to_string(kind),
                  " nodes");
    }
  }
  if (!graph().has_device_updatable()) return {};
  return fail(Errc::not_supported, "the driver cannot copy a graph with device-updatable nodes");
}

Result<void> GraphState::check_memory() const {
  std::vector<MemoryUse> uses;
  for (NodeIndex index = 0; index < contents.size(); ++index) {
    contents[index].add_memory_uses(index, uses);
  }
  return check_memory_order(graph(), uses);
}

Result<FixedAttributes> GraphState::fixed_attributes() {
  FixedAttributes fixed;
  fixed.has_priorities = std::ranges::any_of(contents, [](const Content& content) {
    return content.call.config.priority ||
           (content.nested && content.nested->survey.fixed.has_priorities);
  });
  if (std::ranges::none_of(contents, has_fixed_attributes)) return fixed;
  std::unordered_map<CUgraphNode, std::size_t> positions;
  for (BodyIndex body = 0; body < graph().bodies.size(); ++body) {
    if (graph().bodies[body].native == nullptr) continue;
    for (const NodeIndex index : SAFECU_TRY(list(body))) {
      const std::size_t position = positions.size();
      positions[graph().nodes[index].native] = position;
      const Content& content = contents[index];
      if (!has_fixed_attributes(content)) continue;
      const LaunchConfig& config = content.call.config;
      const FixedAttributes none;
      const FixedAttributes& inner = content.nested ? content.nested->survey.fixed : none;
      if (config.cluster != no_cluster || config.priority.value_or(0) != 0 ||
          !inner.nodes.empty()) {
        fixed.nodes.push_back({position, config.cluster, config.priority.value_or(0)});
      }
      const bool own_cluster = has_own_cluster(config, content.call.required_cluster);
      fixed.own_clusters.insert(fixed.own_clusters.end(),
                                own_cluster ? 1 : inner.own_clusters.size(), position);
      fixed.nodes.insert(fixed.nodes.end(), inner.nodes.begin(), inner.nodes.end());
      fixed.edges.insert(fixed.edges.end(), inner.edges.begin(), inner.edges.end());
    }
    const NativeEdges edges = SAFECU_TRY(native_edges(graph().bodies[body].native));
    for (std::size_t i = 0; i < edges.from.size(); ++i) {
      fixed.edges.emplace_back(positions[edges.from[i]], positions[edges.to[i]]);
    }
  }
  return fixed;
}

Result<Survey> GraphState::survey() {
  Survey survey;
  survey.fixed = SAFECU_TRY(fixed_attributes());
  for (const NativeGraph::Body& body : graph().bodies) {
    if (body.native == nullptr || !(has_added_edges || exposed())) continue;
    survey.hazards.add(SAFECU_TRY(EdgeHazards::of(body.native)));
  }
  const KernelState* last = nullptr;
  for (const Content& content : contents) {
    std::size_t frame = 0;
    if (content.nested) {
      survey.hazards.add(content.nested->survey.hazards);
      frame = content.nested->survey.largest_frame;
    } else if (content.call.kernel != nullptr &&
               std::exchange(last, content.call.kernel) != content.call.kernel) {
      frame = SAFECU_TRY(frame_bytes(*content.call.kernel, *content.call.context));
    }
    survey.largest_frame = std::max(survey.largest_frame, frame);
  }
  return survey;
}

std::string GraphState::describe(CUgraphNode node) {
  const NodeIndex index = graph().find(node);
  if (index == no_node) return "a node of a child graph";
  const NativeGraph::Node& entry = graph().nodes[index];
  const KernelState* kernel = contents[index].call.kernel;
  const std::string what =
      kernel != nullptr ? text("kernel ", kernel->label()) : text(to_string(entry.kind));
  const auto order = native_nodes(graph().bodies[entry.body].native);
  if (!order) return text("a node (", what, ")");
  return text("node ", std::ranges::find(*order, node) - order->begin(),
              entry.body != 0 ? " of a body" : "", " (", what, ")");
}

}  // namespace safecu::detail
