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
  if (context != device.native_handle()) {
    return fail(Errc::invalid_argument, "the stream is not of the context of this Device (device ",
                device.ordinal(), ")");
  }
  SAFECU_TRY(context_of(device)->prepare_pools());
  unsigned flags = CU_STREAM_DEFAULT;
  if (debug_modes().races && !is_default(stream))
    SAFECU_TRY(check(api().StreamGetFlags(stream, &flags)));
  auto state = make_ref<StreamState>(context_of(device), stream, owned, std::move(keep));
  tell_race_check(*state, flags);
  state->open_to_others();
  return Access::make<Stream>(std::move(state));
}

}  // namespace

Result<Stream> Stream::create(const Device& device, const StreamOptions& options) {
  const auto create = [&]() -> Result<Stream> {
    SAFECU_TRY(check_priority(*context_of(device), options.priority));
    serve_drops();
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
    SAFECU_TRY(context_of(device)->prepare_pools());
    CUstream stream = nullptr;
    const unsigned flags = options.nonblocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
    SAFECU_TRY(check(api().StreamCreateWithPriority(&stream, flags, options.priority)));
    auto state = make_ref<StreamState>(context_of(device), stream, true, KeepAlive());
    tell_race_check(*state, flags);
    return Stream(std::move(state));
  };
  return during(with_room(*context_of(device), create), "creating a stream on device ",
                device.ordinal());
}

Result<Device> Stream::device() const {
  return Access::make<Device>(SAFECU_TRY(state_of(*this))->context());
}

Result<int> Stream::priority() const {
  const StreamState* stream = SAFECU_TRY(state_of(*this));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(stream->context()->native()));
  int priority = 0;
  SAFECU_TRY(
      check(api().StreamGetPriority(stream->native(), &priority), "reading a stream's priority"));
  return priority;
}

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
