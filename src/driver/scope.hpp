// The thread state that driver calls need, put back afterwards.
#pragma once

#include "driver/check.hpp"

namespace safecu::detail {

/// Whether `stream` names the current context's legacy or per-thread stream.
inline bool is_default(CUstream stream) {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/// Whether launches, graph launches, pool calls and reading a capture take their context from a
/// stream that is not a default one. That is measured on CUDA 13.0's driver, and not relied on for
/// older ones.
inline bool streams_give_context() { return api().version >= 13000; }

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

  /// For the calls that `streams_give_context` names.
  [[nodiscard, gnu::always_inline]] Result<void> enter_for(CUstream stream, CUcontext context) {
    if (is_default(stream) || !streams_give_context()) return enter(context);
    return may_call_driver();
  }

  /// For calls that allocate, free, load, query or wait. In the thread's default capture mode they
  /// would invalidate any global capture in the process.
  [[nodiscard]] Result<void> enter_relaxed(CUcontext context) {
    SAFECU_TRY(enter(context));
    return relax();
  }

  /// The second half of `enter_relaxed`. Call it at most once.
  [[nodiscard, gnu::always_inline]] Result<void> relax() {
    return check(api().ThreadExchangeStreamCaptureMode(&mode_), "relaxing the capture mode");
  }

 private:
  void leave() noexcept;

  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;  // The one to go back to.
  bool pushed_ = false;
};

}  // namespace safecu::detail
