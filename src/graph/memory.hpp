// Memory that a graph allocates while it runs.
#pragma once

#include "graph/order.hpp"
#include "memory/allocation.hpp"

namespace safecu::detail {

/// The bytes of an allocate node, which cannot be none.
[[nodiscard]] Result<std::size_t> graph_memory_size(const Context& context, std::size_t count,
                                                    std::size_t element);

/// Takes note of what an allocate node allocates.
Bytes add_graph_memory(NativeGraph& graph, NodeIndex node, CUdeviceptr address, std::size_t size);

/// The lifetime of `memory`, which must be `graph`'s and have no free node yet.
[[nodiscard]] Result<NativeGraph::Lifetime*> unfreed_memory(NativeGraph& graph,
                                                            const Bytes& memory);

/// The addresses that a run of `graph` leaves allocated.
std::vector<CUdeviceptr> left_allocated(const NativeGraph& graph);

/// The device memory that an executable's allocate nodes take. A launch that the driver cannot find
/// it for keeps what it got, for good. So room is made first, and a launch without it is refused.
class GraphFootprint {
 public:
  /// It needs a scope.
  [[nodiscard]] static Result<GraphFootprint> of(const NativeGraph& graph);

  bool empty() const { return bytes_ == 0; }

  /// Comes before a launch or upload on `stream`. It may wait for that stream and for the uses of
  /// `executable`. No lock may be held.
  [[nodiscard]] Result<void> make_room(StreamState& stream, Resource& executable);
  /// Comes after it has succeeded. Memory that a launch leaves allocated serves the next one.
  void note_mapped(const Context& context, bool stays_allocated);

 private:
  std::size_t bytes_ = 0;
  std::size_t reserved_when_mapped_ = SIZE_MAX;  // For all graphs, so that a trim shows.
};

/// A node that names some graph memory.
struct MemoryUse {
  const Resource* memory;
  NodeIndex node;
};

/// Fails unless each use comes after its memory's allocation and before its free. It needs a scope.
[[nodiscard]] Result<void> check_memory_order(const NativeGraph& graph,
                                              const std::vector<MemoryUse>& uses);

}  // namespace safecu::detail
