// Copies and fills views. tools/generate-kernels turns it into strided_kernel_ptx.inc.
#include "view/strided_params.hpp"

namespace {

using safecu::detail::StridedParams;

template <class Unit>
__device__ void copy_unit(std::uint64_t target, std::uint64_t source) {
  *reinterpret_cast<Unit*>(target) = *reinterpret_cast<const Unit*>(source);
}

template <class Unit>
__device__ void store_unit(std::uint64_t target, Unit unit) {
  *reinterpret_cast<Unit*>(target) = unit;
}

__device__ void copy(const StridedParams& params, std::uint64_t target, std::uint64_t source) {
  if (params.unit_size == 16) return copy_unit<uint4>(target, source);
  if (params.unit_size == 8) return copy_unit<uint2>(target, source);
  if (params.unit_size == 4) return copy_unit<std::uint32_t>(target, source);
  if (params.unit_size == 2) return copy_unit<std::uint16_t>(target, source);
  copy_unit<std::uint8_t>(target, source);
}

// `offset` is that of the unit in the value.
__device__ void fill(const StridedParams& params, std::uint64_t target, unsigned offset) {
  const auto word = [&](unsigned index) { return params.value[offset / 4 + index]; };
  const std::uint32_t first = word(0) >> offset % 4 * 8;
  if (params.unit_size == 16) return store_unit(target, uint4{first, word(1), word(2), word(3)});
  if (params.unit_size == 8) return store_unit(target, uint2{first, word(1)});
  if (params.unit_size == 4) return store_unit(target, first);
  if (params.unit_size == 2) return store_unit(target, static_cast<std::uint16_t>(first));
  store_unit(target, static_cast<std::uint8_t>(first));
}

}  // namespace

extern "C" __global__ void safecu_strided(const StridedParams params) {
  const std::uint64_t threads = std::uint64_t{gridDim.x} * blockDim.x;
  for (std::uint64_t unit = std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
       unit < params.units; unit += threads) {
    std::uint64_t target = params.target;
    std::uint64_t source = params.source;
    std::uint64_t rest = unit;
#pragma unroll 1
    for (unsigned i = 0; i < params.rank; ++i) {
      const std::uint64_t outer = i + 1 < params.rank ? rest / params.axes[i].extent : 0;
      const std::uint64_t index = rest - outer * params.axes[i].extent;
      target += index * params.axes[i].target_stride;
      source += index * params.axes[i].source_stride;
      rest = outer;
    }
    if (params.source != 0) {
      copy(params, target, source);
    } else {
      fill(params, target, static_cast<unsigned>(source));
    }
  }
}
