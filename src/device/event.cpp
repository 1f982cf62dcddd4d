#include <safecu/device/unsafe.hpp>

#include "device/states.hpp"

namespace safecu {

using namespace detail;

namespace {

/// Asking the driver about an event of a running capture would invalidate that capture.
Result<CUevent> queryable(const Event& event, Scope& scope) {
  const EventState* state = SAFECU_TRY(state_of(event));
  SAFECU_TRY(scope.enter_relaxed(state->context()->native()));
  if (SAFECU_TRY(state->is_in_running_capture())) {
    return fail(Errc::invalid_state,
                "the event was recorded in a running capture, where it only orders streams");
  }
  return state->native;
}

HostWait host_wait_for(CUevent event) {
  return HostWait([&](StreamRaces& races) { return races.mark(event); });
}

Result<Event> wrap_event(const Device& device, CUevent event, bool owned, KeepAlive keep) {
  if (event == nullptr) return fail(Errc::invalid_argument, "wrapping an event: it is null");
  auto state = make_ref<EventState>(context_of(device), event, owned, std::move(keep));
  state->open_to_others = true;
  return Access::make<Event>(std::move(state));
}

}  // namespace

Result<bool> EventState::is_in_running_capture() const {
  const std::uint64_t id = capture;
  if (id == 0) return false;
  Scope scope;
  SAFECU_TRY(scope.enter(context()->native()));
  for (const Ref<Timeline>& timeline : Timeline::all()) {
    if (timeline->context()->id() == context()->id() && SAFECU_TRY(timeline->capture_id()) == id) {
      return true;
    }
  }
  return false;
}

Result<Event> Event::create(const Device& device, const EventOptions& options) {
  serve_drops();
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  unsigned flags = options.enable_timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING;
  if (options.blocking_sync) flags |= CU_EVENT_BLOCKING_SYNC;
  CUevent event = nullptr;
  SAFECU_TRY(
      check(api().EventCreate(&event, flags), "creating an event on device ", device.ordinal()));
  return Event(make_ref<EventState>(context_of(device), event, true));
}

Result<void> Event::sync() const {
  constexpr const char* action = "sync of an event";
  Scope scope;
  const CUevent event = SAFECU_TRY(during(queryable(*this, scope), action));
  const HostWait wait = host_wait_for(event);
  SAFECU_TRY(check(api().EventSynchronize(event), action));
  wait.succeeded();
  return {};
}

Result<bool> Event::is_done() const {
  constexpr const char* action = "query of an event";
  Scope scope;
  const CUevent event = SAFECU_TRY(during(queryable(*this, scope), action));
  const HostWait wait = host_wait_for(event);
  const CUresult result = api().EventQuery(event);
  if (result == CUDA_ERROR_NOT_READY) return false;
  SAFECU_TRY(check(result, action));
  wait.succeeded();
  return true;
}

Result<float> Event::elapsed_ms_since(const Event& start) const {
  constexpr const char* action = "timing two events";
  Scope outer;
  Scope inner;
  const CUevent first = SAFECU_TRY(during(queryable(start, outer), action));
  const CUevent last = SAFECU_TRY(during(queryable(*this, inner), action));
  float milliseconds = 0;
  const CUresult result = api().EventElapsedTime(&milliseconds, first, last);
  const char* hint = "";
  if (result == CUDA_ERROR_NOT_READY) hint = ", which must both be done (sync the later one)";
  if (result == CUDA_ERROR_INVALID_HANDLE) {
    hint = ", which must both have enable_timing and have been recorded on one device";
  }
  SAFECU_TRY(check(result, action, hint));
  return milliseconds;
}

CUevent Event::native_handle() const noexcept {
  if (!state_) return nullptr;
  state_->open_to_others = true;
  return state_->native;
}

Result<Event> unsafe::borrow_event(const Device& device, CUevent event, KeepAlive keep) {
  return wrap_event(device, event, false, std::move(keep));
}

Result<Event> unsafe::adopt_event(const Device& device, CUevent event, KeepAlive keep) {
  return wrap_event(device, event, true, std::move(keep));
}

}  // namespace safecu
