// The parameters and attributes of graph nodes.
#include <algorithm>
#include <utility>

#include "test_driver/code.hpp"
#include "test_driver/graph.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

Task kernel_task(const CUDA_KERNEL_NODE_PARAMS_v3& given, const Task* old) {
  const Ref<Function> function = given.func != nullptr
                                     ? function_or_kernel(given.func, current_context())
                                     : function_or_kernel(reinterpret_cast<CUfunction>(given.kern),
                                                          context_or_current(given.ctx));
  Task task(CU_GRAPH_NODE_TYPE_KERNEL, function->context);
  if (given.func == nullptr) task.green = green_of(given.ctx);
  KernelCall& call = task.kernel;
  call = make_call(function, given.kernelParams, given.extra);
  if (old != nullptr) {
    call.shape = old->kernel.shape;
    call.priority = old->kernel.priority;
    call.scheduling = old->kernel.scheduling;
  }
  call.shape.grid = {given.gridDimX, given.gridDimY, given.gridDimZ};
  call.shape.block = {given.blockDimX, given.blockDimY, given.blockDimZ};
  call.shape.shared_bytes = given.sharedMemBytes;
  check_shape(call, false);
  return task;
}

Task in_green_of(CUcontext context, Task task) {
  task.green = green_of(context);
  return task;
}

CUdeviceptr copy_operand(CUmemorytype type, const void* host, CUdeviceptr device, std::size_t x) {
  require(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
          type == CU_MEMORYTYPE_UNIFIED);
  const CUdeviceptr address =
      (type == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(host) : device) + x;
  require(type != CU_MEMORYTYPE_DEVICE || allocation_at(address) != nullptr);
  return address;
}

Task copy_node_task(const CUDA_MEMCPY_NODE_PARAMS& given) {
  const CUDA_MEMCPY3D& copy = given.copyParams;
  require(given.flags == 0 && copy.Height > 0 && copy.Depth > 0);
  if (copy.Height > 1 || copy.Depth > 1) {
    refuse("the test driver models only one-dimensional copies", CUDA_ERROR_NOT_SUPPORTED);
  }
  return copy_task(live_context(given.copyCtx),
                   copy_operand(copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstXInBytes),
                   copy_operand(copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcXInBytes),
                   copy.WidthInBytes);
}

