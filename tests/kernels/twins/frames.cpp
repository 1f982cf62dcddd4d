#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/frames.cu"

TWIN(frame_1000);
TWIN(frame_16000);
TWIN(frame_100000);
TWIN(frame_500000);
