// How far a stream's work has come.
#pragma once

#include "resource/context.hpp"
#include "resource/deferral.hpp"
#include "resource/host_wait.hpp"
#include "resource/stream_gate.hpp"

namespace safecu::detail {

/// Whether `stream` is part of a capture, valid or not. For the legacy stream that includes the
/// captures it would synchronize with. A default stream needs its context current.
[[nodiscard]] Result<bool> is_capturing(CUstream stream);

/// Whether a call may record the event that it needs on a stream. If it does not, the next call
/// that queues work on that stream does.
enum class Recording {
  always,       ///< Records one, for which it may wait behind a full queue.
  unless_busy,  ///< Records one unless a safecu call is queuing work on the stream.
  never,
};

class Recorder;

/// Where a call finds the `Recorder` of a capture that began on its stream, with one lock.
struct RecorderSlot {
  std::mutex mutex;
  Recorder* recorder = nullptr;
};

/// Numbers the points in one stream's work, so that a release can wait for them. Queuing work only
/// sets a flag; an event is recorded when somebody needs one, and shared by all who do.
///
/// A timeline outlives its stream, and keeps the last event recorded on it. Each thread's
/// per-thread default stream has its own, on which only that thread can record.
class Timeline final : public Resource {
 public:
  Timeline(Ref<Context> context, CUstream stream, bool is_green = false);

  /// Every timeline in the process.
  static std::vector<Ref<Timeline>> all();
  /// Whether no stream that safecu knows has work left, raw work included. It never waits.
  static bool all_are_idle();
  /// Whether safecu has queued nothing since `all_are_idle` held. It makes no driver call.
  static bool all_are_still_idle();

  CUstream stream() const { return stream_; }
  /// Whether its stream is a green context's.
  bool is_green() const { return is_green_; }
  bool is_per_thread() const { return stream_ == CU_STREAM_PER_THREAD; }
  bool belongs_to_this_thread() const;
  bool thread_has_exited() const;
  StreamKey key() const;
  /// For a wait for all its work so far.
  HostWait host_wait() const {
    return HostWait([&](StreamRaces& races) { return races.end_of(key()); });
  }

  /// Each driver call that queues work needs a `StreamGate::Queuing` on this.
  StreamGate& gate() { return gate_; }
  DeferralSlot& deferral() { return deferral_; }
  const DeferralSlot& deferral() const { return deferral_; }
  /// Whether its work may have to follow what a body holds back on another timeline.
  bool may_share_body() const {
    return is_open_to_others() && context()->bodies.load() != 0 && !deferral_.has_body();
  }

  /// Call before queuing anything but an allocation. Recording the event for earlier allocations
  /// only now keeps them cheap, and still lets another stream wait for them and nothing later.
  [[nodiscard]] Result<void> before_work() {
    if (event_due_.load(std::memory_order_relaxed)) [[unlikely]]
      SAFECU_TRY(ensure_event());
    return {};
  }

  /// Whether work can be queued without `before_work` and without asking about a capture. Always
  /// false for a default stream.
  bool needs_no_preparation() const {
    return !may_capture() && !deferral_.has_body() && !event_due_.load(std::memory_order_relaxed);
  }

  /// Call after queuing work.
  void after_work() {
    if (!dirty_.load()) dirty_.store(true);
    if (is_per_thread()) [[unlikely]]
      ensure_event_or_report();
  }

  /// Call after queuing an allocation. Returns its position.
  Position note_allocation() {
    const Position position = ++last_;
    event_due_.store(true, std::memory_order_release);
    if (is_per_thread()) [[unlikely]]
      ensure_event_or_report();
    return position;
  }

  /// The position after all work so far.
  Position fence();
  /// The same with any raw work, which safecu has not seen.
  Position fence_after_raw_work();

  /// Records an event at `fence()`, unless one is there. Returns false if it cannot, as in a
  /// capture or while a replay holds work back.
  [[nodiscard]] Result<bool> ensure_event();
  /// The same, but a failure goes to the drop error hook.
  bool ensure_event_or_report() noexcept;

  /// Whether the work up to `position` is known to have completed. It makes no driver call.
  bool has_reached(Position position) const { return position <= reached_.load(); }
  /// Asks the driver. All positions count as reached once the context is lost.
  [[nodiscard]] Result<bool> poll(Position position, Recording recording = Recording::always) {
    return reach(position, recording, false);
  }
  /// Waits. Returns false if `position` has no event and none can be recorded.
  [[nodiscard]] Result<bool> wait(Position position) {
    return reach(position, Recording::always, true);
  }
  /// Takes note of a synchronization that began after `position` was taken.
  void advance(Position position);
  /// The same for a successful `cuStreamQuery`. It does nothing while a free is pending, as it
  /// would leave `confirm_frees` no event to synchronize on.
  void advance_by_query(Position position);
  /// Synchronizes on the last completed event, which returns at once. Only then does the driver
  /// count earlier frees as finished.
  [[nodiscard]] Result<void> confirm_frees();

