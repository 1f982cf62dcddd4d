// The kernel that applies a step's changes to the nodes of an executable graph.
//
// The build does not compile this file. The library embeds its PTX, which the driver compiles for
// whatever GPU it finds; after a change, run tools/generate-kernels. The cudaGraphKernelNode
// functions are the driver's own, which it links in when it loads the code.
#include "executable/patch.hpp"

namespace safecu::detail {
namespace {

/// Patches that travel in the kernel's parameters.
template <std::size_t Capacity>
struct InlinePatches {
  Patch patches[Capacity];
};

__device__ __forceinline__ cudaError_t apply(const Patch& patch) {
  const auto low = static_cast<unsigned>(patch.value);
  const auto high = static_cast<unsigned>(patch.value >> 32);
  if (patch.kind == Patch::set_grid) {
    return cudaGraphKernelNodeSetGridDim(patch.node, dim3(low, high & 0xffff, high >> 16));
  }
  if (patch.kind == Patch::set_enabled) return cudaGraphKernelNodeSetEnabled(patch.node, low != 0);
  const std::uint64_t value = patch.value;  // Only what has its address taken needs local memory.
  return cudaGraphKernelNodeSetParam(patch.node, patch.offset, &value, patch.kind);
}

/// Applies `count` patches from `pinned` or, if that is null, from `carried`. The thread of a
/// node's first patch applies all of that node's. A failure is written to `status`, as
/// `token << 32 | error`.
template <std::size_t Capacity>
__device__ __forceinline__ void apply_all(const Patch* pinned, volatile std::uint64_t* status,
                                          unsigned count, unsigned token,
                                          const InlinePatches<Capacity>& carried) {
  // By index and by value: given a pointer that may point into the parameters, nvcc copies them all
  // to each thread's local memory.
  const auto read = [&](unsigned index) -> Patch {
    if (pinned != nullptr) return pinned[index];
    return carried.patches[index];
  };

  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const CUgraphDeviceNode node = read(i).node;
  if (i > 0 && read(i - 1).node == node) return;
  do {
    if (const cudaError_t error = apply(read(i)); error != cudaSuccess) {
      *status = std::uint64_t{token} << 32 | static_cast<unsigned>(error);
    }
  } while (++i < count && read(i).node == node);
}

}  // namespace

// One entry point for each of `patch_capacities`.
#define SAFECU_PATCH_KERNEL(capacity)                                                            \
  extern "C" __global__ void safecu_patch_##capacity(const Patch* pinned, std::uint64_t* status, \
                                                     unsigned count, unsigned token,             \
                                                     const InlinePatches<capacity> carried) {    \
    apply_all(pinned, status, count, token, carried);                                            \
  }

SAFECU_PATCH_KERNEL(1)
SAFECU_PATCH_KERNEL(48)
SAFECU_PATCH_KERNEL(168)
#if __CUDA_ARCH__ >= 700
SAFECU_PATCH_KERNEL(1364)
#endif

}  // namespace safecu::detail
