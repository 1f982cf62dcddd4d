// Kernels that pass `value` through a local array of the size in their name.

template <unsigned Bytes>
__device__ __forceinline__ unsigned through_frame(unsigned value) {
  volatile unsigned words[Bytes / 4];
  words[value % (Bytes / 4)] = value;
  return words[value % (Bytes / 4)];
}

extern "C" __global__ void frame_1000(unsigned* out, unsigned value) {
  *out = through_frame<1000>(value);
}

extern "C" __global__ void frame_16000(unsigned* out, unsigned value) {
  *out = through_frame<16000>(value);
}

extern "C" __global__ void frame_100000(unsigned* out, unsigned value) {
  *out = through_frame<100000>(value);
}

// Close to the most that a thread may have. On 132 multiprocessors the driver reserves 126 GiB for
// it: too much for an H100 and for both simulated devices, but not for an idle H200.
extern "C" __global__ void frame_500000(unsigned* out, unsigned value) {
  *out = through_frame<500000>(value);
}
