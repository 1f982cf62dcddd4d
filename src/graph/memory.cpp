#include "graph/memory.hpp"

namespace safecu::detail {
namespace {

const Allocation::Memory& memory_of(const Resource& resource) {
  return static_cast<const Allocation&>(resource).memory();
}

}  // namespace

Result<std::size_t> graph_memory_size(std::size_t count, std::size_t element) {
  if (count == 0) return fail(Errc::invalid_argument, "a node cannot allocate 0 elements");
  return byte_count(count, element);
}

Bytes add_graph_memory(NativeGraph& graph, NodeIndex node, CUdeviceptr address, std::size_t size) {
  auto memory = Allocation::in_graph(graph.context(), {address, size, MemoryKind::pool}, graph.id);
  graph.memory[memory.get()] = {Ref<Resource>::share(memory.get()), node, no_node};
  return bytes_of(std::move(memory));
}

Result<NativeGraph::Lifetime*> unfreed_memory(NativeGraph& graph, const Bytes& memory) {
  const auto lifetime = graph.memory.find(SAFECU_TRY(state_of(memory)));
  if (lifetime == graph.memory.end()) {
    return fail(Errc::invalid_argument, "the memory was not allocated by a node of this graph");
  }
  if (lifetime->second.free != no_node) {
    return fail(Errc::invalid_argument, "another node frees that memory already");
  }
  return &lifetime->second;
}

std::vector<CUdeviceptr> left_allocated(const NativeGraph& graph) {
  std::vector<CUdeviceptr> addresses;
  for (const auto& [memory, lifetime] : graph.memory) {
    if (lifetime.free == no_node) addresses.push_back(memory_of(*memory).address);
  }
  return addresses;
}

Result<void> check_memory_order(const NativeGraph& graph, const std::vector<MemoryUse>& uses) {
  if (uses.empty()) return {};
  std::unordered_map<const Resource*, std::vector<CUgraphNode>> users;
  for (const MemoryUse& use : uses) {
    // A node in a body runs within its outermost conditional node.
    NodeIndex node = use.node;
    while (graph.nodes[node].body != 0) node = graph.bodies[graph.nodes[node].body].parent;
    users[use.memory].push_back(graph.nodes[node].native);
  }
  const NativeEdges edges = SAFECU_TRY(native_edges(graph.handle()));
  const Reach after(edges, Reach::Direction::forward);
  const Reach before(edges, Reach::Direction::backward_to_ends);
  for (const auto& [memory, nodes] : users) {
    const auto lifetime = graph.memory.find(memory);
    if (lifetime == graph.memory.end()) {
      return fail(Errc::not_found, "a node uses graph memory whose allocation was discarded");
    }
    const NodeIndex allocate = lifetime->second.allocate;
    const NodeIndex free = lifetime->second.free;
    const char* fault = nullptr;
    if (after.first_missed({&graph.nodes[allocate].native, 1}, nodes) != nullptr) {
      fault = "does not depend on the node that allocates it";
    } else if (free != no_node &&
               before.first_missed({&graph.nodes[free].native, 1}, nodes) != nullptr) {
      fault = "the node that frees it does not depend on that node's end";
    }
    if (fault != nullptr) {
      return fail(Errc::invalid_argument, "a node uses a graph allocation of ",
                  memory_of(*memory).size, " bytes, and ", fault);
    }
  }
  return {};
}

}  // namespace safecu::detail
