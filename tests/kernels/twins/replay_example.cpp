#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "../../../examples/replay_kernels.cu"

TWIN(scale_and_add);
