// The states behind Device, Stream and Event.
#pragma once

#include <safecu/device/properties.hpp>
#include <safecu/device/stream.hpp>

#include "device/lease.hpp"
#include "resource/drop.hpp"
#include "resource/stream_state.hpp"

namespace safecu::detail {

class EventState final : public Resource {
 public:
  EventState(Ref<Context> context, CUevent event, bool owned, KeepAlive keep = {})
      : Resource(std::move(context)), native(event), owned_(owned), keep_(std::move(keep)) {}

  [[nodiscard]] Result<bool> is_in_running_capture() const;

  const CUevent native;
  std::atomic<bool> recorded{false};
  /// The capture that it was last recorded in, or 0.
  std::atomic<std::uint64_t> capture{0};
  /// Other code has the handle, and may record it in a capture.
  std::atomic<bool> open_to_others{false};
  std::optional<EventOptions> options;  ///< Set if safecu created it, in this process.
  OwnedFile lease;                      ///< Open if it is another process's event.

 private:
  CUresult release() noexcept override {
    if (owned_ && debug_modes().races) StreamRaces::get().set_mark(native, {});
    return owned_ ? api().EventDestroy(native) : CUDA_SUCCESS;
  }
  bool needs_quiet_context() const noexcept override { return owned_; }

  const bool owned_;
  const UserObject keep_;
};

inline const Ref<Context>& context_of(const Device& device) { return Access::state(device); }

[[nodiscard]] inline Result<StreamState*> state_of(const Stream& stream) {
  return live(Access::state(stream), "Stream");
}

/// A new stream of the same context, green context and priority.
[[nodiscard]] Result<Ref<StreamState>> create_stream_like(const StreamState& stream);

/// The piece of a message that says which stream, if that has a name.
inline auto on_named(const Stream& stream) { return name_of(Access::state(stream), " on stream "); }

/// Serves the drops for a call that is about to queue work on `stream`.
inline void serve_drops_before(const Stream& stream) {
  if (!has_drops_to_serve() || !may_call_driver()) [[likely]]
    return;
  const Ref<StreamState> state = Access::state(stream);
  if (state) serve_drops({.callers = &state->timeline()});
}

[[nodiscard]] inline Result<EventState*> state_of(const Event& event) {
  EventState* state = SAFECU_TRY(live(Access::state(event), "Event"));
  if (state->lease) [[unlikely]]
    SAFECU_TRY(require_exporter(state->lease.fd()));
  return state;
}

/// Fails unless `first` and `second`, which are named for the message, run in the same part.
[[nodiscard]] Result<void> check_same_part(const char* first, const GreenState* firsts,
                                           const char* second, const GreenState* seconds);

/// Waits for all work in the context. Refused while one of its streams is capturing.
[[nodiscard]] Result<void> synchronize(const Context& context);

[[nodiscard]] Result<void> check_cache_config(FunctionCache config);

/// Fails with `not_supported` and the attribute's name if it is 0 on the context's device.
[[nodiscard]] Result<void> require_feature(const Context& context, DeviceAttribute attribute);

/// Fails with `not_supported` unless device `ordinal` can be given access to the memory of `home`.
[[nodiscard]] Result<void> require_peer(int ordinal, int home);

/// Whether a set with a bit for each of the first 64 devices has that one.
inline bool has_device(std::uint64_t devices, int ordinal) {
  return ordinal < 64 && (devices >> ordinal & 1) != 0;
}

/// Lets that device read and write the memory of `pool`. It needs a relaxed scope.
[[nodiscard]] Result<void> grant_pool_access(CUmemoryPool pool, int ordinal);

/// Runs `queue(CUstream)` on a stream of its own and waits for it: for set-up that must neither
/// join nor follow the user's work. It can wait for running kernels, and needs a relaxed scope.
template <class Queue>
[[nodiscard]] Result<void> on_private_stream(Queue queue) {
  CUstream stream = nullptr;
  SAFECU_TRY(check(api().StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0)));
  Result<void> result = check(queue(stream));
  if (result) undo([&] { return api().StreamSynchronize(stream); }, "waiting for set-up work");
  undo([&] { return api().StreamDestroy(stream); }, "destroying a stream");
  return result;
}

}  // namespace safecu::detail
