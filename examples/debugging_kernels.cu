__global__ void add_to(float* sums, const float* values) {
  sums[threadIdx.x] += values[threadIdx.x];
}
