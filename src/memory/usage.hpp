// How much device memory safecu's own buffers take.
#pragma once

#include <cstdint>
#include <safecu/memory/query.hpp>

namespace safecu::detail {

struct Usage {
  std::size_t count = 0;
  std::size_t pool_bytes = 0;
  std::size_t plain_bytes = 0;
};

/// It may or may not include what other threads are allocating or freeing meanwhile.
Usage usage_on(int ordinal);

/// `sign` is 1 for an allocation and -1 for its release, which may be on another thread.
void count_usage(int ordinal, MemoryKind kind, std::size_t bytes, int sign);

}  // namespace safecu::detail
