// Changing an executable graph from the host.
#include <algorithm>

#include "test_driver/code.hpp"
#include "test_driver/graph.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

// An operand may move, but not to another kind of memory, device or context.
bool lives_alike(CUdeviceptr old_address, CUdeviceptr new_address) {
  const Allocation* before = allocation_at(old_address);
  const Allocation* after = allocation_at(new_address);
  // What is not found may have been freed long ago.
  if (before == nullptr) return true;
  return after != nullptr && before->is_host() == after->is_host() &&
         (before->is_host() || before->device == after->device) &&
         (!before->context || !after->context || before->context == after->context);
}

CUgraphExecUpdateResult compare(const Executable& executable, const Task& old, const Task& next) {
  if (old.type != next.type) return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
  if (old.green != next.green) return CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
  bool fits = true;
  if (old.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    if (old.context != next.context) return CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE;
    const bool by_priority = executable.flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    if (old.kernel.shape.cooperative != next.kernel.shape.cooperative ||
        (by_priority && old.kernel.priority != next.kernel.priority)) {
      return CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;
    }
  } else if (old.type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    fits = lives_alike(old.copy.target, next.copy.target) &&
           lives_alike(old.copy.source, next.copy.source);
  } else if (old.type == CU_GRAPH_NODE_TYPE_MEMSET) {
    const auto shape = [](const Fill& of) { return std::tie(of.pitch, of.element_size, of.width); };
    // Unlike what cuda.h says, a fill may move between host and device memory.
    const auto on_host = [](const Fill& of) {
      const Allocation* target = allocation_at(of.target);
      return target != nullptr && target->is_host();
    };
    fits = (on_host(old.fill) || on_host(next.fill) ||
            lives_alike(old.fill.target, next.fill.target)) &&
           old.fill.height == next.fill.height &&
           (old.fill.height == 1 || shape(old.fill) == shape(next.fill));
  } else if (old.type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) {
    fits = old.value.operation == next.value.operation;
  } else if (old.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    fits = old.loops == next.loops && old.is_switch == next.is_switch;
  }
  return fits ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
}

// Pairs the plan with the executable's steps from `first` up to `end`, in the order they run.
CUgraphExecUpdateResultInfo compare(const Executable& executable, std::size_t first,
                                    std::size_t end, const Plan& plan) {
  constexpr auto topology = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
  if (plan.steps.size() != end - first || plan.cycle) return {topology, nullptr, nullptr};
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& old = executable.steps[first + i];
    const Step& next = plan.steps[i];
    if (old.device_node || next.device_node) {
      return {CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED, next.node, nullptr};
    }
    if (old.dependencies != next.dependencies || old.end - first != next.end ||
        (old.task == nullptr) != (next.task == nullptr)) {
      return {topology, next.node, nullptr};
    }
    if (old.task == nullptr) continue;
    const CUgraphExecUpdateResult result = compare(executable, *old.task, *next.task);
    if (result != CU_GRAPH_EXEC_UPDATE_SUCCESS) return {result, next.node, nullptr};
  }
  return {CU_GRAPH_EXEC_UPDATE_SUCCESS, nullptr, nullptr};
}

void prepare(const Task& task) {
  if (task.type != CU_GRAPH_NODE_TYPE_KERNEL) return;
  get<Function>(task.kernel.function->handle);
  check_shape(task.kernel);
  reserve_local_memory(task.kernel);
}

// The real driver reports success and keeps the old cluster size, unless the kernel has its own.
void keep_cluster(const Task& old, Task& next) {
  if (next.type != CU_GRAPH_NODE_TYPE_KERNEL) return;
  const bool has_own = next.kernel.function->required_cluster() != Dim{};
  next.kernel.shape.cluster = has_own ? Dim{} : cluster_of(old.kernel);
}

void apply(Executable& executable, std::size_t first, const Plan& plan) {
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    Task* task = plan.steps[i].task.get();
    if (task == nullptr) continue;
    keep_cluster(*executable.steps[first + i].task, *task);
    prepare(*task);
  }
  for (const Step& step : plan.steps) executable.set_task(first++, step.task);
}

