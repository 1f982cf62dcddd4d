#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/basic.cu"

TWIN(axpy);
TWIN(step_scalar);
TWIN(step_buffer);
TWIN(step_fields);
TWIN(step_indirect);
TWIN(step_grid);
TWIN(no_parameters);
TWIN(echo_mixed);
TWIN(echo_aligned);
TWIN(step_large);
TWIN(report_dims);
TWIN(static_shared);
TWIN(dynamic_shared);
TWIN(bounded);
TWIN(spin);
TWIN(fault);
