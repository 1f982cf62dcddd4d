// Needs compute capability 9.0, so the second simulated device cannot load it.
#include "device.cuh"

extern "C" __global__ void __cluster_dims__(2, 1, 1) fixed_cluster(kernels::Dims* out) {
  write_dims(out);
}
