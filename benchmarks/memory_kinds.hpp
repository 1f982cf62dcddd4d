// Growing a virtual buffer, and allocating from a pool of pinned memory.
#pragma once

#include "comparison.hpp"

namespace bench {

void add_memory_kinds(Comparisons& all);

}  // namespace bench
