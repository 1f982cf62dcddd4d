#include <safecu/device/unsafe.hpp>

#include "debug/nvtx.hpp"
#include "device/states.hpp"
#include "resource/room.hpp"

namespace safecu {

using namespace detail;

namespace {

/// Synchronizes or queries the stream, and advances its timeline if all its work has completed.
Result<bool> catch_up(StreamState& stream, bool wait) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(stream.context()->native()));
  Timeline& timeline = stream.timeline();
  Split split;
  SAFECU_TRY(split.add(timeline, wait ? "a sync of its stream" : "a query of its stream"));
  if (SAFECU_TRY(is_capturing(stream.native()))) {
    return fail(Errc::invalid_state, "it is capturing, so its work is not running");
  }
  const Position position = timeline.fence();
  const HostWait host_wait = timeline.host_wait();
  const CUresult result = (wait ? api().StreamSynchronize : api().StreamQuery)(stream.native());
  if (result == CUDA_ERROR_NOT_READY) return false;
  SAFECU_TRY(check(result));
  wait ? timeline.advance(position) : timeline.advance_by_query(position);
  host_wait.succeeded();
  return true;
}

Result<void> synchronize(const Stream& handle) {
  const Ref<StreamState> stream = SAFECU_TRY(held(Access::state(handle), "Stream"));
  SAFECU_TRY(catch_up(*stream, true));
  serve_drops({.blocking = WaitPolicy::when_idle, .timeline = &stream->timeline()});
  return stream->context()->take_failure();
}

void tell_race_check(StreamState& stream, unsigned flags) {
  if (!debug_modes().races) return;
  StreamRaces::get().add_stream(stream.timeline().key(), (flags & CU_STREAM_NON_BLOCKING) == 0);
}

Result<Stream> wrap_stream(const Device& device, CUstream stream, bool owned, KeepAlive keep) {
  if (stream == nullptr) stream = CU_STREAM_LEGACY;
  if (owned && is_default(stream)) {
    return fail(Errc::invalid_argument, "a default stream can only be borrowed");
  }
  serve_drops();
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  CUcontext context = device.native_handle();
  if (!is_default(stream)) SAFECU_TRY(check(api().StreamGetCtx(stream, &context)));
  Ref<GreenState> green = GreenState::find(context);
  if (green) context = green->context()->native();
  if (context != device.native_handle()) {
    return fail(Errc::invalid_argument, "the stream is not of the context of this Device (device ",
                device.ordinal(), ")");
  }
  SAFECU_TRY(context_of(device)->prepare_pools());
  unsigned flags = CU_STREAM_DEFAULT;
  if (debug_modes().races && !is_default(stream))
    SAFECU_TRY(check(api().StreamGetFlags(stream, &flags)));
  auto state =
      make_ref<StreamState>(context_of(device), stream, owned, std::move(keep), std::move(green));
  tell_race_check(*state, flags);
  state->open_to_others();
  return Access::make<Stream>(std::move(state));
}

// Making room can run a user's destructor, so it takes copies.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
Result<Ref<StreamState>> create_stream(Ref<Context> context, Ref<GreenState> green,
                                       const StreamOptions& options) {
  const auto create = [&]() -> Result<Ref<StreamState>> {
    SAFECU_TRY(check_priority(*context, options.priority));
    if (green && !options.nonblocking) {
      return fail(Errc::not_supported, "a green context's streams must be nonblocking");
    }
    serve_drops();
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context->native()));
    SAFECU_TRY(context->prepare_pools());
    CUstream stream = nullptr;
    const unsigned flags = options.nonblocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
    SAFECU_TRY(
        check(green ? api().GreenCtxStreamCreate(&stream, green->native, flags, options.priority)
                    : api().StreamCreateWithPriority(&stream, flags, options.priority)));
    auto state = make_ref<StreamState>(context, stream, true, KeepAlive(), green);
    tell_race_check(*state, flags);
    return state;
  };
  return during(with_room(*context, create), "creating a stream on device ", context->ordinal());
}

Result<int> priority_of(const StreamState& stream) {
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(stream.context()->native()));
  int priority = 0;
  SAFECU_TRY(
      check(api().StreamGetPriority(stream.native(), &priority), "reading a stream's priority"));
  return priority;
}

}  // namespace

Result<Ref<StreamState>> detail::create_stream_like(const StreamState& stream) {
  const int priority = SAFECU_TRY(priority_of(stream));
  return create_stream(stream.context(), stream.green(), {.priority = priority});
}

Result<Stream> Stream::create(const Device& device, const StreamOptions& options) {
  return Stream(SAFECU_TRY(create_stream(context_of(device), {}, options)));
}

Result<Stream> Stream::create_on(const GreenContext& part, const StreamOptions& options) {
  const Ref<GreenState>& green = Access::state(part);
  return Stream(SAFECU_TRY(create_stream(green->context(), green, options)));
}

Result<Stream> Stream::legacy_default(const Device& device) {
  return unsafe::borrow_stream(device, CU_STREAM_LEGACY);
}

Result<Stream> Stream::per_thread_default(const Device& device) {
  return unsafe::borrow_stream(device, CU_STREAM_PER_THREAD);
}

Result<Device> Stream::device() const {
  return Access::make<Device>(SAFECU_TRY(state_of(*this))->context());
}

Result<std::optional<GreenContext>> Stream::green_context() const {
  const Ref<GreenState>& green = SAFECU_TRY(state_of(*this))->green();
  if (!green) return std::nullopt;
  return Access::make<GreenContext>(green);
}

Result<bool> Stream::is_nonblocking() const {
  const StreamState& stream = *SAFECU_TRY(state_of(*this));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(stream.context()->native()));
  unsigned flags = 0;
  SAFECU_TRY(check(api().StreamGetFlags(stream.native(), &flags), "reading a stream's flags"));
  return (flags & CU_STREAM_NON_BLOCKING) != 0;
}

Result<int> Stream::priority() const { return priority_of(*SAFECU_TRY(state_of(*this))); }

Result<void> Stream::sync() const {
  return during(synchronize(*this), "sync of a stream", name_of(state_));
}

Result<bool> Stream::is_done() const {
  return during(catch_up(*SAFECU_TRY(state_of(*this)), false), "query of a stream",
                name_of(state_));
}

Result<bool> Stream::is_capturing() const {
  StreamState* stream = SAFECU_TRY(state_of(*this));
  Scope scope;
  SAFECU_TRY(scope.enter(stream->context()->native()));
  return stream->timeline().is_in_users_capture();
}

Result<void> Stream::set_name(std::string_view name) const {
  StreamState& stream = *SAFECU_TRY(state_of(*this));
  SAFECU_TRY(during(stream.set_name(name), "naming a stream"));
  name_for_profiler(stream.native(), std::string(name));
  return {};
}

CUstream Stream::native_handle() const noexcept {
  if (!state_) return nullptr;
  state_->open_to_others();
  return state_->native();
}

Result<Stream> unsafe::borrow_stream(const Device& device, CUstream stream, KeepAlive keep) {
  return during(wrap_stream(device, stream, false, std::move(keep)), "borrowing a stream");
}

Result<Stream> unsafe::adopt_stream(const Device& device, CUstream stream, KeepAlive keep) {
  return during(wrap_stream(device, stream, true, std::move(keep)), "adopting a stream");
}

}  // namespace safecu
