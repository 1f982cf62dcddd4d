// Checking and queueing kernel launches.
#include <cstring>
#include <utility>

#include "test_driver/code.hpp"
#include "test_driver/graph.hpp"
#include "test_driver/green.hpp"

namespace test_driver {
namespace {

void check_cluster(const KernelCall& call, bool complete) {
  const Function& function = *call.function;
  const Dim cluster = cluster_of(call);
  const Dim required = function.required_cluster();
  const auto holds = [](bool rule) { require(rule, CUDA_ERROR_INVALID_CLUSTER_SIZE); };
  holds(cluster != Dim{} || !complete || !function.image->needs_cluster);
  if (cluster == Dim{}) return;
  holds(attribute(function.context->device, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0);
  holds(required == Dim{} || required == cluster);
  holds(volume(cluster) > 0 && std::cmp_less_equal(volume(cluster), function.largest_cluster()));
  for (int i = 0; i < 3; ++i) holds(call.shape.grid[i] % cluster[i] == 0);
}

void copy_extra(KernelCall& call, void** extra) {
  const void* block = nullptr;
  const std::size_t* size = nullptr;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) block = extra[1];
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = static_cast<std::size_t*>(extra[1]);
  }
  if (at(size) != call.parameters.size()) {
    refuse("an argument block of " + std::to_string(*size) + " bytes for a kernel that takes " +
               std::to_string(call.parameters.size()),
           CUDA_ERROR_INVALID_VALUE);
  }
  if (*size > 0) std::memcpy(call.parameters.data(), &at(static_cast<const char*>(block)), *size);
  call.given_as_extra = true;
}

void make_edges_programmatic(Node& node) {
  for (Edge& edge : node.dependencies) {
    if (edge.from->task.type != CU_GRAPH_NODE_TYPE_KERNEL) continue;
    edge.data.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    edge.data.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  }
}

}  // namespace

Dim cluster_of(const KernelCall& call) {
  return call.shape.cluster != Dim{} ? call.shape.cluster : call.function->required_cluster();
}

int resident_blocks(const KernelCall& call, const Green* green) {
  const Function& function = *call.function;
  const int all = attribute(function.context->device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  return function.blocks_per_multiprocessor(volume(call.shape.block), call.shape.shared_bytes) *
         (green != nullptr ? green->sm_count : all);
}

void check_shape(const KernelCall& call, bool complete) {
  const Shape& shape = call.shape;
  constexpr Dim largest_grid{2'147'483'647, 65'535, 65'535};
  constexpr Dim largest_block{1024, 1024, 64};
  for (int i = 0; i < 3; ++i) {
    require(shape.grid[i] > 0 && shape.grid[i] <= largest_grid[i]);
    require(shape.block[i] > 0 && shape.block[i] <= largest_block[i]);
  }
  const int blocks = resident_blocks(call);
  require(blocks > 0);
  check_cluster(call, complete);
  require(!shape.cooperative || std::cmp_less_equal(volume(shape.grid), blocks),
          CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
}

KernelCall make_call(Ref<Function> function, void** arguments, void** extra) {
  bind_twin(*function);
  KernelCall call;
  const KernelImage& image = *function->image;
  call.function = std::move(function);
  call.parameters.resize(image.parameter_bytes());
  require(arguments == nullptr || extra == nullptr);
  if (extra != nullptr) {
    copy_extra(call, extra);
    return call;
  }
  for (std::size_t i = 0; i < image.parameters.size(); ++i) {
    const auto [offset, size] = image.parameters[i];
    std::memcpy(&call.parameters[offset], &at(static_cast<char*>((&at(arguments))[i])), size);
  }
  return call;
}

void reserve_local_memory(const KernelCall& call) {
  call.function->context->reserve_stack(call.function->image->local_bytes);
}

void set_launch_attribute(KernelCall& call, CUlaunchAttributeID id,
                          const CUlaunchAttributeValue& value) {
  if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) call.shape.cooperative = value.cooperative != 0;
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
    call.scheduling = value.clusterSchedulingPolicyPreference;
  if (id == CU_LAUNCH_ATTRIBUTE_PRIORITY) call.priority = value.priority;
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
    call.shape.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
  }
}

CUresult api::LaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                             void** extra) {
  const Ref<Stream> stream = usable_stream(at(config).hStream);
  Task task(CU_GRAPH_NODE_TYPE_KERNEL, stream->context);
  KernelCall& call = task.kernel;
  call = make_call(function_or_kernel(function, stream->context), arguments, extra);
  require(call.function->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
  call.shape.grid = {config->gridDimX, config->gridDimY, config->gridDimZ};
  call.shape.block = {config->blockDimX, config->blockDimY, config->blockDimZ};
  call.shape.shared_bytes = config->sharedMemBytes;
  call.priority = stream->priority;

  bool programmatic = false;
  CUgraphDeviceNode* device_node = nullptr;
  for (CUlaunchAttribute& given : std::span(config->attrs, config->numAttrs)) {
    set_launch_attribute(call, given.id, given.value);
    if (given.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      programmatic = given.value.programmaticStreamSerializationAllowed != 0;
    } else if (given.id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE &&
               given.value.deviceUpdatableKernelNode.deviceUpdatable != 0) {
      require(stream->capture != nullptr);
      device_node = &given.value.deviceUpdatableKernelNode.devNode;
    }
  }
  check_shape(call);
  if (stream->capture == nullptr) reserve_local_memory(call);
  if (stream->capture != nullptr) call.shape.cluster = cluster_of(call);

  const CUgraphNode node = submit(stream, std::move(task));
  if (node != nullptr && programmatic) make_edges_programmatic(*get<Node>(node));
  if (device_node != nullptr) *device_node = make_device_updatable(*get<Node>(node));
  return CUDA_SUCCESS;
}

CUresult api::LaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z,
                           unsigned shared_bytes, CUstream stream, void** arguments, void** extra) {
  const CUlaunchConfig config{grid_x,  grid_y,       grid_z, block_x, block_y,
                              block_z, shared_bytes, stream, nullptr, 0};
  return LaunchKernelEx(&config, function, arguments, extra);
}

}  // namespace test_driver
