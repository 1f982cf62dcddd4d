#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "../../../examples/debugging_kernels.cu"

TWIN(add_to);
