#include "graph/memory.hpp"

namespace safecu::detail {
namespace {

const Allocation::Memory& memory_of(const Resource& resource) {
  return static_cast<const Allocation&>(resource).memory();
}

}  // namespace

Result<std::size_t> graph_memory_size(const Context& context, std::size_t count,
                                      std::size_t element) {
  SAFECU_TRY(require_pools(context, "graph memory"));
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
  std::ranges::sort(addresses);
  return addresses;
}

Result<void> check_memory_order(const NativeGraph& graph, const NodeOrder& order,
                                const Resource& memory, NodeIndex user) {
  // A node in a body runs within its outermost conditional node.
  while (graph.nodes[user].body != 0) user = graph.bodies[graph.nodes[user].body].parent;
  const auto found = graph.memory.find(&memory);
  if (found == graph.memory.end()) {
    return fail(Errc::invalid_argument,
                "a node uses the graph memory of another graph, whose child this must become");
  }
  const NativeGraph::Lifetime& lifetime = found->second;
  const char* fault = nullptr;
  if (!order.starts_before(lifetime.allocate, user)) {
    fault = "does not depend on the node that allocates it";
  } else if (lifetime.free != no_node && !order.ends_before(user, lifetime.free)) {
    fault = "the node that frees it does not depend on that node's end";
  }
  if (fault == nullptr) return {};
  return fail(Errc::invalid_argument, "a node uses a graph allocation of ", memory_of(memory).size,
              " bytes, and ", fault);
}

}  // namespace safecu::detail
