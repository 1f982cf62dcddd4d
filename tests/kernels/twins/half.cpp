#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/half.cu"

TWIN(echo_half2);
