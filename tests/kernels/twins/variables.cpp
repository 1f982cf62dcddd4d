#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/variables.cu"

TWIN_VARIABLE(coefficients);
TWIN_VARIABLE(counter);
TWIN_VARIABLE(managed_value);
TWIN(use_variables);
