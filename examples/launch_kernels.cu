__device__ unsigned calls;

template <class T>
__global__ void multiply(T* values, int count, T factor) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= factor;
  if (i == 0) ++calls;
}

template __global__ void multiply<float>(float*, int, float);
