/// \file
/// Ordered queues of GPU work.
#pragma once

#include <initializer_list>
#include <optional>
#include <safecu/device/event.hpp>
#include <safecu/device/green_context.hpp>
#include <safecu/resource/keep_alive.hpp>

namespace safecu {

namespace detail {
class StreamState;
template <class Callable, class... Args>
struct RawWork;  // In safecu/launch/enqueue.hpp.
}  // namespace detail

/// Options for `Stream::create`.
struct StreamOptions {
  bool nonblocking = true;  ///< Does not synchronize with the legacy default stream.
  int priority = 0;         ///< Lower runs first; 0 is the least urgent.
};

/// A queue of GPU work. It can be dropped at any time: what is queued still runs.
class SAFECU_API Stream {
 public:
  /// Makes a stream. A priority outside the device's range is `out_of_range`.
  [[nodiscard]] static Result<Stream> create(const Device& device,
                                             const StreamOptions& options = {});

  /// Makes a stream whose kernels run on a part of a device. It must be `nonblocking`.
  [[nodiscard]] static Result<Stream> create_on(const GreenContext& part,
                                                const StreamOptions& options = {});

  /// The device's legacy default stream, which synchronizes with all its blocking streams.
  [[nodiscard]] static Result<Stream> legacy_default(const Device& device);

  /// The per-thread default stream of whichever thread makes each call.
  [[nodiscard]] static Result<Stream> per_thread_default(const Device& device);

  /// The device that its work runs on.
  [[nodiscard]] Result<Device> device() const;

  /// The part of the device that its kernels run on, or nothing for all of it.
  [[nodiscard]] Result<std::optional<GreenContext>> green_context() const;

  /// Whether it runs apart from the legacy default stream.
  [[nodiscard]] Result<bool> is_nonblocking() const;

  /// Its priority.
  [[nodiscard]] Result<int> priority() const;

  /// Waits for the queued work, then releases what was dropped and is ready; see
  /// `set_release_when_idle`. Reports host callbacks that failed on this device. Refused with
  /// `invalid_state` in a capture.
  [[nodiscard]] Result<void> sync() const;

  /// Whether all queued work has ended. Refused with `invalid_state` in a capture.
  [[nodiscard]] Result<bool> is_done() const;

  /// Whether the stream is part of a capture, ours or anybody's, even an invalidated one.
  [[nodiscard]] Result<bool> is_capturing() const;

  /// A new event after the work queued so far.
  [[nodiscard]] Result<Event> record(const EventOptions& options = {}) const;

  /// Moves `event`, which must be of the same device, to after the work queued so far.
  [[nodiscard]] Result<void> record(const Event& event) const;

  /// Makes later work wait for `event`. An event from a capture forks or joins that capture. A
  /// capturing stream waits for work outside it only with `wait_external`.
  [[nodiscard]] Result<void> wait(const Event& event) const;

  /// Makes later work wait for what `other` has queued so far. Forks and joins captures too.
  [[nodiscard]] Result<void> wait(const Stream& other) const;

  /// `record`, but in a capture it becomes a node that records `event` at each launch, so that the
  /// host can time a part of the graph and other streams can wait for it.
  [[nodiscard]] Result<void> record_external(const Event& event) const;

  /// `wait`, but in a capture it becomes a node that waits, at each launch, for the record of
  /// `event` that was queued last before that launch.
  [[nodiscard]] Result<void> wait_external(const Event& event) const;

  /// Runs `callback` on the driver's thread after the work queued so far; later work waits for it.
  /// It may drop handles, but calls that need the driver fail there. If it throws or returns an
  /// error, the next `sync()` of a stream of this device, or of the device, says so. Behind a
  /// kernel's fault it may run even after `sync()` has failed, so let it own what it uses.
  template <HostCallable F>
  [[nodiscard]] Result<void> launch_host_callback(F&& callback) const {
    return launch_callback(detail::erase(std::forward<F>(callback)));
  }

  /// Queues raw work, such as a cuBLAS or NCCL call. It calls `callable(CUstream, args...)` at
  /// once, with the stream's context current. Each buffer or slice among `args` arrives as its
  /// typed pointer, `uses(x, ...)` as `x` would, and all else as it is. They are ordered and kept
  /// alive as a launch's arguments are, in a capture too.
  ///
  ///     stream.enqueue([&](CUstream on, const float* x, float* y) {
  ///       return ncclAllReduce(x, y, count, ncclFloat, ncclSum, communicator, on);
  ///     }, input.as_const(), output);
  ///
  /// The callable returns nothing, a `Result<void>` or a status for `check`. What it throws passes
  /// through. Work that it puts on other streams must join this one before it returns, and it must
  /// leave the current context as it found it.
  template <class Callable, class... Args>
  [[nodiscard]] Result<void> enqueue(Callable&& callable, Args&&... args) const {
    return detail::RawWork<Callable, Args...>::queue(*this, std::forward<Callable>(callable),
                                                     std::forward<Args>(args)...);
  }

  /// Keeps each of `resources` until the work queued so far has ended or, in a capture, for the
  /// graph's life. Call it after queuing work that needs them in a way that `enqueue` and `uses`
  /// cannot name. Buffers, slices, events, libraries and kernels are shared; any other object is
  /// copied or moved in, as a `KeepAlive` is.
  template <class... Resources>
  [[nodiscard]] Result<void> keep_alive(Resources&&... resources) const {
    return keep_all({detail::keep(std::forward<Resources>(resources))...});
  }

  /// Names it in messages and races and, through NVTX, to a profiler. See `BufferSlice::set_name`.
  [[nodiscard]] Result<void> set_name(std::string_view name) const;

  /// The stream, or null once moved from.
  CUstream native_handle() const noexcept;

 private:
  friend detail::Access;
  explicit Stream(detail::Ref<detail::StreamState> state) noexcept : state_(std::move(state)) {}
  Result<void> launch_callback(detail::Callback callback) const;
  Result<void> keep_all(std::initializer_list<detail::Ref<detail::Resource>> resources) const;

  detail::Owner<detail::StreamState> state_;
};

}  // namespace safecu
