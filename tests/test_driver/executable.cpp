// Instantiating graphs and launching them.
#include <algorithm>
#include <utility>

#include "test_driver/capture.hpp"
#include "test_driver/code.hpp"
#include "test_driver/graph.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

// NOLINTBEGIN(misc-no-recursion): as deep as graphs are nested.
void append(const Graph& graph, Plan& plan);

void append(const Node& node, Plan& plan, std::vector<std::size_t> dependencies) {
  const std::size_t index = plan.steps.size();
  Step& step = plan.steps.emplace_back();
  step.task = std::make_shared<Task>(node.task);
  step.node = node.handle;
  step.dependencies = std::move(dependencies);
  step.device_node = node.device_node;
  std::vector<std::size_t> jumps;
  for (CUgraph body : node.bodies) {
    for (const auto& [handle, inner] : get<Graph>(body)->nodes) {
      require(!node.task.condition || inner->task.type > CU_GRAPH_NODE_TYPE_MEMSET ||
              inner->task.green == node.task.green);
    }
    plan.steps[index].bodies.push_back(plan.steps.size());
    append(*get<Graph>(body), plan);
    jumps.push_back(plan.steps.size());
    plan.steps.emplace_back();
  }
  plan.steps[index].end = plan.steps.size();
  for (const std::size_t jump : jumps) {
    plan.steps[jump].end = node.task.loops ? index : plan.steps.size();
  }
}

// Of the nodes that may run, the newest goes first, so that a missing edge changes the result.
void append(const Graph& graph, Plan& plan) {
  require(!graph.in_capture, CUDA_ERROR_ILLEGAL_STATE);
  for (const Ref<Condition>& condition : graph.conditions) require(condition->has_node);
  plan.user_objects.insert(graph.user_objects.begin(), graph.user_objects.end());
  struct Progress {
    std::size_t dependencies_done = 0;
    std::size_t step = 0;
  };
  std::unordered_map<const Node*, Progress> progress;
  std::map<CUgraphNode, const Node*> ready;
  for (const auto& [handle, node] : graph.nodes) {
    if (node->dependencies.empty()) ready.emplace(handle, node);
  }
  while (!ready.empty()) {
    const Node* node = ready.extract(std::prev(ready.end())).mapped();
    const std::size_t step = progress[node].step = plan.steps.size();
    std::vector<std::size_t> distances;
    distances.reserve(node->dependencies.size());
    for (const Edge& edge : node->dependencies) {
      distances.push_back(step - progress[edge.from].step);
      plan.has_launch_completion_edge |=
          edge.data.from_port == CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER;
    }
    append(*node, plan, std::move(distances));
    for (const Node* next : node->dependents) {
      if (++progress[next].dependencies_done == next->dependencies.size()) {
        ready.emplace(next->handle, next);
      }
    }
  }
  for (const auto& [handle, node] : graph.nodes) {
    if (progress[node].dependencies_done < node->dependencies.size()) plan.cycle = handle;
  }
}
// NOLINTEND(misc-no-recursion)

// An upload, or a launch with the upload that it implies.
class Use {
 public:
  Use(Ref<Executable> executable, bool launch, int priority)
      : executable_(std::move(executable)),
        user_objects_(executable_->user_objects),
        launch_(launch) {
    for (const std::size_t index : std::exchange(executable_->changed, {})) {
      Step& step = executable_->steps[index];
      step.queued_for_upload = false;
      if (step.enabled) step.has_new_task = false;
      if (std::exchange(step.lost_task, false)) {
        violation("a node was updated and then disabled, and the real driver drops that update");
      }
      changes_.emplace_back(index, LoadedStep{step.task, step.enabled});
    }
    // On a stream of another priority, the real driver undoes what kernels have switched.
    if (launch && std::exchange(executable_->priority, priority) != priority) {
      for (const Step& step : executable_->steps) host_switches_.push_back(step.enabled);
    }
  }

  bool operator()() {
    Executable& self = *executable_;
    if (!std::exchange(started_, true)) upload();
    if (!launch_) return true;
    self.running = true;
    while (next_ < self.steps.size() && run_step()) continue;
    self.running = false;
    if (next_ < self.steps.size()) return false;
    self.launches_queued_at.pop_front();
    return true;
  }

 private:
  void upload() {
    Executable& self = *executable_;
    self.launch_had_to_upload = !std::exchange(self.uploaded, true);
    for (auto& [index, loaded] : changes_) {
      Step& step = self.steps[index];
      self.loaded[index] = std::move(loaded);
      step.changed_at.erase(step.changed_at.begin());
      self.launch_had_to_upload |= step.device_node != nullptr;
    }
    for (std::size_t index = 0; index < host_switches_.size(); ++index) {
      self.loaded[index].enabled = host_switches_[index];
    }
    for (const std::size_t index : self.special) {
      const Ref<Condition>& condition = self.loaded[index].task->condition;
      if (condition && condition->has_default) condition->value = condition->default_value;
    }
  }

  bool run_step() {
    const Step& step = executable_->steps[next_];
    const LoadedStep loaded = executable_->loaded[next_];  // A copy: a kernel may patch itself.
    if (loaded.task == nullptr) {
      next_ = step.end;
    } else if (loaded.task->condition != nullptr) {
      const unsigned value = loaded.task->condition->value;
      const std::size_t body = loaded.task->is_switch ? value : unsigned{value == 0};
      const bool taken = body < step.bodies.size() && loaded.task->context->fault == CUDA_SUCCESS;
      next_ = taken ? step.bodies[body] : step.end;
    } else if (!loaded.enabled || run(*loaded.task, host_call_)) {
      ++next_;
    } else {
      return false;
    }
    return true;
  }

