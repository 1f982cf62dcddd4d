// A graph in Graphviz's DOT language.
#pragma once

#include "graph/graph_state.hpp"

namespace safecu::detail {

/// The driver's drawing, with the names that the user has given added.
[[nodiscard]] Result<std::string> print_dot(OpenGraph open, const DotOptions& options);

}  // namespace safecu::detail
