// One sweep for Ax = b. Adds the squared length of its move to `change`.
extern "C" __global__ void jacobi_sweep(int n, const double* a, const double* b, const double* x,
                                        double* next, double* change) {
  const int row = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (row >= n) return;
  double rest = b[row];
  for (int column = 0; column < n; ++column) rest -= a[row * n + column] * x[column];
  const double move = rest / a[row * n + row];
  next[row] = x[row] + move;
  atomicAdd(change, move * move);
}

// Decides whether the loop goes on. Launch it with one thread.
extern "C" __global__ void jacobi_decide(cudaGraphConditionalHandle again, const double* change,
                                         double tolerance) {
  cudaGraphSetConditional(again, *change > tolerance);
}
