#include <cooperative_groups.h>

// In a cooperative launch, each block adds one to counts[0] and, after a barrier across the grid,
// adds what it then sees there to counts[1]: n blocks leave {n, n * n}. Any other launch does
// nothing.
extern "C" __global__ void grid_barrier(unsigned* counts) {
  const auto grid = cooperative_groups::this_grid();
  if (!grid.is_valid()) return;
  if (threadIdx.x == 0) atomicAdd(&counts[0], 1U);
  grid.sync();
  if (threadIdx.x == 0) atomicAdd(&counts[1], atomicAdd(&counts[0], 0U));
}