  /// Makes this stream's later work wait for `fence`, if an event can be recorded there.
  [[nodiscard]] Result<void> wait_for(const Fence& fence);

  /// Queues the freeing of pool memory, if the stream can take it without waiting.
  bool free_in_order(CUdeviceptr address) noexcept;
  /// Makes `free_in_order` fail from now on, so that the position taken at the stream's drop is its
  /// last.
  void stop_frees();
  /// The position after the last such free.
  Position last_free();

  /// Whether the stream, which must still exist, is part of a capture. One that only safecu knows
  /// and never captures cannot be, which spares its every operation a driver call.
  [[nodiscard]] Result<bool> capturing() const {
    if (!may_capture()) return false;
    return is_capturing(stream_);
  }
  /// The same, but the capture that a replay keeps it in does not count. It needs a scope.
  [[nodiscard]] Result<bool> is_in_users_capture() const {
    return !deferral_.is_open() && SAFECU_TRY(capturing()) && !deferral_.is_open();
  }
  bool may_capture() const { return open_to_others_.load() || in_our_capture_.load(); }
  /// Notes that other code has its handle, or may pull it into a capture through an event.
  void open_to_others() {
    if (!open_to_others_.load()) open_to_others_.store(true);
  }
  bool is_open_to_others() const { return open_to_others_.load(); }
  bool is_in_our_capture() const { return in_our_capture_.load(); }
  void set_in_our_capture(bool is) { in_our_capture_.store(is); }
  RecorderSlot& recorder_slot() { return recorder_slot_; }
  /// For threads that cannot ask the driver about a per-thread stream.
  void note_capture(std::uint64_t id) { last_capture_.store(id); }

  /// Whether the stream still exists and is known to be capturing.
  [[nodiscard]] Result<bool> stream_is_capturing();
  /// The id of the stream's capture, or 0.
  [[nodiscard]] Result<std::uint64_t> capture_id();

  /// The stream takes no more work, and its handle must not be used again.
  void close();
  bool is_finished() const { return has_reached(end_.load()); }

 private:
  struct RecordedEvent {
    Position position;
    CUevent event;
  };

  ~Timeline() override;
  CUresult release() noexcept override;
  bool needs_quiet_context() const noexcept override {
    return !events_.empty() || !spare_events_.empty() || last_completed_ != nullptr;
  }
  Result<bool> reach(Position position, Recording recording, bool wait);
  bool is_idle();
  bool can_use_stream() const;

  // These need a relaxed scope.
  Result<void> ensure_event_at(Position position, Recording recording);
  Result<void> send_up_to(Position position, const char* cause);
  Result<void> record(Recording recording);  // It needs the gate locked.
  CUevent take_spare_event();
  Result<CUevent> create_event(Recording recording);
  template <class Call>
  CUresult with_event(Position position, CUresult if_none, Call call);

  // These need the lock.
  Position take_position();
  const RecordedEvent* find_event(Position position) const;
  void retire(Position position);

  static constexpr Position open = UINT64_MAX;
  static constexpr Position lost = UINT64_MAX - 1;

  const CUstream stream_;
  const std::uint64_t thread_;
  const long thread_id_;
  const bool is_green_;

  StreamGate gate_{context()->pauses};
  std::atomic<bool> dirty_{false};      // Work has been queued since last_ was taken.
  std::atomic<bool> event_due_{false};  // An allocation or a drop needs one before the next work.
  std::atomic<bool> takes_frees_{true};
  std::atomic<bool> open_to_others_{is_default(stream_)};
  std::atomic<bool> in_our_capture_{false};
  DeferralSlot deferral_;
  std::atomic<std::uint64_t> last_capture_{0};
  std::atomic<Position> reached_{0};
  std::atomic<Position> last_free_{0};  // It may be the next position, which is then due.
  std::atomic<Position> end_{open};

  std::atomic<Position> last_{0};  // Each position is taken after the work that it follows.

  std::mutex mutex_;  // Never held across a driver call that can wait. Taken after the gate.
  std::vector<RecordedEvent> events_;  // Ascending; those before first_pending_ have completed.
  std::size_t first_pending_ = 0;
  CUevent last_completed_ = nullptr;  // For `confirm_frees`.
  std::vector<CUevent> spare_events_;
  std::vector<CUevent> awaited_;  // Threads wait on these, so they must not be recorded anew.

  RecorderSlot recorder_slot_;
};

}  // namespace safecu::detail
