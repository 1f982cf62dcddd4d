#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/clusters.cu"

TWIN(fixed_cluster);
