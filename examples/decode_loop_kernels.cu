// Stands in for a model's kernels. A wrong or misplaced argument changes all later results.
extern "C" __global__ void decode_op(unsigned* hidden, unsigned argument) {
  hidden[threadIdx.x] = hidden[threadIdx.x] * 31U + (argument ^ threadIdx.x);
}
