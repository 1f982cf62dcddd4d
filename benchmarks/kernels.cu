// Kernels so short that only the host's cost shows. Their sum proves that each update arrived.
#include "kernels.hpp"

extern "C" __global__ void accumulate_value(unsigned* total, unsigned value) { *total += value; }

extern "C" __global__ void accumulate_from(unsigned* total, const unsigned* value) {
  *total += *value;
}

extern "C" __global__ void accumulate_scaled(unsigned* total, const unsigned* value,
                                             unsigned factor, unsigned term) {
  *total += *value * factor + term;
}

// out = matrix * in + 1, with a warp for each of the `n` rows.
extern "C" __global__ void multiply_vector(const float* matrix, const float* in, float* out,
                                           int n) {
  const int row = static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y);
  float sum = 0;
#ifdef __CUDA_ARCH__
  for (int i = threadIdx.x; i < n; i += 32) sum += matrix[row * n + i] * in[i];
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
#else
  for (int i = 0; i < n; ++i) sum += matrix[row * n + i] * in[i];
#endif
  if (threadIdx.x == 0) out[row] = sum + 1;
}

extern "C" __global__ void accumulate_layer(const __grid_constant__ LayerParams layer) {
  *layer.total += *layer.inputs[0];
}

#define ACCUMULATE_TABLE(count)                                             \
  extern "C" __global__ void accumulate_table_##count(                      \
      unsigned* total, const __grid_constant__ PointerTable<count> table) { \
    unsigned sum = 0;                                                       \
    for (int i = 0; i < (count); ++i) sum += *table.values[i];              \
    *total += sum;                                                          \
  }
ACCUMULATE_TABLE(400)
ACCUMULATE_TABLE(4000)

// Keeps its stream busy until the host sets the flag, but never for longer than `most_cycles`.
extern "C" __global__ void await_flag([[maybe_unused]] const int* flag,
                                      [[maybe_unused]] long long most_cycles) {
#ifdef __CUDA_ARCH__
  const long long start = clock64();
  while (*static_cast<const volatile int*>(flag) == 0 && clock64() - start < most_cycles) {
  }
#endif
}

// Many kernels in one library, so that one load gives many first queries.
#define SPARE(name) \
  extern "C" __global__ void name(unsigned* out) { *out = 1; }
#define FOUR_SPARES(name) SPARE(name##0) SPARE(name##1) SPARE(name##2) SPARE(name##3)
FOUR_SPARES(spare_a)
FOUR_SPARES(spare_b)
FOUR_SPARES(spare_c)
FOUR_SPARES(spare_d)
