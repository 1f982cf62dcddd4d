#include <bit>
#include <safecu/device/unsafe.hpp>

#include "device/ipc_descriptor.hpp"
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

Result<IpcDescriptor> export_event(const Event& event) {
  const Ref<EventState> state = SAFECU_TRY(held(Access::state(event), "Event"));
  if (!state->options || !state->options->ipc_enabled) {
    return fail(Errc::invalid_argument, "it must be created with ipc_enabled, in this process");
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(state->context()->native()));
  IpcSubject subject = SAFECU_TRY(subject_on(*state->context(), IpcSubject::Kind::event));
  CUipcEventHandle handle{};
  SAFECU_TRY(check(api().IpcGetEventHandle(&handle, state->native)));
  subject.handle = std::bit_cast<decltype(subject.handle)>(handle);
  state->recorded = true;  // The other process may, at any time.
  return DescriptorState::make(subject, SAFECU_TRY(grant_lease(hold(*state))));
}

Result<Event> import_event(const Ref<Context>& context, const DescriptorState& from) {
  if (from.subject.kind != IpcSubject::Kind::event) {
    return fail(Errc::invalid_argument, "the descriptor names a buffer");
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  SAFECU_TRY(require_feature(*context, DeviceAttribute::ipc_event_supported));
  SAFECU_TRY(home_of(from.subject));
  OwnedFile lease = SAFECU_TRY(take_lease(from.fds[0]));
  CUevent event = nullptr;
  SAFECU_TRY(check(
      api().IpcOpenEventHandle(&event, std::bit_cast<CUipcEventHandle>(from.subject.handle))));
  auto state = make_ref<EventState>(context, event, true);
  state->lease = std::move(lease);
  state->recorded = true;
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
  if (options.ipc_enabled) {
    constexpr const char* action = "creating an event with ipc_enabled";
    if (options.enable_timing) return fail(Errc::invalid_argument, action, ": it cannot be timed");
    SAFECU_TRY(
        during(require_feature(*context_of(device), DeviceAttribute::ipc_event_supported), action));
    flags |= CU_EVENT_INTERPROCESS;
  }
  CUevent event = nullptr;
  SAFECU_TRY(
      check(api().EventCreate(&event, flags), "creating an event on device ", device.ordinal()));
  auto state = make_ref<EventState>(context_of(device), event, true);
  state->options = options;
  return Event(std::move(state));
}

Result<Device> Event::device() const {
  return Access::make<Device>(SAFECU_TRY(live(state_, "Event"))->context());
}

Result<EventOptions> Event::options() const {
  const EventState& state = *SAFECU_TRY(live(state_, "Event"));
  if (state.options) return *state.options;
  return fail(Errc::not_supported, "reading an event's options: other code created it");
}

Result<IpcDescriptor> Event::ipc_descriptor() const {
  return during(export_event(*this), "sharing an event");
}

Result<Event> Event::from_ipc_descriptor(const Device& device, const IpcDescriptor& descriptor) {
  serve_drops();
  return during(import_event(context_of(device), contents_of(descriptor)),
                "importing an event on device ", device.ordinal());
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
