#include "textures.hpp"

// One thread for each pixel of the target, which is twice as wide and high as the source.
extern "C" __global__ void enlarge(cudaTextureObject_t source, cudaSurfaceObject_t target) {
  const float x = (threadIdx.x + 0.5F) / 2;
  const float y = (threadIdx.y + 0.5F) / 2;
  surf2Dwrite(tex2D<float>(source, x, y), target, threadIdx.x * sizeof(float), threadIdx.y);
}

extern "C" __global__ void brighten(Layer layer, float* out) {
  const float pixel = tex2D<float>(layer.image, threadIdx.x + 0.5F, threadIdx.y + 0.5F);
  out[threadIdx.y * blockDim.x + threadIdx.x] = pixel * layer.gain;
}
