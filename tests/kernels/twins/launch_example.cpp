#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "../../../examples/launch_kernels.cu"

TWIN(multiply<float>);
TWIN_VARIABLE(calls);
