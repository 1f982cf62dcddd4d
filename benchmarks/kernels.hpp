// What kernels.cu shares with the host.
#pragma once

template <int Count>
struct PointerTable {
  const unsigned* values[Count];  // NOLINT(modernize-avoid-c-arrays): device code indexes it.
};
