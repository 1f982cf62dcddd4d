// The state behind a Graph and the Graphs of its bodies.
#pragma once

#include "graph/read_back.hpp"
#include "graph/updatable.hpp"
#include "operation/operation_table.hpp"

namespace safecu::detail {

class GraphState;

/// Where a new node goes.
struct NodePlace {
  GraphState* state;
  BodyIndex body;
  GreenState* green;
};

/// What calls the driver here needs a relaxed scope, which `open` gives.
class GraphState final : public Updatable {
 public:
  explicit GraphState(Ref<NativeGraph> graph) : Updatable(std::move(graph)) {}
  /// For a graph whose nodes do that.
  GraphState(Ref<NativeGraph> graph, const OperationTable& operations)
      : GraphState(std::move(graph)) {
    operations_.copy_from(operations, operations.size());
  }

  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized delete is its match.
  static void* operator new(std::size_t size) { return take_block(size); }
  static void operator delete(void* state, std::size_t size) noexcept { return_block(state, size); }

  [[nodiscard]] static Result<Ref<GraphState>> create(const Ref<Context>& context,
                                                      const Ref<GreenState>& green);

  /// For each node, by index.
  const OperationTable& operations() const { return operations_; }

  NodePlace place_in(BodyIndex body) { return {this, body, graph().bodies[body].green}; }
  /// Adds a node of any kind, and takes its operation. The driver's outputs are left in `params`.
  [[nodiscard]] Result<NodeIndex> add(const NodePlace& place, Dependencies dependencies,
                                      NodeSpec& spec);
  /// Adds a kernel node. The scope need not be relaxed.
  [[nodiscard]] Result<GraphNode> add_launch(BodyIndex body, Dependencies dependencies,
                                             KernelState& kernel, const LaunchConfig& config,
                                             const std::span<const Arg>& args);
  // These two take note of a node that a capture has made.
  void add_captured(CUgraphNode node, CUgraphNodeType type, const NodePlace& place,
                    Operation&& operation);
  void add_captured(CUgraphNode node, BodyIndex body, const PlainCall& call) {
    operations_.add_launch(graph().add(node, NodeKind::kernel, CU_GRAPH_NODE_TYPE_KERNEL, body),
                           call);
  }
  /// Adds to what a node of other code's is known to touch. The accesses have no offsets.
  void add_accesses(NodeIndex index, std::span<const ResourceAccess> accesses);
  /// Sets `resolved` to the native nodes of `dependencies`, which must be in `body`.
  [[nodiscard]] Result<void> resolve(BodyIndex body, Dependencies dependencies);
  const std::vector<CUgraphNode>& resolved() const { return dependencies_; }
  /// Forgets a node that the driver no longer has.
  void forget(NodeIndex index);

  /// A body's nodes in the driver's order, those that others added included.
  [[nodiscard]] Result<std::vector<NodeIndex>> list(BodyIndex body);
  [[nodiscard]] Result<const Operation*> read(NodeIndex index) override;
  /// Gives every node an index.
  [[nodiscard]] Result<void> list_all();
  /// Does that, and makes `operations` current.
  [[nodiscard]] Result<void> read_all();

  [[nodiscard]] Result<void> keep(std::span<const Ref<Resource>> resources) override;

  /// The same without a check or a loan.
  void add_kept(const Ref<Resource>& resource) {
    if (kept_set_.insert(resource.get()).second) kept_.push_back(resource);
  }
  /// What the whole graph holds.
  const std::vector<Ref<Resource>>& kept() const { return kept_; }

  /// Raw calls may change, clone or instantiate it from now on.
  void expose();
  /// The nodes that a capture has added to an exposed graph, and `kept`, need their loans.
  void lend_new_resources() noexcept;
  /// For while safecu has the driver copy the graph.
  Loans::Pause pause_loans() const { return Loans::Pause(loans_); }

  NodeReader reader;
  /// `add_edge`, or other code in a capture, may have made edges that the driver mishandles.
  bool has_added_edges = false;
  /// A capture may have added nodes that have no index yet.
  bool has_unlisted = false;
  /// The graph that this is a clone of, and its `last_generation` then.
  NodeId cloned_from;
  bool has_lost_conditional = false;  ///< The driver keeps the condition of one that is removed.
  /// The conditions that no node has yet.
  std::vector<CUgraphConditionalHandle> unused_conditions;

 private:
  ~GraphState() override;

  Result<void> check_graph_memory(NodeIndex index, const Resource& memory) const override;
  Result<void> replace_launch(NodeIndex index, Operation& next) override;
  Result<void> replace_node(NodeIndex index, NodeSpec& spec) override;

  bool is_known(NodeIndex index) const {
    return !graph().exposed && operations_[index].as<std::monostate>() == nullptr;
  }
  Result<GraphNode> add_any_launch(BodyIndex body, Dependencies dependencies, KernelState& kernel,
                                   const LaunchConfig& config, std::span<const Arg> args);
  template <class Change>
  Result<NodeIndex> with_loan(const Operation& operation, Change change);
  Result<void> lend_what_is_not();

  OperationTable operations_;
  std::vector<Ref<Resource>> kept_;
  std::unordered_set<const Resource*> kept_set_;
  std::vector<CUgraphNode> dependencies_;
  CUDA_KERNEL_NODE_PARAMS plain_params_{};  // A member, as clearing it for each node is slow.
  Ref<Loans> loans_;                        // Null until it is exposed.
  std::size_t kept_lent_ = 0;               // How many of `kept_`.
  bool all_lent_ = false;
};

/// A `Graph` that can be used now.
struct OpenGraph {
  GraphState* state;
  BodyIndex body;

  NativeGraph& graph() const { return state->graph(); }
  CUgraph native() const { return graph().bodies[body].native; }
  NodePlace place() const { return state->place_in(body); }
};

/// Checks `graph` and enters its context.
[[nodiscard, gnu::always_inline]] inline Result<OpenGraph> open_strict(const Graph& graph,
                                                                       Scope& scope) {
  const OpenGraph opened{static_cast<GraphState*>(SAFECU_TRY(state_of(graph))),
                         Access::body(graph)};
  SAFECU_TRY(opened.graph().check_usable());
  if (opened.native() == nullptr) {
    return fail(Errc::not_found, "the conditional node of this body has been removed");
  }
  SAFECU_TRY(scope.enter(opened.graph().context()->native()));
  return opened;
}
/// The same, and relaxes the scope.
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
    const Ref<Updatable> state = SAFECU_TRY(held(graph));
    Scope scope;
    return body(SAFECU_TRY(open(graph, scope)));
  };
  return during(run(), action, name_of(graph, ", in graph "));
}

}  // namespace safecu::detail
