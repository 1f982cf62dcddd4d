// Finding the accesses of a graph that nothing orders.
#pragma once

#include "graph/access_graph.hpp"

namespace safecu::detail {

/// Two of an `AccessGraph`'s uses, by their places in `uses`.
struct RacingUses {
  std::uint32_t first;
  std::uint32_t second;
};

/// One for each pair of sites that race, up to `most_races`. `order` is that of `graph`'s arcs.
std::vector<RacingUses> find_races(const AccessGraph& graph, const Dag& order);

}  // namespace safecu::detail
