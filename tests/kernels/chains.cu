// Order-sensitive kernels for chains of graph nodes.
#include "device.cuh"

__device__ inline void step_everything(unsigned* state, unsigned scalar, const unsigned* input,
                                       const kernels::Fields& fields) {
  if (!is_first_thread()) return;
  const unsigned values[] = {
      scalar,
      *input,
      fields.first,
      fields.second,
      fields.third,
      static_cast<unsigned>(fields.fourth),
      static_cast<unsigned>(fields.fourth >> 32),
      gridDim.x,
      gridDim.y,
      gridDim.z,
      blockDim.x,
  };
  for (const unsigned value : values) *state = kernels::step(*state, value);
}

// One step for each value that an update can change.
extern "C" __global__ void step_all(unsigned* state, unsigned scalar, const unsigned* input,
                                    kernels::Fields fields) {
  step_everything(state, scalar, input, fields);
}

// The same with another parameter layout, and the scalar inverted.
extern "C" __global__ void step_all_reversed(kernels::Fields fields, const unsigned* input,
                                             unsigned scalar, unsigned* state) {
  step_everything(state, ~scalar, input, fields);
}

// For programmatic dependent launch: lets the next kernel start, then waits for the last one.
extern "C" __global__ void step_overlapped(unsigned* state, unsigned value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
  if (is_first_thread()) *state = kernels::step(*state, value);
}
