__constant__ float weights[3] = {0.25F, 0.5F, 0.25F};

// Smooths each block's 256 values.
__global__ void __launch_bounds__(256) smooth(const float* in, float* out) {
  __shared__ float tile[256];
  const unsigned t = threadIdx.x;
  tile[t] = in[blockIdx.x * 256 + t];
  __syncthreads();
  out[blockIdx.x * 256 + t] =
      weights[0] * tile[(t + 255) % 256] + weights[1] * tile[t] + weights[2] * tile[(t + 1) % 256];
}
