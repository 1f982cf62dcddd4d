#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "../../../examples/quick_start_kernels.cu"

TWIN(add_constant);
