#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/graphs.cu"

TWIN(set_condition);
TWIN(set_condition_from);
TWIN(count_down);
TWIN(patch_node);
