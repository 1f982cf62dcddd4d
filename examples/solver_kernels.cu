extern "C" __global__ void add_to_each(int n, float amount, float* x) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) x[i] += amount;
}

// One step of Newton's method toward the square roots of `squares`. Counts those that still move.
extern "C" __global__ void newton_step(int n, const float* squares, float* roots,
                                       unsigned* moving) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i >= n) return;
  const float next = (roots[i] + squares[i] / roots[i]) / 2;
  if (roots[i] - next > 1e-4F * next) atomicAdd(moving, 1U);
  roots[i] = next;
}

// Launch it with one thread.
extern "C" __global__ void go_on_while(cudaGraphConditionalHandle again, const unsigned* moving) {
  cudaGraphSetConditional(again, *moving != 0);
}
