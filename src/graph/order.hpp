// Which nodes run before which.
#pragma once

#include <span>

#include "graph/native_graph.hpp"

namespace safecu::detail {

/// A graph's edges, for searches in one direction.
class Reach {
 public:
  enum class Direction {
    forward,
    backward,
    backward_to_ends,  ///< Finds only nodes that have ended, not those that have merely begun.
  };

  Reach(const NativeEdges& edges, Direction direction);

  /// The first of `targets` that is neither among `starts` nor reached from them, or null.
  CUgraphNode first_missed(std::span<const CUgraphNode> starts,
                           std::span<const CUgraphNode> targets) const;

 private:
  struct Step {
    CUgraphNode node;
    bool finds;  // If not, the search only passes through.
  };

  std::unordered_multimap<CUgraphNode, Step> next_;
};

}  // namespace safecu::detail
