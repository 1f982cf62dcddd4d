#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "view/strided_kernel.cu"

TWIN(safecu_strided);
