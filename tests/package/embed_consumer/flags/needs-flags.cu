#include <from_folder.cuh>

static_assert(FROM_TARGET == 1 && WITH_SPACE == 2 && FROM_OPTIONS == 3 && from_folder == 4);

constexpr int architectures[] = {__CUDA_ARCH_LIST__};
static_assert(sizeof architectures == 2 * sizeof(int));
static_assert(architectures[0] == 800 && architectures[1] == 900);
