// Kernels that are compiled into the test program.
#pragma once

#include <cuda_runtime_api.h>

namespace interop {

/// A step, as in kernels/types.hpp. To the host compiler, `__global__` means nothing.
__global__ void compiled_step(unsigned* state, unsigned value);

/// Launches it with `<<<>>>`.
cudaError_t launch_compiled_step(cudaStream_t stream, unsigned* state, unsigned value);

}  // namespace interop
