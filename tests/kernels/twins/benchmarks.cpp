#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "../../../benchmarks/kernels.cu"

TWIN(accumulate_value);
TWIN(accumulate_from);
TWIN(accumulate_scaled);
TWIN(multiply_vector);
TWIN(accumulate_layer);
TWIN(accumulate_table_400);
TWIN(accumulate_table_4000);
TWIN(await_flag);
