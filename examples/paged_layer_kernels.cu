#include "paged_layer.hpp"

// Each block of threads copies one block of the table to its place in `out`.
__global__ void gather(GatherParams params) {
  params.out[blockIdx.x * params.block_size + threadIdx.x] = params.blocks[blockIdx.x][threadIdx.x];
}
