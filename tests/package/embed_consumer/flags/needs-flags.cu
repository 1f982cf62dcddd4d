#include <from_folder.cuh>

static_assert(FROM_TARGET == 1 && WITH_SPACE == 2 && FROM_OPTIONS == 3 && from_folder == 4);
static_assert(FROM_FLAGS == 5 && FROM_COMPILE_OPTIONS == 6 && BARE == 1 && sizeof TEXT == 4);

// NDEBUG must come before the headers that nvcc includes by itself.
__global__ void asserts() { assert(undeclared); }

template <class... Types>
constexpr int count = sizeof...(Types);
static_assert(count<TYPES> == 2);

constexpr int architectures[] = {__CUDA_ARCH_LIST__};
static_assert(sizeof architectures == 2 * sizeof(int));
static_assert(architectures[0] == 800 && architectures[1] == 900);
