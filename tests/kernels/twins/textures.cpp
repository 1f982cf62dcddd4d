#include <surface_types.h>
#include <texture_types.h>

#include "test_driver/texture.hpp"
#include "test_driver/twin.hpp"

namespace {

template <class T>
T tex1Dfetch(cudaTextureObject_t texture, int /*index*/) {
  const void* texel = test_driver::first_texel(texture);
  return texel != nullptr ? *static_cast<const T*>(texel) : T();
}

template <class T>
T tex2D(cudaTextureObject_t texture, float /*x*/, float /*y*/) {
  return tex1Dfetch<T>(texture, 0);
}

void surf2Dwrite(unsigned value, cudaSurfaceObject_t surface, int /*x*/, int /*y*/) {
  if (void* texel = test_driver::first_texel(surface)) *static_cast<unsigned*>(texel) = value;
}

}  // namespace

// After the definitions that stand in for nvcc's.
#include "kernels/textures.cu"

TWIN(step_texel);
TWIN(step_fetched);
TWIN(step_material);
TWIN(write_texel);
