// Events, host callbacks and keep-alives on a stream.
#include "operation/work.hpp"

namespace safecu {

using namespace detail;

namespace {

/// The drop of an imported event lets its exporter destroy the original.
void keep_if_imported(EventState& event, Work& work) {
  if (!event.lease || work.capturing()) [[likely]]
    return;
  event.note_use(work.timeline());
  work.queued();
}

Result<void> record_event(const Stream& stream, const Event& handle) {
  EventState& event = *SAFECU_TRY(state_of(handle));
  Work work(*SAFECU_TRY(state_of(stream)));
  if (event.context().get() != &work.context()) {
    return fail(Errc::invalid_argument, "the event is of another context (device ",
                event.context()->ordinal(), ") than the stream (device ", work.context().ordinal(),
                ")");
  }
  SAFECU_TRY(work.begin("recording an event, as another stream's wait does"));
  work.allow_forks();
  SAFECU_TRY(check(api().EventRecord(event.native, work.native())));
  keep_if_imported(event, work);
  event.capture = work.capture().id;
  event.recorded = true;
  if (debug_modes().races && !work.capturing()) [[unlikely]] {
    StreamRaces& races = StreamRaces::get();
    races.set_mark(event.native, races.end_of(work.timeline().key()));
  }
  return {};
}

Result<void> wait_for_event(const Stream& stream, const Event& handle) {
  EventState& event = *SAFECU_TRY(state_of(handle));
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin("a wait for an event or a stream"));
  if (event.recorded && event.capture != work.capture().id && !event.open_to_others) {
    SAFECU_TRY(work.refuse_capture(
        work.in_conditional_body()
            ? "a conditional body cannot wait for work outside it"
            : "waiting for work outside its capture would invalidate it (use wait_external)"));
  }
  // The stream may be about to join a capture, after which no event can cover its earlier work.
  if (event.capture != 0 && !work.capturing()) SAFECU_TRY(work.timeline().ensure_event());
  if (event.capture != 0 || event.open_to_others) work.timeline().open_to_others();
  SAFECU_TRY(check(api().StreamWaitEvent(work.native(), event.native, 0)));
  keep_if_imported(event, work);
  if (debug_modes().races && event.capture == 0 && !work.capturing()) [[unlikely]] {
    StreamRaces& races = StreamRaces::get();
    races.follow(work.timeline().key(), races.mark(event.native));
  }
  return {};
}

Result<void> queue_callback(const Stream& stream, Callback callback) {
  serve_drops_before(stream);
  StreamState& state = *SAFECU_TRY(state_of(stream));
  SAFECU_TRY(may_call_driver());
  const auto host = SAFECU_TRY(HostCallback::make(state.context(), std::move(callback)));
  Work work(state);
  SAFECU_TRY(work.begin_deferrable());
  if (work.in_conditional_body()) {
    return fail(Errc::not_supported, "a conditional body cannot hold a host callback");
  }
  return work.submit(callback_operation(*host));
}

Result<void> keep_on(StreamState& stream, std::initializer_list<Ref<Resource>> resources) {
  Work work(stream);
  Result<void> begun = work.begin_deferrable();
  if (begun && work.capturing()) {
    for (const Ref<Resource>& resource : resources) {
      if (resource) SAFECU_TRY(work.keep_for_graph(*resource));
    }
    return {};
  }
  // The work is queued already, so even after a failure, what can be kept is kept.
  Timeline& timeline = stream.timeline();
  for (const Ref<Resource>& resource : resources) {
    if (resource) resource->note_use(timeline);
  }
  timeline.after_work();
  return begun;
}

}  // namespace

Result<Event> Stream::record(const EventOptions& options) const {
  auto event = SAFECU_TRY(Event::create(SAFECU_TRY(device()), options));
  SAFECU_TRY(record(event));
  return event;
}

Result<void> Stream::record(const Event& event) const {
  return during(record_event(*this, event), "recording an event", on_named(*this));
}

Result<void> Stream::wait(const Event& event) const {
  return during(wait_for_event(*this, event), "making a stream", name_of(state_), " wait");
}

Result<void> Stream::wait(const Stream& other) const {
  return wait(SAFECU_TRY(during(other.record(), "making a stream", name_of(state_), " wait")));
}

Result<void> Stream::launch_callback(Callback callback) const {
  return during(queue_callback(*this, std::move(callback)), "queuing a host callback",
                on_named(*this));
}

Result<void> Stream::keep_all(std::initializer_list<Ref<Resource>> resources) const {
  serve_drops_before(*this);
  StreamState& stream = *SAFECU_TRY(state_of(*this));
  SAFECU_TRY(may_call_driver());
  SAFECU_TRY(during(keep_on(stream, resources), "keep_alive"));
  return check_kept(resources);
}

}  // namespace safecu
