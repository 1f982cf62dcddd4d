// Kernels with C++ names.
#include "device.cuh"

__global__ void add_value(int n, float value, const float* x, float* y) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) y[i] = x[i] + value;
}

namespace ns {

template <class T>
__global__ void scale(T* values, T factor, int n) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) values[i] *= factor;
}

template __global__ void scale<float>(float*, float, int);
template __global__ void scale<int>(int*, int, int);

__global__ void store_triple(kernels::Triple* out, kernels::Triple value) { *out = value; }

}  // namespace ns

__global__ void overloaded(int* out, int value) { *out = value; }
__global__ void overloaded(float* out, float value) { *out = value; }
