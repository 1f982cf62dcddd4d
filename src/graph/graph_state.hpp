// The state behind a Graph and the Graphs of its bodies.
#pragma once

#include "graph/updatable.hpp"

namespace safecu::detail {

/// What calls the driver here needs a relaxed scope, which `open` gives.
class GraphState final : public Updatable {
 public:
  explicit GraphState(Ref<NativeGraph> graph) : Updatable(std::move(graph)) {}

  [[nodiscard]] static Result<Ref<GraphState>> create(const Ref<Context>& context);

  /// Adds a node of any kind, and takes `content`. The driver's outputs are left in `params`.
  [[nodiscard]] Result<NodeIndex> add(BodyIndex body, Dependencies dependencies,
                                      CUgraphNodeParams& params, Content& content);
  /// The native nodes of `dependencies`, which must be in `body`, until the next call.
  [[nodiscard]] Result<std::span<const CUgraphNode>> resolve(BodyIndex body,
                                                             Dependencies dependencies);
  /// Forgets a node that the driver no longer has.
  void forget(NodeIndex index);

  /// A body's nodes in the driver's order, those that others added included.
  [[nodiscard]] Result<std::vector<NodeIndex>> list(BodyIndex body);
  [[nodiscard]] Result<void> read_kernel(NodeIndex index) override;
  /// Makes `contents` complete and current.
  [[nodiscard]] Result<void> read_all();

  // These three need `read_all` first.
  [[nodiscard]] Result<void> check_clonable() const;
  [[nodiscard]] Result<void> check_memory() const;
  [[nodiscard]] Result<FixedAttributes> fixed_attributes();

  /// "node 3 (kernel axpy)", for messages.
  std::string describe(CUgraphNode node);

  [[nodiscard]] Result<void> keep(std::vector<Hold> holds) override;

  std::vector<Hold> kept;  ///< What the whole graph holds.
  /// Raw calls may change it at any time.
  bool exposed = false;
  /// A capture may have added nodes that have no index yet.
  bool has_unlisted = false;
  std::uint64_t cloned_from = 0;
  /// The conditions that no node has yet.
  std::vector<CUgraphConditionalHandle> unused_conditions;

 private:
  ~GraphState() override;

  Result<void> check_graph_memory(NodeIndex index, const Resource& resource) const override;
  Result<void> write_arg(NodeIndex index, const ArgWrite& write) override;
  Result<void> write_grid(NodeIndex index, const Dim3& grid) override;
  Result<void> write_call(NodeIndex index, const Call& call, Ref<CodeOwner> owner) override;
  Result<void> write_node(NodeIndex index, NodeSpec spec) override;
  Result<void> replace_kernel(NodeIndex index) override;

  template <class Change>
  Result<NodeIndex> holding(const Content& content, Change change);
  void take_back(CUuserObject object);
  Result<void> adopt_function(Content& content, CUfunction function, CUcontext context);

  std::vector<CUgraphNode> dependencies_;
  std::unordered_map<CUfunction, Ref<CodeOwner>> foreign_kernels_;
  /// In a borrowed graph, the user object through which it holds each node's content.
  std::unordered_map<NodeIndex, CUuserObject> lent_;
};

/// A `Graph` that can be used now.
struct OpenGraph {
  GraphState* state;
  BodyIndex body;

  NativeGraph& graph() const { return state->graph(); }
  CUgraph native() const { return graph().bodies[body].native; }
};

/// Checks `graph` and enters its context, relaxed.
[[nodiscard]] Result<OpenGraph> open(const Graph& graph, Scope& scope);
/// The same, but not for a body.
[[nodiscard]] Result<GraphState*> open_outermost(const Graph& graph, Scope& scope);

inline Graph graph_handle(GraphState& state, BodyIndex body = 0) {
  return Access::make<Graph>(Ref<Updatable>::share(&state), body);
}

/// Runs `body(OpenGraph)` on an open graph, and names `action` in its failures.
template <class Body>
auto on_graph(const Graph& graph, const char* action, Body body) {
  const auto run = [&]() -> decltype(body(OpenGraph{})) {
    Scope scope;
    return body(SAFECU_TRY(open(graph, scope)));
  };
  return during(run(), action);
}

}  // namespace safecu::detail
