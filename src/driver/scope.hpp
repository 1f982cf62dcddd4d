// The thread state that driver calls need, put back afterwards.
#pragma once

#include "driver/check.hpp"

namespace safecu::detail {

/// Makes a context current until the end of the block, and optionally hides the block's calls from
/// stream captures.
///
///     Scope scope;
///     SAFECU_TRY(scope.enter(context));
class Scope {
 public:
  Scope() = default;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (pushed_ || mode_ != CU_STREAM_CAPTURE_MODE_RELAXED) leave();
  }

  /// For calls that only queue work or read state, which no capture minds.
  [[nodiscard]] Result<void> enter(CUcontext context) {
    SAFECU_TRY(may_call_driver());
    CUcontext current = nullptr;
    SAFECU_TRY(check(api().CtxGetCurrent(&current), "reading the current context"));
    if (current == context) return {};
    SAFECU_TRY(check(api().CtxPushCurrent(context), "entering the context"));
    pushed_ = true;
    return {};
  }

  /// For calls that allocate, free, load, query or wait. In the thread's default capture mode they
  /// would invalidate any global capture in the process.
  [[nodiscard]] Result<void> enter_relaxed(CUcontext context) {
    SAFECU_TRY(enter(context));
    return relax();
  }

  /// Turns an entered scope into a relaxed one. Call it at most once.
  [[nodiscard]] Result<void> relax() {
    return check(api().ThreadExchangeStreamCaptureMode(&mode_), "relaxing the capture mode");
  }

 private:
  void leave() noexcept;

  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;  // The one to go back to.
  bool pushed_ = false;
};

}  // namespace safecu::detail