std::size_t step_of(const Executable& executable, CUgraphNode node) {
  const auto entry = executable.step_of.find(get<Node>(node)->handle);
  require(entry != executable.step_of.end());
  return entry->second;
}

void update_child(Executable& executable, std::size_t index, CUgraph graph) {
  Plan plan = plan_of(*get<Graph>(graph));
  const std::size_t jump = executable.steps[index].end - 1;
  require(compare(executable, index + 1, jump, plan).result == CU_GRAPH_EXEC_UPDATE_SUCCESS);
  apply(executable, index + 1, plan);
  plan.user_objects.insert(executable.user_objects->begin(), executable.user_objects->end());
  executable.user_objects = std::make_shared<UserObjects>(std::move(plan.user_objects));
}

}  // namespace

void Executable::set_task(std::size_t step, Ref<Task> task) {
  steps[step].task = std::move(task);
  steps[step].has_new_task = true;
  steps[step].lost_task = false;
  mark_changed(step);
}

void Executable::mark_changed(std::size_t step) {
  if (steps[step].queued_for_upload) return;
  steps[step].queued_for_upload = true;
  steps[step].changed_at.push_back(tick());
  changed.push_back(step);
}

CUresult api::GraphExecUpdate(CUgraphExec handle, CUgraph graph,
                              CUgraphExecUpdateResultInfo* info) {
  at(info) = {CU_GRAPH_EXEC_UPDATE_ERROR, nullptr, nullptr};
  const Ref<Executable> executable = get<Executable>(handle);
  Plan plan = plan_of(*get<Graph>(graph));
  const CUgraphExecUpdateResultInfo verdict =
      compare(*executable, 0, executable->steps.size(), plan);
  if (verdict.result == CU_GRAPH_EXEC_UPDATE_SUCCESS) {
    apply(*executable, 0, plan);
    executable->user_objects = std::make_shared<UserObjects>(std::move(plan.user_objects));
  }
  *info = verdict;
  return verdict.result == CU_GRAPH_EXEC_UPDATE_SUCCESS ? CUDA_SUCCESS
                                                        : CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
}

CUresult api::GraphExecNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                     CUgraphNodeParams* given) {
  const Ref<Executable> executable = get<Executable>(handle);
  const std::size_t index = step_of(*executable, node);
  const Task& old = *executable->steps[index].task;
  require(at(given).type == old.type);
  if (old.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    update_child(*executable, index, given->graph.graph);
    return CUDA_SUCCESS;
  }
  auto next = std::make_shared<Task>(task_from(*given, &old));
  require(compare(*executable, old, *next) == CU_GRAPH_EXEC_UPDATE_SUCCESS);
  keep_cluster(old, *next);
  prepare(*next);
  executable->set_task(index, std::move(next));
  return CUDA_SUCCESS;
}

CUresult api::GraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS* given) {
  CUgraphNodeParams parameters = as_node_parameters(at(given));
  return GraphExecNodeSetParams(executable, node, &parameters);
}

CUresult api::GraphNodeSetEnabled(CUgraphExec handle, CUgraphNode node, unsigned enabled) {
  const Ref<Executable> executable = get<Executable>(handle);
  const std::size_t index = step_of(*executable, node);
  require(executable->steps[index].task->type <= CU_GRAPH_NODE_TYPE_MEMSET);
  Step& step = executable->steps[index];
  if (enabled == 0 && step.task->type == CU_GRAPH_NODE_TYPE_MEMSET) {
    violation("a fill node was disabled, which on the real driver can drop its edges");
  }
  if (enabled == 0 && step.task->kernel.shape.cooperative) {
    violation("a cooperative node was disabled, which on the real driver kills the context");
  }
  if (enabled == 0 && step.enabled && step.has_new_task) step.lost_task = true;
  step.enabled = enabled != 0;
  executable->mark_changed(index);
  return CUDA_SUCCESS;
}

}  // namespace test_driver
