// The public face of ExecutableState.
#include "executable/executable_state.hpp"

namespace safecu {

using namespace detail;

namespace {

Result<Ref<ExecutableState>> held_executable(const ExecutableGraph& handle) {
  return Ref<ExecutableState>::share(SAFECU_TRY(executable_of(handle)));
}

ExecutableGraph executable_handle(Ref<ExecutableState> state) {
  Stage& stage = state->stage();
  return Access::make<ExecutableGraph>(std::move(state).as<Updatable>(), &stage);
}

Result<void> submit(const ExecutableGraph& handle, const Stream& stream, bool launch) {
  ExecutableState& self = *SAFECU_TRY(executable_of(handle));
  if (launch && debug_modes().watches_streams()) [[unlikely]]
    return self.launch_watched(stream);
  StreamState& on = *SAFECU_TRY(state_of(stream));
  return launch ? self.launch(on) : self.submit(on, false);
}

/// Runs `body(GraphState&)` on a whole graph, and names `action` in its failures.
template <class Body>
auto from_graph(const Graph& graph, const char* action, const WaitPolicy& policy, Body body) {
  const auto run = [&]() -> decltype(body(std::declval<GraphState&>())) {
    serve_drops(policy);
    const Ref<Updatable> state = SAFECU_TRY(held(graph));
    Scope scope;
    return body(*SAFECU_TRY(open_outermost(graph, scope)));
  };
  return during(run(), action, name_of(graph));
}

template <class Make>
Result<ExecutableGraph> instantiating(const Graph& graph, const char* action, Make make) {
  const WaitPolicy policy{.blocking = WaitPolicy::when_idle, .only = Blocking::executable};
  Ref<ExecutableState> made = SAFECU_TRY(from_graph(graph, action, policy, [&](GraphState& source) {
    return with_room(*source.graph().context(), [&] { return make(source); });
  }));
  made->report_races();
  return executable_handle(std::move(made));
}

}  // namespace

Result<ExecutableGraph> Graph::instantiate(const InstantiateOptions& options) const {
  return instantiating(*this, "instantiating a graph", [&](GraphState& source) {
    return ExecutableState::instantiate(source, options);
  });
}

Result<void> ExecutableGraph::launch(const Stream& stream) {
  return during(submit(*this, stream, true), "launch of a graph", name_of(*this), on_named(stream));
}

Result<void> ExecutableGraph::upload(const Stream& stream) {
  return during(submit(*this, stream, false), "upload of a graph", name_of(*this),
                on_named(stream));
}

Result<Bytes> ExecutableGraph::lend_bytes(const Stream& stream, const Bytes& memory) {
  ExecutableState& self = *SAFECU_TRY(executable_of(*this));
  return during(self.lend(*SAFECU_TRY(state_of(stream)), memory), "memory_after_launch",
                name_of(*this, " of graph "));
}

Result<void> ExecutableGraph::set_enabled(GraphNode node, bool enabled) {
  return during(SAFECU_TRY(held_executable(*this))->set_enabled(Access::state(node), enabled),
                "set_enabled");
}

Result<bool> ExecutableGraph::is_enabled(GraphNode node) const {
  return during(SAFECU_TRY(executable_of(*this))->is_enabled(Access::state(node)), "is_enabled");
}

Result<void> ExecutableGraph::update(const Graph& graph) {
  SAFECU_TRY(executable_of(*this));
  return from_graph(graph, "updating an executable", {}, [&](GraphState& other) -> Result<void> {
    const Ref<ExecutableState> self = SAFECU_TRY(held_executable(*this));
    SAFECU_TRY(self->update(other));
    self->report_races();
    return {};
  });
}

Result<UpdateOutcome> ExecutableGraph::update_or_reinstantiate(const Graph& graph) {
  Result<void> updated = update(graph);
  if (updated) return UpdateOutcome::updated;
  if (updated.error().code() != Errc::update_refused) return Failure(std::move(updated.error()));
  const auto anew = [&](GraphState& other) -> Result<Ref<ExecutableState>> {
    return SAFECU_TRY(held_executable(*this))->reinstantiate(other);
  };
  *this = SAFECU_TRY(instantiating(graph, "instantiating a graph anew", anew));
  return UpdateOutcome::reinstantiated;
}

Result<BatchingInfo> ExecutableGraph::batching() const {
  return SAFECU_TRY(executable_of(*this))->batching();
}

CUgraphExec ExecutableGraph::native_handle() const noexcept {
  auto* self = static_cast<ExecutableState*>(Access::state(*this).get());
  if (self == nullptr) return nullptr;
  self->expose();
  return self->native().handle;
}

Ref<Resource> ExecutableGraph::kept() const {
  const auto* self = static_cast<ExecutableState*>(Access::state(*this).get());
  if (self == nullptr) return {};
  self->native().has_been_kept = true;
  return hold(self->native());
}

}  // namespace safecu
