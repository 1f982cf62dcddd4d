// What textures.cpp and its kernels share.
#pragma once

#include <cuda.h>

struct Layer {
  CUtexObject image;
  float gain;
};
