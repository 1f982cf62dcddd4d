// The structure of graphs, and user objects.
#include "test_driver/graph.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <unordered_set>

#include "test_driver/code.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {

struct UserObject : Numbered<UserObject>, std::enable_shared_from_this<UserObject> {
  UserObject(void* pointer, CUhostFn function) : Numbered(this), data(pointer), destroy(function) {
    count(Object::user_object, 1);
  }
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  ~UserObject() {
    call_on_driver_thread(destroy, data, [] { count(Object::user_object, -1); });
  }

  void* data;
  CUhostFn destroy;
  std::vector<Ref<UserObject>> callers_references;
};

namespace {

Ref<UserObject> user_object(CUuserObject handle) {
  UserObject* object = UserObject::find(reinterpret_cast<std::uint64_t>(handle));
  if (object == nullptr) refuse("a stale or unknown user object", CUDA_ERROR_INVALID_VALUE);
  return object->shared_from_this();
}

Edge edge_to(const Graph& graph, CUgraphNodeType to, CUgraphNode from, const CUgraphEdgeData* all,
             std::size_t index) {
  const Edge edge{get<Node>(from).get(), all != nullptr ? all[index] : CUgraphEdgeData{}};
  require(edge.from->graph == &graph && edge.data.to_port == 0);
  require(is_plain(edge.data) || edge.from->task.type == CU_GRAPH_NODE_TYPE_KERNEL);
  const bool programmatic = edge.data.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  require(!programmatic || to == CU_GRAPH_NODE_TYPE_KERNEL);
  require(programmatic || edge.data.from_port != CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
  return edge;
}

void connect(const Edge& edge, Node& to) {
  to.dependencies.push_back(edge);
  edge.from->dependents.push_back(&to);
}

void disconnect(Node& from, Node& to) {
  std::erase_if(to.dependencies, [&](const Edge& edge) { return edge.from == &from; });
  std::erase(from.dependents, &to);
}

// Checks all edges before any is added or removed.
std::vector<std::pair<Edge, Node*>> edges_to_change(const Graph& graph, const CUgraphNode* from,
                                                    const CUgraphNode* to,
                                                    const CUgraphEdgeData* data, std::size_t count,
                                                    bool must_exist) {
  std::vector<std::pair<Edge, Node*>> edges;
  for (std::size_t i = 0; i < count; ++i) {
    Node* target = get<Node>(to[i]).get();
    const Edge edge = edge_to(graph, target->task.type, from[i], data, i);
    require(target->graph == &graph && target != edge.from);
    const auto known = std::ranges::find(target->dependencies, edge.from, &Edge::from);
    require((known != target->dependencies.end()) == must_exist);
    require(!must_exist || std::memcmp(&known->data, &edge.data, sizeof edge.data) == 0);
    edges.emplace_back(edge, target);
  }
  return edges;
}

void check_bodies(const Node& node) {  // NOLINT(misc-no-recursion)
  for (CUgraph handle : node.bodies) {
    const Ref<Graph> body = find<Graph>(handle);
    if (body == nullptr) {
      refuse("a failed capture destroyed a body of this, which crashes the real driver",
             CUDA_ERROR_INVALID_VALUE);
    }
    check_intact(*body);
  }
}

// Fills a caller's array as the driver does: null beyond the end, and the count cut to fit.
template <class T>
void hand_out(const std::vector<T>& all, T* array, std::size_t room) {
  for (std::size_t i = 0; array != nullptr && i < room; ++i) {
    array[i] = i < all.size() ? all[i] : T{};
  }
}

}  // namespace

bool Graph::allows(CUgraphNodeType type) const {
  return !in_conditional || type <= CU_GRAPH_NODE_TYPE_MEMSET || type == CU_GRAPH_NODE_TYPE_GRAPH ||
         type == CU_GRAPH_NODE_TYPE_EMPTY || type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
}

Node& add_node(Graph& graph, Task task, const CUgraphNode* dependencies,
               const CUgraphEdgeData* edges, std::size_t count) {
  require(graph.allows(task.type), CUDA_ERROR_NOT_SUPPORTED);
  require(count == 0 || dependencies != nullptr);
  require(count < 2 || std::unordered_set(dependencies, dependencies + count).size() == count);
  std::vector<Edge> checked;
  checked.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    checked.push_back(edge_to(graph, task.type, dependencies[i], edges, i));
  }
  Node& node = *publish(std::make_shared<Node>(std::move(task)));
  node.graph = &graph;
  graph.nodes.emplace_hint(graph.nodes.end(), node.handle, &node);
  for (const Edge& edge : checked) connect(edge, node);
  if (node.task.memory != nullptr) graph.has_memory_nodes = true;
  if (node.task.type == CU_GRAPH_NODE_TYPE_MEM_FREE) node.task.memory->has_free_node = true;
  return node;
}

