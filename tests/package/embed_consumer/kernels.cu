#include "sizes.cuh"

__device__ float table[table_size];

extern "C" __global__ void add_constant(float* values, int n, float amount) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) values[i] += amount;
}
