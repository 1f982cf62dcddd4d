#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/structs.cu"

TWIN(step_job);
TWIN(step_blocks);
TWIN(touch);
TWIN(takes_nothing);
TWIN(takes_floats);
TWIN(takes_halves);
TWIN(takes_bfloats);
TWIN(takes_fp8);
TWIN(takes_words);
TWIN(takes_half_value);
TWIN(takes_numbers);
TWIN(takes_pair);
TWIN_VARIABLE(ns::bias);
