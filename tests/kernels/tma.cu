// Kernels that move one tile of 8 x 16 floats with the Tensor Memory Accelerator. One thread runs
// each.
#include <cuda.h>

namespace {

constexpr unsigned tile_floats = 8 * 16;

__device__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

}  // namespace

extern "C" __global__ void load_tile(const __grid_constant__ CUtensorMap map, int row, int column,
                                     float* out) {
  __shared__ alignas(128) float tile[tile_floats];
  __shared__ unsigned long long arrived;
  const unsigned barrier = shared_address(&arrived);
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
  asm volatile("fence.proxy.async;" ::: "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier),
               "r"(4 * tile_floats)
               : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(tile)),
      "l"(&map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
  for (unsigned is_done = 0; is_done == 0;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
        : "=r"(is_done)
        : "r"(barrier)
        : "memory");
  }
  for (unsigned i = 0; i < tile_floats; ++i) out[i] = tile[i];
}

extern "C" __global__ void store_tile(const __grid_constant__ CUtensorMap map, int row, int column,
                                      float value) {
  __shared__ alignas(128) float tile[tile_floats];
  for (float& each : tile) each = value;
  asm volatile("fence.proxy.async;" ::: "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(column), "r"(row), "r"(shared_address(tile))
      : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}
