#include "../kernels/types.hpp"
#include "kernels.hpp"

namespace interop {

__global__ void compiled_step(unsigned* state, unsigned value) {
  *state = kernels::step(*state, value);
}

cudaError_t launch_compiled_step(cudaStream_t stream, unsigned* state, unsigned value) {
  compiled_step<<<1, 1, 0, stream>>>(state, value);
  return cudaGetLastError();
}

}  // namespace interop
