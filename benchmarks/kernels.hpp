// What kernels.cu shares with the host.
#pragma once

/// What a real kernel takes: 256 bytes, with 8 pointers among sizes and scales.
struct LayerParams {
  unsigned* total;
  const unsigned* inputs[7];  // NOLINT(modernize-avoid-c-arrays): device code indexes it.
  int sizes[32];              // NOLINT(modernize-avoid-c-arrays)
  float scales[16];           // NOLINT(modernize-avoid-c-arrays)
};
static_assert(sizeof(LayerParams) == 256);

template <int Count>
struct PointerTable {
  const unsigned* values[Count];  // NOLINT(modernize-avoid-c-arrays): device code indexes it.
};
