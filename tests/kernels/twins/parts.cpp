#include "test_driver/twin.hpp"
// After the definitions that stand in for nvcc's.
#include "kernels/parts.cu"

TWIN(note_sm);
TWIN(hold_graph);
TWIN(launch_graph);
