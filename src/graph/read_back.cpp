// Learning about a GraphState's nodes from the driver: other code may have made or changed them.
#include <unordered_set>

#include "graph/graph_state.hpp"

namespace safecu::detail {
namespace {

Result<LaunchConfig> read_config(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& params,
                                 const Context& context) {
  const auto get = [&](CUlaunchAttributeID id) -> Result<CUlaunchAttributeValue> {
    CUlaunchAttributeValue value{};
    SAFECU_TRY(check(api().GraphKernelNodeGetAttribute(node, id, &value)));
    return value;
  };
  LaunchConfig config{.grid = {params.gridDimX, params.gridDimY, params.gridDimZ},
                      .block = {params.blockDimX, params.blockDimY, params.blockDimZ},
                      .shared_bytes = params.sharedMemBytes};
  if (context.limits().clusters != 0) {
    const auto cluster = SAFECU_TRY(get(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)).clusterDim;
    if (cluster.x != 0 && cluster.y != 0 && cluster.z != 0) {
      config.cluster = cluster;
      config.grid = {config.grid.x / cluster.x, config.grid.y / cluster.y,
                     config.grid.z / cluster.z};
    }
  }
  config.cooperative = SAFECU_TRY(get(CU_LAUNCH_ATTRIBUTE_COOPERATIVE)).cooperative != 0;
  const int priority = SAFECU_TRY(get(CU_LAUNCH_ATTRIBUTE_PRIORITY)).priority;
  if (priority != 0) config.priority = priority;
  return config;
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
  const Layout& layout = *call.layout;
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

bool has_fixed_attributes(const Content& content) {
  return content.call.config.cluster != no_cluster ||
         content.call.config.priority.value_or(0) != 0 ||
         (content.nested && !content.nested->fixed.nodes.empty());
}

}  // namespace

Result<std::vector<NodeIndex>> GraphState::list(BodyIndex body) {
  const auto natives = SAFECU_TRY(native_nodes(graph().bodies[body].native));
  if (exposed) {
    // Raw calls may have destroyed nodes, and given their addresses to others.
    const std::unordered_set<CUgraphNode> present(natives.begin(), natives.end());
    for (NodeIndex index = 0; index < graph().nodes.size(); ++index) {
      const NativeGraph::Node node = graph().nodes[index];
      if (node.generation == 0 || node.body != body) continue;
      CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
      if (present.contains(node.native))
        SAFECU_TRY(check(api().GraphNodeGetType(node.native, &type)));
      if (!present.contains(node.native) || kind_of(type) != node.kind) forget(index);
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

Result<void> GraphState::adopt_function(Content& content, CUfunction function, CUcontext context) {
  Ref<CodeOwner>& owner = foreign_kernels_[function];
  if (!owner) {
    Ref<Context> home = graph().context();
    if (context != nullptr && context != home->native()) {
      home = SAFECU_TRY(Context::wrap(context, {}, false));
    }
    owner = SAFECU_TRY(CodeOwner::borrow(std::move(home), nullptr, function, {}));
  }
  const Binding& binding = *SAFECU_TRY(owner->only_kernel().bind(*owner->home()));
  // What the node held may still be among its arguments, but nobody knows where.
  for (Hold& each : content.holds) each.offset = Hold::no_offset;
  if (content.call.owner) content.holds.push_back({content.call.owner->code()});
  content.call.kernel = &owner->only_kernel();
  content.call.owner = owner;
  content.call.context = owner->home();
  content.call.function = function;
  content.call.layout = &binding.layout;
  return {};
}

Result<void> GraphState::read_kernel(NodeIndex index) {
  Content& content = contents[index];
  if (content.call.kernel != nullptr && !exposed) return {};
  const auto read = [&]() -> Result<void> {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(graph().context()->native()));
    const CUgraphNode node = graph().nodes[index].native;
    CUDA_KERNEL_NODE_PARAMS params{};
    SAFECU_TRY(check(api().GraphKernelNodeGetParams(node, &params)));
    if (params.func == nullptr)
      SAFECU_TRY(check(api().KernelGetFunction(&params.func, params.kern)));
    LaunchConfig config = SAFECU_TRY(read_config(node, params, *graph().context()));
    config.programmatic_stream_serialization =
        content.call.config.programmatic_stream_serialization;
    CUgraphDeviceNode& device_node = graph().nodes[index].device_node;
    if (device_node == nullptr) device_node = SAFECU_TRY(read_device_node(node));
    if (params.func != content.call.function) {
      SAFECU_TRY(adopt_function(content, params.func, params.ctx));
    }
    content.call.config = config;
    read_arguments(params, content.call);
    return {};
  };
  return during(read(), "reading a kernel node");
}

Result<void> GraphState::read_all() {
  for (BodyIndex body = 0; (exposed || has_unlisted) && body < graph().bodies.size(); ++body) {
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
  if (std::ranges::none_of(contents, has_fixed_attributes)) return fixed;
  std::unordered_map<CUgraphNode, std::size_t> positions;
  for (BodyIndex body = 0; body < graph().bodies.size(); ++body) {
    if (graph().bodies[body].native == nullptr) continue;
    for (const NodeIndex index : SAFECU_TRY(list(body))) {
      const std::size_t position = positions.size();
      positions[graph().nodes[index].native] = position;
      const Content& content = contents[index];
      if (!has_fixed_attributes(content)) continue;
      fixed.nodes.push_back(
          {position, content.call.config.cluster, content.call.config.priority.value_or(0)});
      if (!content.nested) continue;
      const FixedAttributes& inner = content.nested->fixed;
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
