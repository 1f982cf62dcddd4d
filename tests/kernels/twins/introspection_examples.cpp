#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "../../../examples/local_memory_kernels.cu"
#include "../../../examples/occupancy_kernels.cu"

TWIN(look_up_square);
TWIN(square);