// NOLINTBEGIN(misc-no-recursion): as deep as graphs are nested.
void check_cloneable(const Graph& graph, const Graph* parent) {
  for (const auto& [handle, node] : graph.nodes) {
    require(!node->task.memory && !node->task.condition && !node->device_node &&
                (parent == nullptr || parent->allows(node->task.type)),
            CUDA_ERROR_NOT_SUPPORTED);
    for (CUgraph body : node->bodies) check_cloneable(*get<Graph>(body), parent);
  }
}

CUgraph make_body(const Graph* parent, bool conditional, const Graph* original) {
  const Ref<Graph> graph = publish<Graph>();
  graph->parent = parent;
  graph->in_conditional = conditional || (parent != nullptr && parent->in_conditional);
  if (original == nullptr) return graph->handle;

  original->copies.push_back(graph->handle);
  graph->user_objects = original->user_objects;
  for (const auto& [handle, node] : original->nodes) {
    Node& copy = add_node(*graph, node->task, nullptr, nullptr, 0);
    graph->clones_of[handle] = copy.handle;
    for (CUgraph body : node->bodies) {
      copy.bodies.push_back(make_body(graph.get(), false, get<Graph>(body).get()));
    }
  }
  const auto copy_of = [&](const Node* node) {
    return graph->nodes[graph->clones_of[node->handle]];
  };
  for (const auto& [handle, node] : original->nodes) {
    for (const Edge& edge : node->dependencies) {
      connect({copy_of(edge.from), edge.data}, *copy_of(node));
    }
  }
  return graph->handle;
}

void check_intact(const Graph& graph) {
  if (graph.in_capture) refuse("a graph that is being captured", CUDA_ERROR_ILLEGAL_STATE);
  for (const auto& [handle, node] : graph.nodes) check_bodies(*node);
}

void destroy_graph(CUgraph handle) {
  const Ref<Graph> graph = get<Graph>(handle);
  for (const auto& [node_handle, node] : graph->nodes) {
    for (CUgraph body : node->bodies) destroy_graph(body);
    retire(*node);
  }
  retire(*graph);
}
// NOLINTEND(misc-no-recursion)

CUresult api::GraphCreate(CUgraph* handle, unsigned flags) {
  require(handle != nullptr && flags == 0);
  *handle = make_body(nullptr, false);
  count(Object::graph, 1);
  return CUDA_SUCCESS;
}

CUresult api::GraphDestroy(CUgraph handle) {
  if (get<Graph>(handle)->parent != nullptr) {
    refuse("a graph that a node owns", CUDA_ERROR_INVALID_VALUE);
  }
  check_intact(*get<Graph>(handle));
  destroy_graph(handle);
  count(Object::graph, -1);
  return CUDA_SUCCESS;
}

CUresult api::GraphClone(CUgraph* clone, CUgraph handle) {
  const Ref<Graph> original = get<Graph>(handle);
  check_cloneable(*original, nullptr);
  at(clone) = make_body(nullptr, false, original.get());
  count(Object::graph, 1);
  return CUDA_SUCCESS;
}

CUresult api::GraphNodeFindInClone(CUgraphNode* found, CUgraphNode original, CUgraph handle) {
  const Ref<Graph> clone = get<Graph>(handle);
  const auto entry = clone->clones_of.find(get<Node>(original)->handle);
  require(entry != clone->clones_of.end() && clone->nodes.contains(entry->second));
  at(found) = entry->second;
  return CUDA_SUCCESS;
}

CUresult api::GraphGetNodes(CUgraph handle, CUgraphNode* nodes, std::size_t* count) {
  const Ref<Graph> graph = get<Graph>(handle);
  if (nodes == nullptr) {
    at(count) = graph->nodes.size();
    return CUDA_SUCCESS;
  }
  require(at(count) > 0);
  std::vector<CUgraphNode> all;
  for (const auto& [node_handle, node] : graph->nodes) all.push_back(node_handle);
  hand_out(all, nodes, *count);
  *count = std::min(*count, all.size());
  return CUDA_SUCCESS;
}

CUresult api::GraphGetEdges(CUgraph handle, CUgraphNode* from, CUgraphNode* to,
                            CUgraphEdgeData* data, std::size_t* count) {
  require((from == nullptr) == (to == nullptr) && (data == nullptr || from != nullptr));
  require(from == nullptr || at(count) > 0);
  std::vector<CUgraphNode> sources;
  std::vector<CUgraphNode> targets;
  std::vector<CUgraphEdgeData> all_data;
  for (const auto& [node_handle, node] : get<Graph>(handle)->nodes) {
    for (const Edge& edge : node->dependencies) {
      require(from == nullptr || data != nullptr || is_plain(edge.data), CUDA_ERROR_LOSSY_QUERY);
      sources.push_back(edge.from->handle);
      targets.push_back(node_handle);
      all_data.push_back(edge.data);
    }
  }
  hand_out(sources, from, at(count));
  hand_out(targets, to, *count);
  hand_out(all_data, data, *count);
  *count = from == nullptr ? sources.size() : std::min(*count, sources.size());
  return CUDA_SUCCESS;
}

