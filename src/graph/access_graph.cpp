#include "graph/access_graph.hpp"

#include "graph/edges.hpp"
#include "graph/survey.hpp"
#include "operation/watched.hpp"

namespace safecu::detail {

class AccessGraph::Builder {
 public:
  explicit Builder(GraphState& state) : state_(state), graph_(state.graph()) {}

  Result<AccessGraph> build() {
    flat_.sites.reserve(graph_.nodes.size() + 2);
    flat_.arcs.reserve(graph_.nodes.size() + 2);
    add_point();
    add_point();
    // A body comes after the one that has its conditional node.
    for (BodyIndex body = 0; body < graph_.bodies.size(); ++body) {
      if (graph_.bodies[body].native != nullptr) SAFECU_TRY(add_body(body));
    }
    // What `instantiate` does not check, as it is only found, must follow the allocation too.
    for (const auto& [memory, lifetime] : graph_.memory) {
      if (graph_.nodes[lifetime.allocate].kind != NodeKind::allocate)
        continue;  // It was discarded.
      flat_.uses.push_back({whole_access(*lifetime.allocation), placed_[lifetime.allocate].end});
    }
    return std::move(flat_);
  }

 private:
  struct Placed {
    Vertex start = 0;
    Vertex end = 0;
    Vertex last_body_end = 0;
    std::uint32_t bodies = 0;
    bool has_follower = false;
  };

  Vertex add_point() {
    flat_.sites.emplace_back();
    return static_cast<Vertex>(flat_.sites.size() - 1);
  }

  /// The start of a node becomes a vertex of its own once something comes between it and the end.
  void separate_start(Placed& placed) {
    if (placed.start != placed.end) return;
    placed.start = placed.last_body_end = add_point();
    flat_.arcs.push_back({placed.start, placed.end});
  }

  void add_child(const AccessGraph& child, NodeIndex index) {
    Placed& placed = placed_[index];
    const auto base = static_cast<Vertex>(flat_.sites.size());
    for (Site site : child.sites) {
      site.node = index;
      site.parent = site.parent != no_site ? base + site.parent : placed.end;
      if (site.raw_call != no_site) site.raw_call += base;
      flat_.sites.push_back(site);
    }
    for (const Arc& arc : child.arcs) flat_.arcs.push_back({base + arc.from, base + arc.to});
    for (const Use& use : child.uses) flat_.uses.push_back({use.access, base + use.site});
    placed.start = base;
    flat_.arcs.push_back({base + 1, placed.end});
  }

  void add_node(NodeIndex index, std::uint32_t position, Vertex parent, std::uint32_t body) {
    const NativeGraph::Node& node = graph_.nodes[index];
    const Operation& operation = state_.operations()[index];
    const Vertex vertex = placed_[index].start = placed_[index].end = add_point();
    Site& site = flat_.sites.back() = {index, parent, body, position, node.kind};
    if (node.raw_call != 0)
      site.raw_call = raw_calls_.try_emplace(node.raw_call, vertex).first->second;
    if (const KernelLaunch* launch = operation.known_launch()) {
      site.kernel = launch->kernel;
      site.layout = &launch->layout();
    }
    if (const Nested* nested = operation.nested()) return add_child(*nested->inside, index);
    if (node.kind == NodeKind::conditional) separate_start(placed_[index]);
    for (const ResourceAccess& access : operation.accesses) {
      if (access.size != 0) flat_.uses.push_back({access, vertex});
    }
  }

  Result<void> add_body(BodyIndex body) {
    const std::vector<NodeIndex> listed = SAFECU_TRY(state_.list(body));
    placed_.resize(graph_.nodes.size());
    Arc around{0, 1};
    Vertex parent = no_site;
    std::uint32_t number = 0;
    if (body != 0) {
      // Only one of a node's bodies runs, which is as good as running them in turn.
      Placed& conditional = placed_[graph_.bodies[body].parent];
      around = {conditional.last_body_end, add_point()};
      conditional.last_body_end = around.to;
      parent = conditional.end;
      number = conditional.bodies++;
      flat_.arcs.push_back({around.to, parent});
    }
    flat_.arcs.push_back(around);
    for (std::uint32_t position = 0; position < listed.size(); ++position)
      add_node(listed[position], position, parent, number);

    std::vector<Arc> edges;  // From a vertex to an index, whose start may have yet to be separated.
    edges.reserve(listed.size());
    for (const NodeIndex index : listed) {
      const auto into = SAFECU_TRY(edges_into(graph_, index));
      if (into.empty()) edges.push_back({around.from, index});
      for (const NativeGraph::Edge& edge : into) {
        Placed& from = placed_[edge.from];
        const bool is_early = is_launch_completion(edge.data);
        is_early ? separate_start(from) : static_cast<void>(from.has_follower = true);
        edges.push_back({is_early ? from.start : from.end, index});
      }
    }
    for (const Arc& edge : edges) flat_.arcs.push_back({edge.from, placed_[edge.to].start});
    for (const NodeIndex index : listed) {
      if (!placed_[index].has_follower) flat_.arcs.push_back({placed_[index].end, around.to});
    }
    return {};
  }

  GraphState& state_;
  NativeGraph& graph_;
  AccessGraph flat_;
  std::vector<Placed> placed_;  // By index.
  std::unordered_map<std::uint32_t, Vertex> raw_calls_;
};

Result<AccessGraph> AccessGraph::of(GraphState& state) { return Builder(state).build(); }

std::string AccessGraph::describe(Vertex site) const {
  return describe_node(sites[site].position, sites[site].kind, sites[site].kernel) +
         describe_place(site);
}

std::string AccessGraph::describe_place(Vertex site) const {
  std::string place;
  for (; sites[site].parent != no_site; site = sites[site].parent) {
    const Site& around = sites[sites[site].parent];
    place += text(
        " in ", around.kind == NodeKind::conditional ? text("body ", sites[site].body, " of ") : "",
        describe_node(around.position, around.kind, nullptr));
  }
  return place;
}

Touch AccessGraph::touch(const Use& use) const {
  return touch_of(use.access, sites[use.site].layout, describe(use.site));
}

}  // namespace safecu::detail
