// Green contexts. Only their lives and sizes are modelled, and which work belongs to which.
#pragma once

#include "test_driver/context.hpp"

namespace test_driver {

struct Green {
  static constexpr const char* noun = "green context";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_CONTEXT;

  CUgreenCtx handle = nullptr;
  CUcontext as_context = new_handle<CUcontext>();
  Ref<Context> primary;
  int sm_count = 0;
};

/// Null if `handle` is no green context's.
Ref<Green> green_of(CUcontext handle);

}  // namespace test_driver
