// The launch attributes that the driver silently keeps through an update of an executable.
#pragma once

#include "operation/kernel_launch.hpp"

namespace safecu::detail {

/// Those of a whole graph or a child graph, and where in it they lie. It is empty if no node has
/// any.
struct FixedAttributes {
  struct Node {
    std::size_t position = 0;  ///< In `Graph::nodes()`, counted on through the bodies.
    Dim3 cluster;
    int priority = 0;
    friend bool operator==(const Node&, const Node&) = default;
  };
  std::vector<Node> nodes;
  /// The positions of the kernels that have a cluster size of their own. Another such kernel can
  /// take their place, but any other would go on running in those clusters.
  std::vector<std::size_t> own_clusters;
  std::vector<std::pair<std::size_t, std::size_t>> edges;
  bool has_priorities = false;  ///< Some node has one, even if that is the default.

  /// Stands in `own_clusters` for a node whose position is not known.
  static constexpr std::size_t somewhere = SIZE_MAX;

  /// Fails with `update_refused` unless an executable with these can take a graph with `next`.
  [[nodiscard]] Result<void> check_update(const FixedAttributes& next) const;
  /// The same for one of its kernel nodes.
  [[nodiscard]] Result<void> check_update(const KernelLaunch& old, const KernelLaunch& next) const;

  bool empty() const { return nodes.empty() && own_clusters.empty(); }
};

}  // namespace safecu::detail
