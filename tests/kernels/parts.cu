// Sets the word of each multiprocessor that runs a block. On the test driver that is the first.
extern "C" __global__ void note_sm(unsigned* seen) {
  unsigned sm = 0;
#ifdef __CUDA_ARCH__
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  // Long enough for a large grid to spread over all that it may.
  for (const long long start = clock64(); clock64() - start < 20'000;) continue;
#endif
  seen[sm] = 1;
}

extern "C" __global__ void hold_graph(struct CUgraphExec_st* /*graph*/) {}

// Launches a graph from the device, and writes the cudaError_t. The test driver launches nothing.
extern "C" __global__ void launch_graph([[maybe_unused]] struct CUgraphExec_st* graph, int* error) {
#ifdef __CUDA_ARCH__
  *error = cudaGraphLaunch(graph, cudaStreamGraphFireAndForget);
#else
  *error = 0;
#endif
}
