#include "driver/scope.hpp"

namespace safecu::detail {

// A destructor has nobody to tell, and the thread's state belongs to the caller: try twice.
void Scope::leave() noexcept {
  if (mode_ != CU_STREAM_CAPTURE_MODE_RELAXED &&
      api().ThreadExchangeStreamCaptureMode(&mode_) != CUDA_SUCCESS) {
    api().ThreadExchangeStreamCaptureMode(&mode_);
  }
  CUcontext popped = nullptr;
  if (pushed_ && api().CtxPopCurrent(&popped) != CUDA_SUCCESS && popped == nullptr) {
    api().CtxPopCurrent(&popped);
  }
}

}  // namespace safecu::detail
