#include "test_driver/twin.hpp"

namespace {

void grid_barrier(unsigned* counts) {
  if (!is_cooperative_launch()) return;
  const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
  counts[0] += blocks;
  counts[1] += blocks * counts[0];
}

}  // namespace

TWIN_OF_GRID(grid_barrier);
