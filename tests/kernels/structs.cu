// Kernels that take their pointers inside structs and tables, and small floats.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "device.cuh"

namespace ns {
__device__ unsigned bias;
}

__global__ void step_job(kernels::Job job) {
  if (is_first_thread()) *job.state = kernels::step(*job.state, *job.value);
}

// One step for the first word of each block.
__global__ void step_blocks(unsigned* state, const unsigned* const* table, int count) {
  if (!is_first_thread()) return;
  for (int i = 0; i < count; ++i) *state = kernels::step(*state, *table[i]);
}

__global__ void touch(const unsigned char* /*read*/, unsigned char* /*written*/) {}
__global__ void takes_nothing() {}
__global__ void takes_floats(const float* /*values*/) {}
__global__ void takes_halves(const __half* /*values*/) {}
__global__ void takes_bfloats(const __nv_bfloat16* /*values*/) {}
__global__ void takes_fp8(const __nv_fp8_e4m3* /*values*/) {}
__global__ void takes_words(const unsigned short* /*values*/) {}
__global__ void takes_half_value(__half /*value*/) {}
__global__ void takes_numbers(kernels::Numbers /*any*/) {}
extern "C" __global__ void takes_pair(kernels::Job /*any*/) {}
