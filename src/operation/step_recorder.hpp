// Where the operations of a replay's body go.
#pragma once

#include <optional>

#include "operation/operation.hpp"

namespace safecu::detail {

/// Only the body's thread calls it. Each operation has been checked, unless it says otherwise, and
/// its resources have been retained on the stream, which parks their drops until the work is sent.
class StepRecorder : public Deferral {
 public:
  /// Null unless this thread is running a body on that stream.
  static StepRecorder* on(const Timeline& timeline) {
    const DeferralSlot& slot = timeline.deferral();
    if (DeferralSlot::of_this_thread() != &slot || DeferralSlot::is_sending()) return nullptr;
    return static_cast<StepRecorder*>(&slot.deferral());
  }

  /// Null unless this thread is running a body.
  static StepRecorder* of_this_thread() {
    const DeferralSlot* slot = DeferralSlot::of_this_thread();
    return slot != nullptr ? static_cast<StepRecorder*>(&slot->deferral()) : nullptr;
  }

  /// The fast path, for a call that has not been checked, on any stream. Returns false if the
  /// caller must take the checked path.
  virtual bool try_launch(KernelState& kernel, const StreamState* stream,
                          const LaunchConfig& config, std::span<const Arg> args) = 0;
  [[nodiscard]] virtual Result<void> launch(const Call& call) = 0;
  /// A copy, a memset or a host call.
  [[nodiscard]] virtual Result<void> record(const Operation& operation) = 0;
  /// Takes a copy of `source`, and needs a relaxed scope. Returns false if that is too large.
  [[nodiscard]] virtual Result<bool> upload(const Bytes& target,
                                            std::span<const std::byte> source) = 0;

  /// These come before and after the callable of an `enqueue`.
  [[nodiscard]] virtual Result<void> begin_raw() = 0;
  virtual void end_raw() noexcept = 0;

  /// Scratch memory, or a buffer from the pool where that is expected to outlive the step.
  [[nodiscard]] virtual Result<Bytes> allocate(const Stream& stream, std::size_t size) = 0;

 protected:
  ~StepRecorder() = default;
};

}  // namespace safecu::detail
