// Kernels that steer a graph from the device. Launch them with one thread.
#include <cstddef>

extern "C" __global__ void set_condition(cudaGraphConditionalHandle handle, unsigned value) {
  cudaGraphSetConditional(handle, value);
}

extern "C" __global__ void set_condition_from(cudaGraphConditionalHandle handle,
                                              const unsigned* value) {
  cudaGraphSetConditional(handle, *value);
}

// The end of a while body: takes one from `remaining`, and goes on until that is zero.
extern "C" __global__ void count_down(cudaGraphConditionalHandle handle, unsigned* remaining) {
  *remaining -= 1;
  cudaGraphSetConditional(handle, *remaining != 0);
}

// Sets four bytes of a device-updatable node's parameters, and writes the cudaError_t.
extern "C" __global__ void patch_node(cudaGraphDeviceNode_t node, std::size_t offset,
                                      unsigned value, int* error) {
  *error = cudaGraphKernelNodeSetParam(node, offset, &value, sizeof value);
}
