// Special registers, for the kernels and for their twins.
#pragma once

#include "types.hpp"

#ifdef __CUDACC__

__device__ inline unsigned char* dynamic_shared_memory() {
  extern __shared__ unsigned char memory[];
  return memory;
}

__device__ inline unsigned dynamic_shared_bytes() {
  unsigned bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

__device__ inline dim3 cluster_dim() {
#if __CUDA_ARCH__ >= 900
  return __clusterDim();
#else
  return {1, 1, 1};
#endif
}

__device__ inline void spin_for(unsigned milliseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < milliseconds * 1000000ULL);
}

__device__ inline void write_to_unmapped_memory() { *reinterpret_cast<volatile int*>(16) = 1; }

#endif

__device__ inline bool is_first_thread() {
  return (blockIdx.x | blockIdx.y | blockIdx.z | threadIdx.x | threadIdx.y | threadIdx.z) == 0;
}

__device__ inline void write_dims(kernels::Dims* out) {
  if (!is_first_thread()) return;
  const dim3 cluster = cluster_dim();
  *out = {{gridDim.x, gridDim.y, gridDim.z},
          {blockDim.x, blockDim.y, blockDim.z},
          {cluster.x, cluster.y, cluster.z},
          dynamic_shared_bytes()};
}
