// Child graphs and external events in a running capture.
#include <safecu/graph/capture.hpp>

#include "graph/running_capture.hpp"

namespace safecu {

using namespace detail;

namespace {

Result<void> capture_event(const Stream& stream, const Event& event, bool record) {
  StreamState& on = *SAFECU_TRY(state_of(stream));
  RunningCapture capture(on);
  SAFECU_TRY(capture.begin());
  NodeSpec spec = SAFECU_TRY(event_spec(capture.place().state->graph(), event, record));
  return capture.add(spec);
}

}  // namespace

Result<void> GraphCapture::add_child_graph(const Stream& stream, const Graph& child) {
  const auto add = [&]() -> Result<void> {
    const Ref<StreamState> on = SAFECU_TRY(held(Access::state(stream), "Stream"));
    NodeSpec spec = SAFECU_TRY(child_spec(0, on->green().get(), child));
    RunningCapture capture(*on);
    SAFECU_TRY(capture.begin());
    return capture.add(spec);
  };
  return during(add(), "capturing a child graph", name_of(child), on_named(stream));
}

Result<void> Stream::record_external(const Event& event) const {
  if (!SAFECU_TRY(is_capturing())) return record(event);
  return during(capture_event(*this, event, true), "capturing an event record", on_named(*this));
}

Result<void> Stream::wait_external(const Event& event) const {
  if (!SAFECU_TRY(is_capturing())) return wait(event);
  return during(capture_event(*this, event, false), "capturing an event wait", on_named(*this));
}

}  // namespace safecu
