// The baselines' side: the driver, and handles that safecu has never seen. Asking safecu's objects
// for their native handles would switch off the caches under measurement.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <memory>
#include <string>
#include <type_traits>

namespace bench {

/// The entry points without their "cu".
struct Driver {
#define SAFECU_ENTRY_POINT(name, version) PFN_cu##name##_v##version name = nullptr;
#include "driver/entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
};

extern Driver driver;

/// Fills `driver`, once safecu has opened a device. Returns whether it is the test driver.
bool load_driver();

[[noreturn]] void fail(CUresult result);

inline void must(CUresult result) {
  if (result != CUDA_SUCCESS) fail(result);
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

Owned<CUlibrary> load_library(const std::string& path);
CUkernel find_kernel(const Owned<CUlibrary>& library, const char* name);
CUfunction resolve(CUkernel kernel);
Owned<CUstream> create_stream();
Owned<CUgraphExec> instantiate(CUgraph graph);

}  // namespace bench
