// A graph's races, for the user.
#pragma once

#include "graph/access_graph.hpp"

namespace safecu::detail {

/// `flat` is that of `graph`. It fails if that has a cycle.
[[nodiscard]] Result<std::vector<Race>> races_in(const NativeGraph& graph, const AccessGraph& flat);

}  // namespace safecu::detail
