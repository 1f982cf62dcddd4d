#include <cuda_fp16.h>

// Writes the two halves as floats.
extern "C" __global__ void echo_half2(__half2 value, float* out) {
  out[0] = __low2float(value);
  out[1] = __high2float(value);
}
