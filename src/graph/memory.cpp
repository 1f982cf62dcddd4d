#include "graph/memory.hpp"

#include <algorithm>

#include "resource/room.hpp"

namespace safecu::detail {
namespace {

/// The driver reserves graph memory in steps of this size.
constexpr std::size_t granule = 32 << 20;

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
  return addresses;
}

// The driver gives allocations whose lives do not overlap the same addresses, and maps them all.
Result<GraphFootprint> GraphFootprint::of(const NativeGraph& graph) {
  std::vector<AddressRange> ranges;
  for (const NativeGraph::Node& node : graph.nodes) {
    if (node.kind != NodeKind::allocate) continue;
    CUDA_MEM_ALLOC_NODE_PARAMS params{};
    SAFECU_TRY(check(api().GraphMemAllocNodeGetParams(node.native, &params)));
    if (params.poolProps.location.id != graph.context()->ordinal()) continue;
    ranges.push_back({params.dptr, params.bytesize});
  }
  std::ranges::sort(ranges, {}, &AddressRange::first);
  GraphFootprint footprint;
  std::uint64_t covered = 0;
  for (const auto& [first, size] : ranges) {
    const std::uint64_t start = std::max(first, covered);
    covered = std::max(covered, first + size);
    footprint.bytes_ += covered - std::min(start, covered);
  }
  footprint.bytes_ = (footprint.bytes_ + granule - 1) / granule * granule;
  return footprint;
}

Result<void> GraphFootprint::make_room(StreamState& stream, Resource& executable) {
  const Context& context = *stream.context();
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context.native()));
  if (SAFECU_TRY(reserved_for_graphs(context.ordinal())) >= reserved_when_mapped_) return {};
  // The margin is for the gaps between the allocations.
  if (SAFECU_TRY(free_bytes()) >= bytes_ + bytes_ / 8 + granule) return {};
  if (SAFECU_TRY(is_capturing(stream.native()))) return {};  // The launch is refused for that.
  detail::make_room(context);
  if (SAFECU_TRY(free_bytes()) >= bytes_) return {};
  // Graphs that run before this one share their memory with it, but only a trim shows how much.
  SAFECU_TRY(check(api().StreamSynchronize(stream.native())));
  SAFECU_TRY(executable.wait_idle());
  detail::make_room(context);
  if (SAFECU_TRY(free_bytes()) >= bytes_) return {};
  return with_free_memory(
      fail(Errc::out_of_memory, "its allocate nodes need ", bytes_, " bytes").value(), context);
}

void GraphFootprint::note_mapped(const Context& context, bool stays_allocated) {
  reserved_when_mapped_ =
      stays_allocated ? 0
                      : std::max(bytes_, reserved_for_graphs(context.ordinal()).value_or(SIZE_MAX));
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
