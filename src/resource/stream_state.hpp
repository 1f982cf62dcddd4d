// A native stream and its timelines.
#pragma once

#include "resource/green_state.hpp"
#include "resource/timeline.hpp"

namespace safecu::detail {

class StreamState final : public Resource {
 public:
  /// `stream` is never null: the legacy stream is `CU_STREAM_LEGACY`.
  StreamState(Ref<Context> context, CUstream stream, bool owned, KeepAlive keep,
              Ref<GreenState> green);

  CUstream native() const { return native_; }
  /// Null if its work runs on the whole device.
  const Ref<GreenState>& green() const { return green_; }

  /// Notes that other code has the handle, and may queue work on the stream or capture it.
  void open_to_others() noexcept;
  /// Whether one of our captures or a replay's body may be taking its work.
  bool is_recorded() {
    const Timeline& own = timeline();
    return own.is_in_our_capture() || own.deferral().has_body();
  }

  /// Keeps a kernel of safecu's own loaded for as long as the stream lives. Only the first call has
  /// an effect.
  void keep_own_code(const Ref<Shared>& owner) {
    const std::lock_guard lock(mutex_);
    if (!own_code_) own_code_ = owner;
  }

  /// A stream like this one, on which the bodies of its conditional nodes are captured. It is kept,
  /// as creating a stream can wait for running kernels. Null if there is none, or it has been
  /// taken.
  Ref<StreamState> take_side_stream() {
    const std::lock_guard lock(mutex_);
    return std::move(side_stream_);
  }
  void return_side_stream(Ref<StreamState> side) {
    const std::lock_guard lock(mutex_);
    std::swap(side_stream_, side);
  }

  /// The timeline of the work that the calling thread queues.
  Timeline& timeline() { return timeline_ ? *timeline_ : thread_timeline(); }

 private:
  Timeline& thread_timeline();
  void unreferenced() noexcept override;
  CUresult release() noexcept override;
  bool needs_quiet_context() const noexcept override { return owned_; }

  const CUstream native_;
  const bool owned_;
  const UserObject keep_;
  const Ref<GreenState> green_;
  Ref<Timeline> timeline_;  // Null for the per-thread stream.

  std::mutex mutex_;
  std::vector<Ref<Timeline>> thread_timelines_;
  Ref<Shared> own_code_;
  Ref<StreamState> side_stream_;
};

}  // namespace safecu::detail
