#include "graph/read_back.hpp"

#include "graph/edges.hpp"

namespace safecu::detail {
namespace {

/// Brings the config up to date. A capture gives a node its kernel's own cluster size and its
/// stream's priority, and neither becomes part of a config that did not name it.
void take_config(const CUDA_KERNEL_NODE_PARAMS& params, const ReadAttributes& read,
                 KernelLaunch& call) {
  LaunchConfig config = call.config();
  const bool implied =
      read.cluster == call.required_cluster.get() && read.cluster != config.cluster;
  config.cluster = implied ? no_cluster : read.cluster;
  const Dim3 unit = call.binding->grid_unit;
  const Dim3 counted = config.cluster == no_cluster ? Dim3{} : config.cluster;
  config.grid = {params.gridDimX * unit.x / counted.x, params.gridDimY * unit.y / counted.y,
                 params.gridDimZ * unit.z / counted.z};
  config.block = {params.blockDimX, params.blockDimY, params.blockDimZ};
  config.shared_bytes = params.sharedMemBytes;
  config.cooperative = read.cooperative;
  if (read.priority != call.node_priority()) {
    config.priority = read.priority;
    if (read.priority == call.inherited_priority) config.priority.reset();
  }
  call.packed_config = config;
}

/// Makes `operation` launch the only kernel of `owner`, with arguments that are still to be read.
Result<void> take_kernel(CodeOwner& owner, Operation& operation) {
  auto& launch = std::get<KernelLaunch>(operation.action);
  KernelState& kernel = owner.only_kernel();
  launch.binding = SAFECU_TRY(kernel.bind(*owner.home()));
  launch.required_cluster = SAFECU_TRY(kernel.required_cluster(*owner.home()));
  // What the node named may still be among its arguments, but nobody knows where.
  for (ResourceAccess& access : operation.accesses) access.offset = ResourceAccess::no_offset;
  if (launch.owner != nullptr) operation.accesses.push_back(whole_access(*launch.owner->code()));
  launch.kernel = &kernel;
  launch.owner = &owner;
  launch.context = owner.home().get();
  return {};
}

Result<void> read_fill(CUgraphNode node, Operation& operation, Finder& finder) {
  CUDA_MEMSET_NODE_PARAMS set{};
  SAFECU_TRY(check(api().GraphMemsetNodeGetParams(node, &set), "reading a fill node"));
  operation.action = Memset{set.dst, set.width, set.elementSize, set.value, set.height, set.pitch};
  const std::size_t rows = std::max<std::size_t>(set.height, 1);
  finder.search_range(operation, {set.dst, (rows - 1) * set.pitch + set.width * set.elementSize},
                      true);
  return {};
}

/// One side of a copy, as the driver describes it.
struct CopySide {
  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  std::size_t x, y, z, pitch, rows;

  /// From the first byte to the last, with the gaps between rows. It is empty for an array.
  AddressRange range(const CUDA_MEMCPY3D& copy) const {
    if (type == CU_MEMORYTYPE_ARRAY || copy.Height == 0 || copy.Depth == 0) return {};
    const CUdeviceptr base =
        type == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(host) : device;
    return {base + (z * rows + y) * pitch + x,
            ((copy.Depth - 1) * rows + copy.Height - 1) * pitch + copy.WidthInBytes};
  }
};

Result<void> read_copy(CUgraphNode node, Operation& operation, Finder& finder) {
  CUDA_MEMCPY3D copy{};
  const CUresult result = api().GraphMemcpyNodeGetParams(node, &copy);
  // A copy that the driver cannot describe this way can still run.
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED) return {};
  SAFECU_TRY(check(result, "reading a copy node"));
  const auto [target, source] = ranges_of(copy);
  finder.search_range(operation, target, true);
  finder.search_range(operation, source, false);
  return {};
}

}  // namespace

std::pair<AddressRange, AddressRange> ranges_of(const CUDA_MEMCPY3D& copy) {
  const CopySide target{copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstXInBytes,
                        copy.dstY,          copy.dstZ,    copy.dstPitch,  copy.dstHeight};
  const CopySide source{copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcXInBytes,
                        copy.srcY,          copy.srcZ,    copy.srcPitch,  copy.srcHeight};
  return {target.range(copy), source.range(copy)};
}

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

Result<CUgraphDeviceNode> read_device_node(CUgraphNode node) {
  CUlaunchAttributeValue value{};
  const CUresult result = api().GraphKernelNodeGetAttribute(
      node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &value);
  if (result != CUDA_ERROR_INVALID_VALUE) SAFECU_TRY(check(result));
  const auto& read = value.deviceUpdatableKernelNode;
  return read.deviceUpdatable != 0 ? read.devNode : nullptr;
}

