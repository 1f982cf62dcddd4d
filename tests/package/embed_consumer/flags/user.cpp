#include "kernels.fatbin.h"
#include "needs-flags.fatbin.h"

static_assert(sizeof kernels_fatbin > sizeof needs_flags_fatbin);
