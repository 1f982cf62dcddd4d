// Which nodes run before which.
#pragma once

#include <span>

#include "graph/native_graph.hpp"

namespace safecu::detail {

/// A graph's edges, for searches in one direction.
class Reach {
 public:
  enum class Direction { forward, backward };

  Reach(const NativeEdges& edges, Direction direction);

  /// The first of `targets` that is neither among `starts` nor reached from them, or null.
  CUgraphNode first_missed(std::span<const CUgraphNode> starts,
                           std::span<const CUgraphNode> targets) const;

 private:
  std::unordered_multimap<CUgraphNode, CUgraphNode> next_;
};

}  // namespace safecu::detail
