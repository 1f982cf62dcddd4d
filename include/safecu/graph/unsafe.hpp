/// \file
/// Graphs that other code made.
#pragma once

#include <safecu/graph/graph.hpp>

namespace safecu::unsafe {

/// A `Graph` over `graph`, whose nodes can be listed, named and updated. What safecu adds to it
/// stays alive for as long as the native graph and its executables do, whoever makes them.
/// \par Safety
/// It must outlive the wrapper and the executables that the wrapper makes, and so must all that
/// its present nodes name.
[[nodiscard]] SAFECU_API Result<Graph> borrow_graph(const Device& device, CUgraph graph,
                                                    KeepAlive keep = {});

/// A `Graph` that destroys `graph`. `keep` is as for `Graph::keep_alive`.
/// \par Safety
/// Nobody else may destroy it. All that its present nodes name must outlive it, its executables and
/// their launches.
[[nodiscard]] SAFECU_API Result<Graph> adopt_graph(const Device& device, CUgraph graph,
                                                   KeepAlive keep = {});

}  // namespace safecu::unsafe
