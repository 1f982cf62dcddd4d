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

/// The addresses that a run of `graph` leaves allocated, in ascending order.
std::vector<CUdeviceptr> left_allocated(const NativeGraph& graph);

/// Fails unless `user`, which names graph memory, runs after its allocation and before its free.
[[nodiscard]] Result<void> check_memory_order(const NativeGraph& graph, const NodeOrder& order,
                                              const Resource& memory, NodeIndex user);

}  // namespace safecu::detail
