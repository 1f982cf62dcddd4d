// The kernels that most tests use. Those that write one result do so from their first thread.
#include "device.cuh"

extern "C" __global__ void axpy(int n, float a, const float* x, float* y) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < n) y[i] += a * x[i];
}

extern "C" __global__ void step_scalar(unsigned* state, unsigned value) {
  if (is_first_thread()) *state = kernels::step(*state, value);
}

extern "C" __global__ void step_buffer(unsigned* state, const unsigned* value) {
  if (is_first_thread()) *state = kernels::step(*state, *value);
}

// One step for each field in turn; `fourth` takes two, its low half first.
extern "C" __global__ void step_fields(unsigned* state, kernels::Fields fields) {
  if (!is_first_thread()) return;
  *state = kernels::step(*state, fields.first);
  *state = kernels::step(*state, fields.second);
  *state = kernels::step(*state, fields.third);
  *state = kernels::step(*state, static_cast<unsigned>(fields.fourth));
  *state = kernels::step(*state, static_cast<unsigned>(fields.fourth >> 32));
}

extern "C" __global__ void step_indirect(kernels::Indirect target) {
  if (is_first_thread()) *target.state = kernels::step(*target.state, target.value);
}

// Five steps: the value, the grid's x, y and z, and the block's x.
extern "C" __global__ void step_grid(unsigned* state, unsigned value) {
  if (!is_first_thread()) return;
  *state = kernels::step(*state, value);
  *state = kernels::step(*state, gridDim.x);
  *state = kernels::step(*state, gridDim.y);
  *state = kernels::step(*state, gridDim.z);
  *state = kernels::step(*state, blockDim.x);
}

extern "C" __global__ void no_parameters() {}

extern "C" __global__ void echo_mixed(char c, double d, short s, kernels::Triple t, const void* p,
                                      bool b, kernels::Mixed* out) {
  if (is_first_thread()) *out = {c, d, s, t, p, b};
}

// Writes 33 words: those of `value`, then `tag`.
extern "C" __global__ void echo_aligned(char tag, kernels::Aligned value, unsigned* out) {
  if (!is_first_thread()) return;
  for (int i = 0; i < 32; ++i) out[i] = value.words[i];
  out[32] = static_cast<unsigned char>(tag);
}

// One step for each word.
extern "C" __global__ void step_large(unsigned* state, const __grid_constant__ kernels::Large all) {
  if (!is_first_thread()) return;
  unsigned result = *state;
#pragma unroll 1
  for (const unsigned word : all.words) result = kernels::step(result, word);
  *state = result;
}

extern "C" __global__ void report_dims(kernels::Dims* out) { write_dims(out); }

// Passes `value` through 4,096 bytes of static shared memory.
extern "C" __global__ void static_shared(unsigned* out, unsigned value) {
  __shared__ volatile unsigned words[1024];
  if (!is_first_thread()) return;
  words[value % 1024] = value;
  *out = words[value % 1024];
}

// Fills all its dynamic shared memory with ones, and writes their sum.
extern "C" __global__ void dynamic_shared(unsigned* out) {
  if (!is_first_thread()) return;
  volatile unsigned char* bytes = dynamic_shared_memory();
  const unsigned count = dynamic_shared_bytes();
  unsigned sum = 0;
  for (unsigned i = 0; i < count; ++i) bytes[i] = 1;
  for (unsigned i = 0; i < count; ++i) sum += bytes[i];
  *out = sum;
}

// Counts its threads.
extern "C" __global__ void __launch_bounds__(128) bounded(unsigned* count) { atomicAdd(count, 1U); }

// Adds one to `done`, if that is not null, after the time has passed.
extern "C" __global__ void spin(unsigned milliseconds, unsigned* done) {
  if (!is_first_thread()) return;
  spin_for(milliseconds);
  if (done != nullptr) *done += 1;
}

// Kills the context: use it in a child process.
extern "C" __global__ void fault() { write_to_unmapped_memory(); }
