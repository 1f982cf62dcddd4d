// The check edits this, to see the kernels built again.
#pragma once

inline constexpr int table_size = 4;