// They come as one pointer each, or packed in `extra`, as libraries often pass them.
void read_arguments(const CUDA_KERNEL_NODE_PARAMS& params, const Layout& layout, std::byte* block) {
  std::fill_n(block, layout.block_size, std::byte{});
  if (params.kernelParams != nullptr) {
    for (std::size_t i = 0; i < layout.specs.size(); ++i) {
      std::memcpy(block + layout.specs[i].offset, params.kernelParams[i], layout.specs[i].size);
    }
    return;
  }
  const void* packed = nullptr;
  std::size_t size = 0;
  for (void** key = params.extra; key != nullptr && *key != CU_LAUNCH_PARAM_END; key += 2) {
    if (*key == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = key[1];
    if (*key == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const std::size_t*>(key[1]);
  }
  size = std::min(size, layout.block_size);
  if (packed != nullptr && size != 0) std::memcpy(block, packed, size);
}

void NodeReader::note_captured_priority(int priority) {
  if (priority != 0 && std::ranges::count(captured_priorities_, priority) == 0) {
    captured_priorities_.push_back(priority);
  }
}

Result<CodeOwner*> NodeReader::foreign_kernel(const NativeGraph& graph,
                                              const CUDA_KERNEL_NODE_PARAMS& params) {
  Ref<CodeOwner>& owner = foreign_kernels_[params.func];
  if (owner) return owner.get();
  Ref<Context> home = graph.context();
  if (params.ctx != nullptr && params.ctx != home->native()) {
    home = SAFECU_TRY(Context::wrap(params.ctx, {}, false));
  }
  owner = SAFECU_TRY(CodeOwner::borrow(std::move(home), nullptr, params.func, code_.get()));
  return owner.get();
}

Result<void> NodeReader::read_launch(NativeGraph& graph, NodeIndex index, Operation& operation) {
  NativeGraph::Node& node = graph.nodes[index];
  CUDA_KERNEL_NODE_PARAMS params{};
  SAFECU_TRY(check(api().GraphKernelNodeGetParams(node.native, &params)));
  if (params.func == nullptr) SAFECU_TRY(check(api().KernelGetFunction(&params.func, params.kern)));
  const Ref<GreenState> green = GreenState::find(params.ctx);
  graph.set_green(index, green.get());
  if (green) params.ctx = green->context()->native();
  const ReadAttributes attributes = SAFECU_TRY(read_attributes(node.native, *graph.context()));
  if (node.device_node == nullptr) node.device_node = SAFECU_TRY(read_device_node(node.native));
  if (operation.known_launch() == nullptr) {
    const bool programmatic = SAFECU_TRY(InEdges::of(node.native)).has_programmatic();
    const bool inherited = std::ranges::count(captured_priorities_, attributes.priority) != 0;
    KernelLaunch& fresh = operation.action.emplace<KernelLaunch>();
    fresh.packed_config = LaunchConfig{.programmatic_stream_serialization = programmatic};
    fresh.inherited_priority = inherited ? attributes.priority : 0;
  }
  auto& launch = std::get<KernelLaunch>(operation.action);
  if (params.func != launch.function()) {
    SAFECU_TRY(take_kernel(*SAFECU_TRY(foreign_kernel(graph, params)), operation));
  }
  take_config(params, attributes, launch);
  launch.unnamed = {};
  read_arguments(params, launch.layout(), launch.bytes.assign_unset(launch.layout().block_size));
  return {};
}

Result<void> NodeReader::read(NativeGraph& graph, NodeIndex index, Operation& operation,
                              Finder& finder) {
  auto& accesses = operation.accesses;
  const auto was_found = [](const ResourceAccess& access) {
    return access.origin == Origin::found;
  };
  accesses.erase(std::ranges::remove_if(accesses, was_found).begin(), accesses.end());
  const NativeGraph::Node& node = graph.nodes[index];
  if (node.kind == NodeKind::copy) return read_copy(node.native, operation, finder);
  if (node.kind == NodeKind::fill) return read_fill(node.native, operation, finder);
  SAFECU_TRY(during(read_launch(graph, index, operation), "reading a kernel node"));
  std::get<KernelLaunch>(operation.action).has_declared |= node.raw_call != 0;
  finder.search_launch(operation);
  return {};
}

}  // namespace safecu::detail
