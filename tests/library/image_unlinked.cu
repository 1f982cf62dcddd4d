// Two relocatable units. The data of the first points to a function that only the second defines.
__device__ void elsewhere(int* out);

#ifdef DEFINITION
__device__ void elsewhere(int* out) { *out = 7; }
#ifndef NO_KERNEL
extern "C" __global__ void beside_definition() {}
#endif
#else
__device__ void (*table[])(int*) = {elsewhere};
extern "C" __global__ void call_from_table(int* out, int index) { table[index](out); }
#endif
