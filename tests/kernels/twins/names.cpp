#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/names.cu"

TWIN(add_value);
TWIN(ns::scale<float>);
TWIN(ns::scale<int>);
TWIN(ns::store_triple);
TWIN_OVERLOAD(overloaded, int*, int);
TWIN_OVERLOAD(overloaded, float*, float);
