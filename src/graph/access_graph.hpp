// All the memory that a graph touches, and in what order.
#pragma once

#include "graph/dag.hpp"
#include "graph/graph_state.hpp"

namespace safecu::detail {

/// A graph with its conditional bodies and children laid out flat. It keeps nothing alive.
class AccessGraph {
 public:
  static constexpr Vertex no_site = UINT32_MAX;

  /// A node, or a point where one or its inside begins.
  struct Site {
    NodeIndex node = no_node;  ///< The graph's own that it is, or lies in.
    Vertex parent = no_site;   ///< The conditional or child graph node around it.
    std::uint32_t body = 0;    ///< Which of a conditional node's.
    std::uint32_t position = 0;
    NodeKind kind = NodeKind::empty;
    Vertex raw_call = no_site;  ///< The same for the nodes of one `enqueue`.
    const KernelState* kernel = nullptr;
    const Layout* layout = nullptr;
  };
  struct Use {
    ResourceAccess access;
    Vertex site;
  };

  /// It needs `read_all` first, and a scope.
  [[nodiscard]] static Result<AccessGraph> of(GraphState& state);

  /// "node 0 (kernel axpy) in node 2 (child_graph)".
  std::string describe(Vertex site) const;
  /// The part from " in".
  std::string describe_place(Vertex site) const;
  Touch touch(const Use& use) const;

  std::vector<Site> sites;  ///< The first leads to all, and all lead to the second.
  std::vector<Arc> arcs;
  std::vector<Use> uses;  ///< Only those of memory.

 private:
  class Builder;
};

}  // namespace safecu::detail
