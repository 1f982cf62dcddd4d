// The native pools behind MemoryPool, which are reused instead of destroyed.
//
// Driver 580's thread for host callbacks can use a pool for a moment after cuMemPoolDestroy, even
// one whose frees have all ended, and then crashes or hangs. No call waits for that thread. So a
// dropped pool is emptied and kept for the next MemoryPool.
#pragma once

#include <safecu/memory/kind.hpp>

#include "driver/check.hpp"

namespace safecu::detail {

/// What a native pool is made with, and keeps for life.
struct PoolShape {
  int ordinal = 0;
  std::size_t max_size = 0;
  MemoryKind kind = MemoryKind::pool;
  MemoryLocation location{};  ///< Unused for device memory.
  bool ipc_enabled = false;

  friend bool operator==(const PoolShape&, const PoolShape&) = default;
};

/// An empty pool, whose peaks may be those of an earlier owner. A context must be current.
[[nodiscard]] Result<CUmemoryPool> obtain_pool(const PoolShape& shape);

/// Takes back a trimmed pool without `ipc_enabled`. One that is not `reusable` is only kept until
/// it is safe to destroy.
void retire_pool(CUmemoryPool pool, const PoolShape& shape, bool reusable);

}  // namespace safecu::detail
