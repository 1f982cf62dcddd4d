// Variables with C++ names. Each has a size of its own, by which tests tell them apart.
namespace physics {

__constant__ char steps[1];
__managed__ char shared[2];
static __device__ char internal[3];

template <class T, int count>
__device__ T table[count];

inline namespace v2 {
__device__ char versioned[6];
}

namespace {
__device__ char hidden[7];
}

}  // namespace physics

__global__ void use_all(char** out) {
  static char local[8];
  using namespace physics;
  char* all[] = {shared, internal, table<char, 4>, table<char, 5>, versioned, hidden, local};
  for (char* address : all) *out++ = address + steps[0];
}