CUresult api::GraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                   const CUgraphEdgeData* data, std::size_t count) {
  for (const auto& [edge, node] :
       edges_to_change(*get<Graph>(graph), from, to, data, count, false)) {
    // As the real driver does, it gives them all the data of the first.
    connect({edge.from, data != nullptr ? data[0] : CUgraphEdgeData{}}, *node);
  }
  return CUDA_SUCCESS;
}

CUresult api::GraphRemoveDependencies(CUgraph handle, const CUgraphNode* from,
                                      const CUgraphNode* to, const CUgraphEdgeData* data,
                                      std::size_t count) {
  const Ref<Graph> graph = get<Graph>(handle);
  require(!graph->has_memory_nodes, CUDA_ERROR_NOT_SUPPORTED);
  for (const auto& [edge, node] : edges_to_change(*graph, from, to, data, count, true)) {
    disconnect(*edge.from, *node);
  }
  return CUDA_SUCCESS;
}

CUresult api::GraphDestroyNode(CUgraphNode handle) {
  const Ref<Node> node = get<Node>(handle);
  require(!node->graph->has_memory_nodes && !node->device_node, CUDA_ERROR_NOT_SUPPORTED);
  require(!node->graph->in_capture, CUDA_ERROR_ILLEGAL_STATE);
  check_bodies(*node);
  for (CUgraph body : node->bodies) destroy_graph(body);
  while (!node->dependencies.empty()) disconnect(*node->dependencies.back().from, *node);
  while (!node->dependents.empty()) disconnect(*node, *node->dependents.back());
  if (node->task.condition != nullptr) node->task.condition->has_node = false;
  node->graph->nodes.erase(handle);
  retire(*node);
  return CUDA_SUCCESS;
}

CUresult api::GraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  at(type) = get<Node>(node)->task.type;
  return CUDA_SUCCESS;
}

CUresult api::GraphDebugDotPrint(CUgraph handle, const char* path, unsigned /*flags*/) {
  const Ref<Graph> graph = get<Graph>(handle);
  std::ofstream out(&at(path));
  out << "digraph dot {\n";
  for (const auto& [node_handle, node] : graph->nodes) {
    const Ref<Function>& function = node->task.kernel.function;
    out << '"' << node_handle << "\"[label=\""
        << (function ? function->kernel->name : "type " + std::to_string(node->task.type))
        << "\"];\n";
    for (const Edge& edge : node->dependencies) {
      out << '"' << edge.from->handle << "\" -> \"" << node_handle << "\";\n";
    }
  }
  out << "}\n" << std::flush;
  return out ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult api::UserObjectCreate(CUuserObject* handle, void* data, CUhostFn destroy,
                               unsigned references, unsigned flags) {
  require(handle != nullptr && destroy != nullptr && references > 0);
  require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  const auto object = std::make_shared<UserObject>(data, destroy);
  object->callers_references.assign(references, object);
  *handle = reinterpret_cast<CUuserObject>(object->number);
  return CUDA_SUCCESS;
}

CUresult api::UserObjectRelease(CUuserObject handle, unsigned count) {
  const Ref<UserObject> object = user_object(handle);
  auto& references = object->callers_references;
  if (count > references.size()) {
    refuse("more references than the caller holds", CUDA_ERROR_INVALID_VALUE);
  }
  references.resize(references.size() - count);
  return CUDA_SUCCESS;
}

CUresult api::GraphRetainUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count,
                                    unsigned flags) {
  const Ref<Graph> graph = get<Graph>(graph_handle);
  const Ref<UserObject> object = user_object(handle);
  require(count > 0 && flags <= CU_GRAPH_USER_OBJECT_MOVE);
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) UserObjectRelease(handle, count);
  for (unsigned i = 0; i < count; ++i) graph->user_objects.emplace(handle, object);
  return CUDA_SUCCESS;
}

CUresult api::GraphReleaseUserObject(CUgraph graph, CUuserObject handle, unsigned count) {
  UserObjects& held = get<Graph>(graph)->user_objects;
  if (count > held.count(handle)) {
    refuse("more references than the graph holds", CUDA_ERROR_INVALID_VALUE);
  }
  for (unsigned i = 0; i < count; ++i) held.erase(held.find(handle));
  return CUDA_SUCCESS;
}

}  // namespace test_driver
