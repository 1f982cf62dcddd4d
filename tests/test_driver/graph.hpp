// Graphs and executable graphs.
#pragma once

#include <span>

#include "test_driver/task.hpp"

namespace test_driver {

struct Executable;
struct Graph;
struct Node;
struct UserObject;

/// The objects of type `T` that kernels name by number. Each is listed for as long as it lives.
template <class T>
struct Numbered {
  struct All : std::unordered_map<std::uint64_t, T*> {};

  Numbered& operator=(Numbered&&) = delete;  // Nor can it be copied.
  ~Numbered() { the<All>().erase(number); }

  static T* find(std::uint64_t wanted) {
    const auto entry = the<All>().find(wanted);
    return entry == the<All>().end() ? nullptr : entry->second;
  }

  std::uint64_t number = reinterpret_cast<std::uint64_t>(new_handle<void*>());

 private:
  friend T;

  explicit Numbered(T* self) { the<All>()[number] = self; }
};

struct Condition : Numbered<Condition>, std::enable_shared_from_this<Condition> {
  Condition() : Numbered(this) {}

  const Graph* graph = nullptr;
  Ref<Context> context;
  bool has_default = false;
  unsigned default_value = 0;
  unsigned value = 0;
  bool has_node = false;
};

struct DeviceNode : Numbered<DeviceNode> {
  DeviceNode() : Numbered(this) {}

  std::weak_ptr<Executable> executable;
  std::size_t step = 0;
};

struct Edge {
  Node* from;
  CUgraphEdgeData data;
};

inline bool is_plain(const CUgraphEdgeData& data) {
  return data.type == 0 && data.from_port == 0 && data.to_port == 0;
}

struct Node {
  static constexpr const char* noun = "graph node";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_VALUE;

  explicit Node(Task work) : task(std::move(work)) {}

  CUgraphNode handle = nullptr;
  Graph* graph = nullptr;
  Task task;
  std::vector<Edge> dependencies;
  std::vector<Node*> dependents;
  std::vector<CUgraph> bodies;  ///< Of a child or conditional node.
  Ref<DeviceNode> device_node;

  // What cuGraphKernelNodeGetParams points to.
  std::vector<void*> argument_list;
  std::size_t argument_bytes = 0;
};

using UserObjects = std::multimap<CUuserObject, Ref<UserObject>>;

struct Graph {
  static constexpr const char* noun = "graph";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_VALUE;

  CUgraph handle = nullptr;
  const Graph* parent = nullptr;
  bool in_conditional = false;
  bool in_capture = false;
  bool has_memory_nodes = false;
  bool lost_a_body = false;            ///< To a failed capture.
  std::map<CUgraphNode, Node*> nodes;  ///< In order of creation.
  std::unordered_map<CUgraphNode, CUgraphNode> clones_of;
  std::vector<Ref<Condition>> conditions;
  UserObjects user_objects;
  CUgraphExec last_executable = nullptr;
  mutable std::vector<CUgraph> copies;  ///< Its clones and child nodes, some since destroyed.

  bool allows(CUgraphNodeType type) const;
};

Node& add_node(Graph& graph, Task task, const CUgraphNode* dependencies,
               const CUgraphEdgeData* edges, std::size_t count);
CUgraphDeviceNode make_device_updatable(Node& node);

/// Fails unless a copy of `graph` could be put into `parent`, or with null stand alone.
void check_cloneable(const Graph& graph, const Graph* parent);

/// A graph that the caller does not own. With `original`, it is a copy of that.
CUgraph make_body(const Graph* parent, bool conditional, const Graph* original = nullptr);

/// Refuses a graph that is being captured or lost a body, or that holds such a graph.
void check_intact(const Graph& graph);
void destroy_graph(CUgraph handle);

/// The task for new parameters of any node but a child, conditional or memory node. A kernel keeps
/// the attributes of `old`, if that is given.
Task task_from(const CUgraphNodeParams& parameters, const Task* old);
CUgraphNodeParams as_node_parameters(const CUDA_KERNEL_NODE_PARAMS& kernel);

/// One node of an executable, or the jump at the end of a conditional's body.
struct Step {
  Ref<Task> task;  ///< Null for a jump.
  bool enabled = true;
  CUgraphNode node = nullptr;
  std::vector<std::size_t> dependencies;  ///< As distances back.
  std::vector<std::size_t> bodies;        ///< Where they begin.
  std::size_t end = 0;                    ///< Where to go on, after any bodies.
  Ref<DeviceNode> device_node;
  std::vector<std::uint64_t> changed_at;  ///< Ticks of host updates that the device still lacks.
  bool queued_for_upload = false;
  bool has_new_task = false;  ///< No upload or launch has taken it with the step enabled.
  bool lost_task = false;     ///< The step was disabled meanwhile, and has not been set since.
};

/// What the device holds of a step.
struct LoadedStep {
  Ref<Task> task;
  bool enabled = true;
};

/// The host edits `steps`. An upload or launch takes the changes along, and puts them into `loaded`
/// when it runs; kernels patch `loaded` directly.
struct Executable {
  static constexpr const char* noun = "executable graph";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_VALUE;

  CUgraphExec handle = nullptr;
  Ref<Context> context;
  cuuint64_t flags = 0;
  std::vector<Step> steps;
  std::unordered_map<CUgraphNode, std::size_t> step_of;
  std::vector<std::size_t> changed;
  std::vector<std::size_t> special;  ///< The event, memory and conditional steps.
  Ref<const UserObjects> user_objects;
  Point last_use;

  std::vector<LoadedStep> loaded;
  std::deque<std::uint64_t> launches_queued_at;
  int priority = 0;  ///< Of the stream of its last launch.
  bool uploaded = false;
  bool running = false;
  bool launch_had_to_upload = false;
  bool upload_may_crash = false;  ///< It has a launch-completion edge, and has not been launched.

  void set_task(std::size_t step, Ref<Task> task);
  void mark_changed(std::size_t step);
};

/// A graph as a list of steps in an order that its edges allow.
struct Plan {
  std::vector<Step> steps;
  UserObjects user_objects;
  bool has_launch_completion_edge = false;
  CUgraphNode cycle = nullptr;  ///< A node that can never run, if there is one.
};

Plan plan_of(const Graph& graph);

}  // namespace test_driver
