// Conditional nodes in a running capture, and the captures of their bodies.
#include "graph/capture_state.hpp"
#include "graph/conditional.hpp"
#include "graph/running_capture.hpp"

namespace safecu {

using namespace detail;

namespace {

/// A conditional node from its making until its bodies are filled. Unless all of that succeeds, it
/// spoils the capture.
class CapturedConditional {
 public:
  explicit CapturedConditional(Ref<StreamState> stream) : stream_(std::move(stream)) {}
  CapturedConditional(const CapturedConditional&) = delete;
  CapturedConditional& operator=(const CapturedConditional&) = delete;
  ~CapturedConditional() {
    if (state_) static_cast<void>(close(fail(Errc::callback_failed, "a body threw an exception")));
    if (side_) stream_->return_side_stream(std::move(side_));
  }

  Result<void> add(GraphCondition condition, ConditionalKind kind, std::size_t count,
                   const BodyFiller& filler) {
    SAFECU_TRY(may_call_driver());
    side_ = stream_->take_side_stream();
    if (!side_) side_ = SAFECU_TRY(create_stream_like(*stream_));
    SAFECU_TRY(add_node(condition, kind, count));
    Result<void> filled;
    for (std::size_t index = 0; index < count && filled; ++index) {
      filled = during(fill(index, filler), "body ", index);
    }
    return close(std::move(filled));
  }

 private:
  Result<void> add_node(GraphCondition condition, ConditionalKind kind, std::size_t count) {
    RunningCapture capture(*stream_);
    SAFECU_TRY(capture.begin());
    place_ = capture.place();
    // Only the driver knows the conditions of other code's graph.
    if (capture.recorder() == nullptr) place_.state->unused_conditions.push_back(condition.handle);
    const std::vector<GraphNode> after = SAFECU_TRY(capture.last_nodes());
    const NodeIndex node = SAFECU_TRY(add_conditional(place_, after, condition, kind, count));
    SAFECU_TRY(capture.continue_after(node));
    node_ = place_.state->graph().nodes[node].native;
    bodies_ = place_.state->graph().bodies_of(node);
    state_ = Ref<GraphState>::share(place_.state);
    outer_ = Ref<GraphRecorder>::share(capture.recorder());
    if (outer_) ++outer_->open_conditionals;
    return {};
  }

  Result<void> fill(std::size_t index, const BodyFiller& filler) {
    const auto capture = make_ref<CaptureState>(side_, state_, bodies_[index], outer_);
    SAFECU_TRY(capture->begin({}));
    const Result<void> filled = filler.call(filler.callable, Access::make<Stream>(side_), index);
    const Result<void> ended = capture->end();
    SAFECU_TRY(Result<void>(filled));
    SAFECU_TRY(Result<void>(ended));
    Scope scope;
    SAFECU_TRY(scope.enter(stream_->context()->native()));
    const auto last = SAFECU_TRY(capture_info(stream_->native())).last_nodes;
    if (last.size() == 1 && last[0] == node_) return {};
    return fail(Errc::invalid_state,
                "it queued work on the outer stream, which would run after the node; use the "
                "stream that it is given");
  }

  Result<void> give_to_others_graph(GraphState& state) const {
    std::vector<Ref<Resource>> resources = state.kept();
    state.operations().holdings().for_each_resource(
        [&](Resource& each) { resources.push_back(hold(each)); });
    return give_to_capture(state.graph().handle(), std::move(resources), place_.green);
  }

  Result<void> close(Result<void> result) {
    const Ref<GraphState> state = std::move(state_);
    if (outer_) {
      const auto lock = outer_->lock();
      --outer_->open_conditionals;
      if (!result) spoil_capture(place_, outer_.get(), result.error());
      return result;
    }
    Scope scope;
    Result<void> entered = scope.enter_relaxed(stream_->context()->native());
    if (!entered) entered = scope.enter_relaxed(stream_->context()->native());
    SAFECU_TRY(std::move(entered));
    // A body may have ended that capture with raw calls, and destroyed its graph.
    const Result<CaptureInfo> now = capture_info(stream_->native());
    if (now && now->graph != state->graph().handle()) return result;
    Result<void> given = give_to_others_graph(*state);
    if (result) result = std::move(given);
    if (!result) spoil_capture(place_, nullptr, result.error());
    return result;
  }

  const Ref<StreamState> stream_;
  Ref<StreamState> side_;
  Ref<GraphState> state_;     // Null unless the node is there and unfinished.
  Ref<GraphRecorder> outer_;  // Null in other code's capture.
  NodePlace place_{};
  CUgraphNode node_ = nullptr;
  std::vector<BodyIndex> bodies_;
};

}  // namespace

Result<GraphCondition> GraphCapture::create_condition(const Stream& stream,
                                                      std::optional<unsigned> default_value) {
  const auto create = [&]() -> Result<GraphCondition> {
    RunningCapture capture(*SAFECU_TRY(state_of(stream)));
    SAFECU_TRY(capture.begin());
    return detail::create_condition(capture.place(), default_value);
  };
  return during(create(), "creating a condition", on_named(stream));
}

Result<void> GraphCapture::add_conditional(const Stream& stream, GraphCondition condition,
                                           ConditionalKind kind, std::size_t bodies,
                                           const BodyFiller& filler) {
  const Ref<StreamState> state = SAFECU_TRY(held(Access::state(stream), "Stream"));
  Result<void> added = CapturedConditional(state).add(condition, kind, bodies, filler);
  serve_drops();  // A body may have dropped the outer capture.
  return during(std::move(added), "capturing a conditional node", name_of(state, " on stream "));
}

}  // namespace safecu
