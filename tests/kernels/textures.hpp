// The types that the kernels of textures.cu take.
#pragma once

#include "types.hpp"

namespace kernels {

struct Material {
  unsigned long long term;
  unsigned long long texture;
};

/// Which of CUDA's functions reads a texture.
enum class Lookup { line, plane, volume, level, index };

/// For `Lookup::level`, `z` is the level.
struct Point {
  float x = 0;
  float y = 0;
  float z = 0;
};

}  // namespace kernels
