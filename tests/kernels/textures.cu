// Kernels that read textures and write surfaces.
#include "textures.hpp"

// These touch only the first element, which is all that the test driver models.

extern "C" __global__ void step_texel(unsigned* state, cudaTextureObject_t texture) {
  *state = kernels::step(*state, tex2D<unsigned>(texture, 0.0F, 0.0F));
}

extern "C" __global__ void step_fetched(unsigned* state, cudaTextureObject_t texture) {
  *state = kernels::step(*state, tex1Dfetch<unsigned>(texture, 0));
}

extern "C" __global__ void step_material(unsigned* state, kernels::Material material) {
  *state = kernels::step(
      *state, tex2D<unsigned>(material.texture, 0.0F, 0.0F) + static_cast<unsigned>(material.term));
}

extern "C" __global__ void write_texel(cudaSurfaceObject_t surface, unsigned value) {
  surf2Dwrite(value, surface, 0, 0);
}

#ifdef __CUDACC__

template <class Four>
__device__ Four look_up(cudaTextureObject_t texture, kernels::Lookup how, kernels::Point at) {
  switch (how) {
    case kernels::Lookup::line:
      return tex1D<Four>(texture, at.x);
    case kernels::Lookup::plane:
      return tex2D<Four>(texture, at.x, at.y);
    case kernels::Lookup::volume:
      return tex3D<Four>(texture, at.x, at.y, at.z);
    case kernels::Lookup::level:
      return tex2DLod<Four>(texture, at.x, at.y, at.z);
    default:
      return tex1Dfetch<Four>(texture, static_cast<int>(at.x));
  }
}

// One block for each point.
extern "C" __global__ void sample_floats(cudaTextureObject_t texture, kernels::Lookup how,
                                         const kernels::Point* points, float* out) {
  reinterpret_cast<float4*>(out)[blockIdx.x] = look_up<float4>(texture, how, points[blockIdx.x]);
}

extern "C" __global__ void sample_integers(cudaTextureObject_t texture, kernels::Lookup how,
                                           const kernels::Point* points, int* out) {
  reinterpret_cast<int4*>(out)[blockIdx.x] = look_up<int4>(texture, how, points[blockIdx.x]);
}

// One block for each element, to which it adds its index.
extern "C" __global__ void add_indices(cudaSurfaceObject_t surface, int rank) {
  const unsigned index = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int x = static_cast<int>(blockIdx.x * sizeof(unsigned));
  const int y = static_cast<int>(blockIdx.y);
  const int z = static_cast<int>(blockIdx.z);
  if (rank == 1) surf1Dwrite(surf1Dread<unsigned>(surface, x) + index, surface, x);
  if (rank == 2) surf2Dwrite(surf2Dread<unsigned>(surface, x, y) + index, surface, x, y);
  if (rank == 3) surf3Dwrite(surf3Dread<unsigned>(surface, x, y, z) + index, surface, x, y, z);
}

#endif