Task allocation_task(const CUDA_MEM_ALLOC_NODE_PARAMS_v2& given) {
  require(given.poolProps.allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
          given.poolProps.location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  Task task(CU_GRAPH_NODE_TYPE_MEM_ALLOC, current_context());
  task.memory = make_graph_memory(given.poolProps.location.id, given.bytesize);
  for (const CUmemAccessDesc& access : std::span(given.accessDescs, given.accessDescCount)) {
    check_device(access.location.id);
    task.memory->open_to[access.location.id] = access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  }
  return task;
}

Task conditional_task(const Graph& graph, const CUDA_CONDITIONAL_NODE_PARAMS& given) {
  Condition* condition = Condition::find(given.handle);
  require(condition != nullptr && !condition->has_node);
  const Graph* owner = &graph;
  while (owner != nullptr && owner != condition->graph) owner = owner->parent;
  require(owner != nullptr && condition->context == live_context(given.ctx));

  Task task(CU_GRAPH_NODE_TYPE_CONDITIONAL, condition->context);
  task.condition = condition->shared_from_this();
  task.loops = given.type == CU_GRAPH_COND_TYPE_WHILE;
  task.is_switch = !task.loops && given.type != CU_GRAPH_COND_TYPE_IF;
  require(given.size > 0 && (task.is_switch || given.size <= (task.loops ? 1U : 2U)));
  require(the<Driver>().version >= 12080 || (given.size == 1 && !task.is_switch));
  return task;
}

Task new_node_task(const Graph& graph, const CUgraphNodeParams& given) {
  switch (given.type) {
    case CU_GRAPH_NODE_TYPE_GRAPH:
      require(get<Graph>(given.graph.graph).get() != &graph);
      check_cloneable(*get<Graph>(given.graph.graph), &graph);
      return {given.type, current_context()};
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return allocation_task(given.alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return free_task(current_context(), given.free.dptr);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return in_green_of(given.conditional.ctx, conditional_task(graph, given.conditional));
    default:
      return task_from(given, nullptr);
  }
}

Ref<Node> kernel_node(CUgraphNode handle) {
  Ref<Node> node = get<Node>(handle);
  require(node->task.type == CU_GRAPH_NODE_TYPE_KERNEL);
  return node;
}

const Task& task_of(CUgraphNode handle, CUgraphNodeType type) {
  const Task& task = get<Node>(handle)->task;
  require(task.type == type);
  return task;
}

// Others, such as programmatic stream serialization, are for launches alone.
void check_node_attribute(CUkernelNodeAttrID id) {
  constexpr std::array known{CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                             CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                             CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
                             CU_LAUNCH_ATTRIBUTE_PRIORITY,
                             CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                             CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE};
  require(std::ranges::find(known, id) != known.end());
}

}  // namespace

Task task_from(const CUgraphNodeParams& parameters, const Task* old) {
  require(old == nullptr || old->type == parameters.type);
  require(std::ranges::count(parameters.reserved0, 0) == 3 && parameters.reserved2 == 0);
  Task task(parameters.type, current_context());
  const CUDA_MEMSET_NODE_PARAMS_v2& fill = parameters.memset;
  switch (parameters.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return kernel_task(parameters.kernel, old);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return in_green_of(parameters.memcpy.copyCtx, copy_node_task(parameters.memcpy));
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return in_green_of(
          fill.ctx, fill_task(live_context(fill.ctx), {fill.dst, fill.pitch, fill.value,
                                                       fill.elementSize, fill.width, fill.height}));
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return value_task(live_context(parameters.memOp.ctx),
                        {parameters.memOp.paramArray, parameters.memOp.count});
    case CU_GRAPH_NODE_TYPE_HOST:
      require(parameters.host.fn != nullptr);
      task.host = {parameters.host.fn, parameters.host.userData};
      return task;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      task.event = get<Event>(parameters.eventWait.event);
      return task;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      task.event = get<Event>(parameters.eventRecord.event);
      return task;
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return task;
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

CUgraphNodeParams as_node_parameters(const CUDA_KERNEL_NODE_PARAMS& kernel) {
  CUgraphNodeParams parameters{};
  parameters.type = CU_GRAPH_NODE_TYPE_KERNEL;
  parameters.kernel = {kernel.func,      kernel.gridDimX,       kernel.gridDimY,
                       kernel.gridDimZ,  kernel.blockDimX,      kernel.blockDimY,
                       kernel.blockDimZ, kernel.sharedMemBytes, kernel.kernelParams,
                       kernel.extra,     kernel.kern,           kernel.ctx};
  return parameters;
}

CUgraphDeviceNode make_device_updatable(Node& node) {
  if (node.device_node == nullptr) node.device_node = std::make_shared<DeviceNode>();
  return reinterpret_cast<CUgraphDeviceNode>(node.device_node->number);
}

CUresult api::GraphAddNode(CUgraphNode* handle, CUgraph graph_handle,
                           const CUgraphNode* dependencies, const CUgraphEdgeData* edges,
                           std::size_t count, CUgraphNodeParams* given) {
  require(handle != nullptr);
  Graph& graph = *get<Graph>(graph_handle);
  Node& node = add_node(graph, new_node_task(graph, at(given)), dependencies, edges, count);
  if (given->type == CU_GRAPH_NODE_TYPE_GRAPH) {
    node.bodies = {make_body(&graph, false, get<Graph>(given->graph.graph).get())};
  } else if (given->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    given->alloc.dptr = node.task.memory->address();
  } else if (given->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    node.task.condition->has_node = true;
    node.bodies.resize(given->conditional.size);
    for (CUgraph& body : node.bodies) body = make_body(&graph, true);
    given->conditional.phGraph_out = node.bodies.data();
  }
  *handle = node.handle;
  return CUDA_SUCCESS;
}

CUresult api::GraphAddKernelNode(CUgraphNode* handle, CUgraph graph,
                                 const CUgraphNode* dependencies, std::size_t count,
                                 const CUDA_KERNEL_NODE_PARAMS* given) {
  CUgraphNodeParams parameters = as_node_parameters(at(given));
  return GraphAddNode(handle, graph, dependencies, nullptr, count, &parameters);
}

CUresult api::GraphNodeSetParams(CUgraphNode handle, CUgraphNodeParams* given) {
  const Ref<Node> node = get<Node>(handle);
  if (at(given).type == CU_GRAPH_NODE_TYPE_GRAPH && node->task.type == given->type) {
    node->task = new_node_task(*node->graph, *given);
    const CUgraph body = make_body(node->graph, false, get<Graph>(given->graph.graph).get());
    destroy_graph(std::exchange(node->bodies.front(), body));
  } else {
    node->task = task_from(*given, &node->task);
  }
  return CUDA_SUCCESS;
}

CUresult api::GraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* given) {
  CUgraphNodeParams parameters = as_node_parameters(at(given));
  return GraphNodeSetParams(node, &parameters);
}

CUresult api::GraphMemcpyNodeGetParams(CUgraphNode handle, CUDA_MEMCPY3D* out) {
  const Ref<Node> node = get<Node>(handle);
  require(node->task.type == CU_GRAPH_NODE_TYPE_MEMCPY);
  at(out) = {};
  out->srcMemoryType = out->dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  out->srcDevice = node->task.copy.source;
  out->dstDevice = node->task.copy.target;
  out->WidthInBytes = node->task.copy.bytes;
  out->Height = out->Depth = 1;
  return CUDA_SUCCESS;
}

CUresult api::GraphMemsetNodeGetParams(CUgraphNode handle, CUDA_MEMSET_NODE_PARAMS* out) {
  const Ref<Node> node = get<Node>(handle);
  require(node->task.type == CU_GRAPH_NODE_TYPE_MEMSET);
  const Fill& fill = node->task.fill;
  at(out) = {fill.target, fill.pitch, fill.value, fill.element_size, fill.width, fill.height};
  return CUDA_SUCCESS;
}

CUresult api::GraphHostNodeGetParams(CUgraphNode handle, CUDA_HOST_NODE_PARAMS* out) {
  at(out) = task_of(handle, CU_GRAPH_NODE_TYPE_HOST).host;
  return CUDA_SUCCESS;
}

CUresult api::GraphEventRecordNodeGetEvent(CUgraphNode handle, CUevent* out) {
  at(out) = task_of(handle, CU_GRAPH_NODE_TYPE_EVENT_RECORD).event->handle;
  return CUDA_SUCCESS;
}

CUresult api::GraphEventWaitNodeGetEvent(CUgraphNode handle, CUevent* out) {
  at(out) = task_of(handle, CU_GRAPH_NODE_TYPE_WAIT_EVENT).event->handle;
  return CUDA_SUCCESS;
}

CUresult api::GraphKernelNodeCopyAttributes(CUgraphNode target, CUgraphNode source) {
  const KernelCall& from = kernel_node(source)->task.kernel;
  KernelCall& to = kernel_node(target)->task.kernel;
  to.shape.cluster = from.shape.cluster;
  to.shape.cooperative = from.shape.cooperative;
  to.priority = from.priority;
  return CUDA_SUCCESS;
}

CUresult api::GraphMemAllocNodeGetParams(CUgraphNode handle, CUDA_MEM_ALLOC_NODE_PARAMS* out) {
  const Ref<Node> node = get<Node>(handle);
  require(node->task.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  at(out) = {};
  out->poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  out->poolProps.location.id = node->task.memory->device;
  out->bytesize = node->task.memory->size;
  out->dptr = node->task.memory->address();
  return CUDA_SUCCESS;
}

CUresult api::GraphMemFreeNodeGetParams(CUgraphNode handle, CUdeviceptr* out) {
  at(out) = task_of(handle, CU_GRAPH_NODE_TYPE_MEM_FREE).memory->address();
  return CUDA_SUCCESS;
}

CUresult api::GraphChildGraphNodeGetGraph(CUgraphNode handle, CUgraph* out) {
  task_of(handle, CU_GRAPH_NODE_TYPE_GRAPH);
  at(out) = get<Node>(handle)->bodies.front();
  return CUDA_SUCCESS;
}

CUresult api::GraphNodeGetDependencies(CUgraphNode handle, CUgraphNode* from, CUgraphEdgeData* data,
                                       std::size_t* count) {
  const std::vector<Edge>& edges = get<Node>(handle)->dependencies;
  at(count) = from == nullptr ? edges.size() : std::min(*count, edges.size());
  for (std::size_t i = 0; from != nullptr && i < *count; ++i) {
    from[i] = edges[i].from->handle;
    require(data != nullptr || is_plain(edges[i].data), CUDA_ERROR_LOSSY_QUERY);
    if (data != nullptr) data[i] = edges[i].data;
  }
  return CUDA_SUCCESS;
}

CUresult api::GraphKernelNodeGetParams(CUgraphNode handle, CUDA_KERNEL_NODE_PARAMS* out) {
  const Ref<Node> node = kernel_node(handle);
  KernelCall& call = node->task.kernel;
  const Function& function = *get<Function>(call.function->handle);
  std::vector<void*>& list = node->argument_list;
  list.clear();
  if (call.given_as_extra) {
    node->argument_bytes = call.parameters.size();
    list = {CU_LAUNCH_PARAM_BUFFER_POINTER, call.parameters.data(), CU_LAUNCH_PARAM_BUFFER_SIZE,
            &node->argument_bytes, CU_LAUNCH_PARAM_END};
  } else {
    for (const Parameter& each : function.image->parameters) {
      list.push_back(&call.parameters[each.offset]);
    }
  }
  const Shape& shape = call.shape;
  at(out) = {function.handle,
             shape.grid[0],
             shape.grid[1],
             shape.grid[2],
             shape.block[0],
             shape.block[1],
             shape.block[2],
             shape.shared_bytes,
             call.given_as_extra ? nullptr : list.data(),
             call.given_as_extra ? list.data() : nullptr,
             function.kernel->handle,
             node->task.green ? node->task.green->as_context : function.context->handle};
  return CUDA_SUCCESS;
}

CUresult api::GraphKernelNodeGetAttribute(CUgraphNode handle, CUkernelNodeAttrID id,
                                          CUkernelNodeAttrValue* value) {
  const Ref<Node> node = kernel_node(handle);
  const KernelCall& call = node->task.kernel;
  check_node_attribute(id);
  at(value) = {};
  if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) value->cooperative = call.shape.cooperative;
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
    value->clusterSchedulingPolicyPreference = call.scheduling;
  if (id == CU_LAUNCH_ATTRIBUTE_PRIORITY) value->priority = call.priority;
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
    value->clusterDim = {call.shape.cluster[0], call.shape.cluster[1], call.shape.cluster[2]};
  }
  if (id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE && node->device_node != nullptr) {
    value->deviceUpdatableKernelNode = {1, make_device_updatable(*node)};
  }
  return CUDA_SUCCESS;
}

CUresult api::GraphKernelNodeSetAttribute(CUgraphNode handle, CUkernelNodeAttrID id,
                                          const CUkernelNodeAttrValue* value) {
  const Ref<Node> node = kernel_node(handle);
  check_node_attribute(id);
  if (id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE) {
    // The driver hands the new handle back through the const argument.
    auto& mark = const_cast<CUkernelNodeAttrValue&>(at(value)).deviceUpdatableKernelNode;
    require(mark.deviceUpdatable == 1 || (mark.deviceUpdatable == 0 && !node->device_node));
    if (mark.deviceUpdatable == 1) mark.devNode = make_device_updatable(*node);
    return CUDA_SUCCESS;
  }
  KernelCall call = node->task.kernel;
  set_launch_attribute(call, id, at(value));
  check_shape(call, false);
  node->task.kernel.shape = call.shape;
  node->task.kernel.priority = call.priority;
  node->task.kernel.scheduling = call.scheduling;
  return CUDA_SUCCESS;
}

CUresult api::GraphConditionalHandleCreate(CUgraphConditionalHandle* handle, CUgraph graph_handle,
                                           CUcontext context, unsigned default_value,
                                           unsigned flags) {
  require(handle != nullptr && flags <= CU_GRAPH_COND_ASSIGN_DEFAULT);
  const Ref<Graph> graph = get<Graph>(graph_handle);
  auto condition = std::make_shared<Condition>();
  condition->graph = graph.get();
  condition->context = live_context(context);
  condition->has_default = flags != 0;
  condition->default_value = default_value;
  *handle = condition->number;
  graph->conditions.push_back(std::move(condition));
  return CUDA_SUCCESS;
}

}  // namespace test_driver
