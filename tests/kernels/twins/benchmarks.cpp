#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "../../../benchmarks/kernels.cu"

TWIN(accumulate_value);
TWIN(accumulate_from);
