// Work that a replay's body has queued on a stream, and that the driver has not been sent yet.
#pragma once

#include "core/inline_vector.hpp"
#include "resource/drop_queue.hpp"
#include "resource/spin.hpp"

namespace safecu::detail {

/// Holds back the work of one body.
class Deferral {
 public:
  /// Sends what it has, which is open, and closes that. `cause` ends the sentence "the step was
  /// split by". The slot is locked.
  virtual Result<void> send(const char* cause) = 0;

 protected:
  ~Deferral() = default;
};

/// What all threads can see of a stream's deferral.
///
/// While it is *open*, work may be held back. The timeline then records no event and frees nothing,
/// and what is dropped after a use on the stream is parked here.
class DeferralSlot {
 public:
  /// The slot of the stream whose body this thread is running, or null.
  static DeferralSlot* of_this_thread() { return own_; }
  /// Whether this thread is in `send`, where its work goes to the driver.
  static bool is_sending() { return sending_ != nullptr; }

  // Only the body's thread calls these two. It is the one that adds work, and that opens the slot.
  /// Returns false if the stream has a body already.
  bool begin(Deferral& deferral, Context& context, bool is_blocking);
  void end(Context& context);

  bool has_body() const { return deferral_.load(std::memory_order_relaxed) != nullptr; }
  Deferral& deferral() const { return *deferral_.load(std::memory_order_relaxed); }
  bool is_open() const { return is_open_.load(); }
  /// Whether a `Split` lasts, so that nothing may be held back and no capture may begin.
  bool is_wanted() const {
    return splits_.load() != 0 || (legacy_splits_ != nullptr && legacy_splits_->load() != 0);
  }

  /// Returns false unless it is open.
  bool park(Resource& dropped);

  /// All that follows needs it.
  SpinLock lock;
  void open(Timeline& timeline);
  /// Has the deferral send its work, if it is open.
  [[nodiscard]] Result<void> send(const char* cause);
  /// Whether the stream is in the deferral's capture, to which the body's raw calls add.
  std::atomic<bool> is_captured{false};
  /// How many calls of `enqueue` the body is in.
  int enqueues = 0;

 private:
  friend class Split;

  Result<void> send_from_other_thread(const char* cause);

  static constinit thread_local DeferralSlot* own_;
  static constinit thread_local DeferralSlot* sending_;

  std::atomic<Deferral*> deferral_{nullptr};
  std::atomic<bool> is_open_{false};
  std::atomic<bool> is_blocking_{false};  // The body's stream synchronizes with the legacy one.
  std::atomic<int> splits_{0};
  const std::atomic<int>* legacy_splits_ = nullptr;
  std::mutex parking_;
  DropList parked_;
};

/// Sends the work that bodies hold back on some streams. While it lasts they hold back no more, and
/// those streams are in no capture of a replay's.
class Split {
 public:
  Split() = default;
  Split(const Split&) = delete;
  Split& operator=(const Split&) = delete;
  ~Split() {
    if (!timelines_.empty()) end();
  }

  /// That includes other timelines of the same stream and, for the legacy stream, the blocking
  /// streams. The caller must not be at the timeline's gate. See `Deferral::send` for `cause`.
  [[nodiscard]] Result<void> add(Timeline& timeline, const char* cause);

 private:
  Result<void> add_alone(Timeline& timeline, const char* cause);
  void end() noexcept;

  InlineVector<Timeline*, 2> timelines_;  // Each with a reference.
};

/// Sends what the body that this thread is running holds back, if there is one.
[[nodiscard]] Result<void> split_own_body(const char* cause);

}  // namespace safecu::detail
