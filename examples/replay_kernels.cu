extern "C" __global__ void scale_and_add(int n, const float* in, float factor, float term,
                                         float* out) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) out[i] = in[i] * factor + term;
}
