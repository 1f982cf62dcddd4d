#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "../../../examples/decode_loop_kernels.cu"
#include "../../../examples/green_contexts_kernels.cu"
#include "../../../examples/jacobi_kernels.cu"
#include "../../../examples/solver_kernels.cu"

TWIN(decode_op);
TWIN(count_to);
TWIN(jacobi_sweep);
TWIN(jacobi_decide);
TWIN(add_to_each);
TWIN(newton_step);
TWIN(go_on_while);
