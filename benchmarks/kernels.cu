// Kernels so short that only the host's cost shows. Their sum proves that each update arrived.

extern "C" __global__ void accumulate_value(unsigned* total, unsigned value) { *total += value; }

extern "C" __global__ void accumulate_from(unsigned* total, const unsigned* value) {
  *total += *value;
}

// Many kernels in one library, so that one load gives many first queries.
#define SPARE(name) \
  extern "C" __global__ void name(unsigned* out) { *out = 1; }
#define FOUR_SPARES(name) SPARE(name##0) SPARE(name##1) SPARE(name##2) SPARE(name##3)
FOUR_SPARES(spare_a)
FOUR_SPARES(spare_b)
FOUR_SPARES(spare_c)
FOUR_SPARES(spare_d)
