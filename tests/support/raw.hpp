// The driver itself, real or simulated, for tests that go around safecu.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "support/test.hpp"

namespace test {

/// The entry points without their "cu": safecu's, and those of extra_entry_points.inc.
struct RawApi {
#define SAFECU_ENTRY_POINT(name, version) PFN_cu##name##_v##version name = nullptr;
#include "driver/entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
};

/// The initialized driver: `must(raw().CtxGetCurrent(&context))`.
const RawApi& raw();

/// Fails and ends the test case unless `result` is success.
void must(CUresult result, Where where = Where());

int device_count();
int device_attribute(CUdevice_attribute attribute, CUdevice device = 0);
CUcontext current_context();

/// Makes a context current for a block.
class RawContext {
 public:
  enum Kind { primary, created };

  explicit RawContext(CUdevice device = 0, Kind kind = primary);
  RawContext(const RawContext&) = delete;
  RawContext& operator=(const RawContext&) = delete;
  ~RawContext();

  CUcontext get() const { return context_; }

 private:
  CUdevice device_;
  Kind kind_;
  CUcontext context_ = nullptr;
};

/// On a GPU, making a context takes longer than most cases, so outside child processes the first
/// one stays until exit. A case that changes a limit must set it back.
void keep_primary_context(CUdevice device);

}  // namespace test
