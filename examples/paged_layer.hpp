// What paged_layer shares with its kernel.
#pragma once

struct GatherParams {
  const float* const* blocks;  // A table, in device memory, of each block's address.
  float* out;
  int block_size;
};