  Ref<Executable> executable_;
  Ref<const UserObjects> user_objects_;
  std::vector<std::pair<std::size_t, LoadedStep>> changes_;
  std::vector<bool> host_switches_;
  bool launch_;
  bool started_ = false;
  std::size_t next_ = 0;
  HostCall host_call_;
};

Ref<Stream> stream_for(const Executable& executable, CUstream handle) {
  if (executable.context->destroyed) {
    refuse("an executable graph whose context is destroyed", CUDA_ERROR_CONTEXT_IS_DESTROYED);
  }
  Ref<Stream> stream = usable_stream(handle);
  check_not_capturing(*stream);
  return stream;
}

void use(const Ref<Executable>& executable, const Ref<Stream>& stream, bool launch) {
  if (launch) executable->upload_may_crash = false;
  if (executable->upload_may_crash) {
    violation(
        "a graph with a launch-completion edge was uploaded, which can crash the real driver");
  }
  order_after(stream, executable->last_use);
  executable->last_use = enqueue(stream, Use(executable, launch, stream->priority));
}

void check_launch(const Executable& executable, const Task& task) {
  if (task.event != nullptr) get<Event>(task.event->handle);
  if (task.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT && task.event->capture &&
      !task.event->capture->streams.empty()) {
    violation("a graph waits for a captured event, which adds its stream to that capture");
  }
  if (task.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    require(!task.memory->outstanding ||
            (executable.flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0);
  }
}

}  // namespace

Plan plan_of(const Graph& graph) {
  Plan plan;
  append(graph, plan);
  return plan;
}

CUresult api::GraphInstantiateWithParams(CUgraphExec* handle, CUgraph graph_handle,
                                         CUDA_GRAPH_INSTANTIATE_PARAMS* options) {
  at(options).result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  options->hErrNode_out = nullptr;
  const Ref<Graph> graph = get<Graph>(graph_handle);
  require(handle != nullptr && options->flags < 16);
  require(graph->parent == nullptr, CUDA_ERROR_NOT_SUPPORTED);
  check_unsafe_call();
  Plan plan = plan_of(*graph);
  if (plan.cycle != nullptr) {
    options->result_out = CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE;
    options->hErrNode_out = plan.cycle;
    return CUDA_ERROR_INVALID_VALUE;
  }

  const auto executable = std::make_shared<Executable>();
  executable->context = current_context();
  executable->flags = options->flags;
  executable->upload_may_crash = plan.has_launch_completion_edge;
  executable->user_objects = std::make_shared<UserObjects>(std::move(plan.user_objects));
  executable->steps = std::move(plan.steps);
  const bool is_second = find<Executable>(graph->last_executable) != nullptr;
  const bool has_copy =
      std::ranges::any_of(graph->copies, [](CUgraph copy) { return find<Graph>(copy) != nullptr; });
  for (const Step& step : executable->steps) {
    const std::size_t index = executable->loaded.size();
    executable->loaded.push_back({step.task, true});
    if (step.task == nullptr) continue;
    const Task& task = *step.task;
    require(!is_second || !(task.memory || task.condition || step.device_node),
            CUDA_ERROR_NOT_SUPPORTED);
    require(!has_copy || !task.condition, CUDA_ERROR_NOT_SUPPORTED);
    executable->step_of.emplace(step.node, index);
    if (task.event || task.memory || task.condition) executable->special.push_back(index);
    if (task.type == CU_GRAPH_NODE_TYPE_KERNEL) {
      get<Function>(task.kernel.function->handle);
      check_shape(task.kernel);
      reserve_local_memory(task.kernel);
    }
    if (step.device_node != nullptr) {
      step.device_node->executable = executable;
      step.device_node->step = index;
    }
  }
  if ((options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0) {
    use(executable, stream_for(*executable, options->hUploadStream), false);
  }
  *handle = graph->last_executable = publish(executable)->handle;
  count(Object::executable, 1);
  options->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult api::GraphExecDestroy(CUgraphExec handle) {
  const Ref<Executable> executable = get<Executable>(handle);
  check_unsafe_call();
  wait_for_context_lock(*executable->context);
  if (executable->context->destroyed) violation("an executable graph outlived its context");
  retire(*executable);
  count(Object::executable, -1);
  const auto is_conditional = [&](std::size_t i) { return !!executable->steps[i].task->condition; };
  if (std::ranges::any_of(executable->special, is_conditional)) wait_for_all(*executable->context);
  return CUDA_SUCCESS;
}

CUresult api::GraphUpload(CUgraphExec handle, CUstream stream) {
  const Ref<Executable> executable = get<Executable>(handle);
  use(executable, stream_for(*executable, stream), false);
  return CUDA_SUCCESS;
}

// Event nodes act on the launch as a whole: it waits first, and records at its end.
CUresult api::GraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  const Ref<Executable> executable = get<Executable>(handle);
  const Ref<Stream> stream = stream_for(*executable, stream_handle);
  const auto for_special = [&](const auto& visit) {
    for (const std::size_t index : executable->special) visit(*executable->steps[index].task);
  };
  for_special([&](const Task& task) { check_launch(*executable, task); });
  for_special([&](const Task& task) {
    if (task.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT) order_after(stream, task.event->point);
    if (task.memory) task.memory->outstanding = task.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
  });
  executable->launches_queued_at.push_back(tick());
  use(executable, stream, true);
  for_special([&](const Task& task) {
    if (task.type != CU_GRAPH_NODE_TYPE_EVENT_RECORD) return;
    task.event->point = executable->last_use;
    task.event->capture = nullptr;
    task.event->polls = 0;
  });
  return CUDA_SUCCESS;
}

}  // namespace test_driver
