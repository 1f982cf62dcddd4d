/// \file
/// Points in a stream's work.
#pragma once

#include <safecu/device/device.hpp>
#include <safecu/device/ipc_descriptor.hpp>

namespace safecu {

namespace detail {
class EventState;
class Resource;
}  // namespace detail

/// Options for `Event::create`.
struct EventOptions {
  bool enable_timing = false;  ///< Allows `elapsed_ms_since`, and makes recording slower.
  bool blocking_sync = false;  ///< `sync()` sleeps instead of spinning.
  bool ipc_enabled = false;    ///< Allows `ipc_descriptor`, and excludes `enable_timing`.
};

/// A point in a stream's work, set by `Stream::record`. One never recorded counts as done.
class SAFECU_API Event {
 public:
  /// Makes an event for `device`'s streams to record. Any device's streams can wait for it.
  [[nodiscard]] static Result<Event> create(const Device& device, const EventOptions& options = {});

  /// The device whose streams can record it.
  [[nodiscard]] Result<Device> device() const;

  /// What it was created with. The driver does not tell that of an event that other code made, so
  /// for one of those it is `not_supported`.
  [[nodiscard]] Result<EventOptions> options() const;

  /// Waits for the work before the event. Refused if it was recorded in a running capture.
  [[nodiscard]] Result<void> sync() const;

  /// Whether the work before the event has ended. Refused like `sync()`.
  [[nodiscard]] Result<bool> is_done() const;

  /// Milliseconds from `start` to this event. Both need `enable_timing`, and must be done.
  [[nodiscard]] Result<float> elapsed_ms_since(const Event& start) const;

  /// Names an event with `ipc_enabled` for another process.
  [[nodiscard]] Result<IpcDescriptor> ipc_descriptor() const;

  /// The event that another process has named. Either may record it and wait for it, outside
  /// captures. Once that process has exited, this call and all on the event fail with `expired`.
  [[nodiscard]] static Result<Event> from_ipc_descriptor(const Device& device,
                                                         const IpcDescriptor& descriptor);

  /// The event, or null once moved from.
  CUevent native_handle() const noexcept;

 private:
  friend detail::Access;
  explicit Event(detail::Ref<detail::EventState> state) noexcept : state_(std::move(state)) {}
  detail::Ref<detail::Resource> kept() const noexcept {
    return detail::Ref<detail::Resource>::share(state_.shared());
  }

  detail::Owner<detail::EventState> state_;
};

}  // namespace safecu
