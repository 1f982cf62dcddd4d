// What safecu itself tells a profiler.
#pragma once

#include <cuda.h>

#include <string>

namespace safecu::detail {

void name_for_profiler(CUstream stream, const std::string& name);

}  // namespace safecu::detail
