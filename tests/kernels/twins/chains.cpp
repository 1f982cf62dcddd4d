#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/chains.cu"

// Only their first thread does anything.
TWIN_OF_GRID(step_all);
TWIN_OF_GRID(step_all_reversed);
TWIN_OF_GRID(step_overlapped);
