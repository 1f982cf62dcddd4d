// The state behind a Graph and the Graphs of its bodies.
#pragma once

#include "graph/updatable.hpp"

namespace safecu::detail {

/// What calls the driver here needs a relaxed scope, which `open` gives.
class GraphState final : public Updatable {
 public:
  explicit GraphState(Ref<NativeGraph> graph) : Updatable(std::move(graph)) {}

  [[nodiscard]] static Result<Ref<GraphState>> create(const Ref<Context>& context);

  /// Adds a node of any kind, and takes its content. The driver's outputs are left in its `params`.
  [[nodiscard]] Result<NodeIndex> add(BodyIndex body, Dependencies dependencies, NodeSpec& spec);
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
  [[nodiscard]] Result<Survey> survey();

  /// "node 3 (kernel axpy)", for messages.
  std::string describe(CUgraphNode node);

  [[nodiscard]] Result<void> keep(std::vector<Hold> holds) override;

  /// Raw calls may change, clone or instantiate it from now on.
  void expose();
  bool exposed() const { return static_cast<bool>(loans_); }
  /// The nodes that a capture has added to an exposed graph, and `kept`, need their loans.
  void lend_new_contents() noexcept;
  /// For while safecu has the driver copy the graph.
  Loans::Pause pause_loans() const { return Loans::Pause(loans_); }

  std::vector<Hold> kept;  ///< What the whole graph holds.
  /// It may have edges that did not come with their nodes: from `add_edge`, or from a capture.
  bool has_added_edges = false;
  /// The priorities of the streams that were captured, which each of their kernel nodes gets.
  std::vector<int> captured_priorities;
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
  Result<void> write_node(NodeIndex index, NodeSpec& spec) override;
  Result<void> replace_kernel(NodeIndex index) override;

  template <class Change>
  Result<NodeIndex> holding(const Content& content, Change change);
  Result<void> lend_what_is_not();
  Result<void> rewrite_kernel(NodeIndex index);
  Result<Ref<CodeOwner>> foreign_kernel(CUfunction function, CUcontext context);
  Result<FixedAttributes> fixed_attributes();

  std::vector<CUgraphNode> dependencies_;
  std::unordered_map<CUfunction, Ref<CodeOwner>> foreign_kernels_;
  Ref<Loans> loans_;           // Null until it is exposed.
  std::size_t kept_lent_ = 0;  // How many of `kept`.
  bool all_lent_ = false;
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
