// The memory that pools hold while no buffer uses it.
#pragma once

#include "driver/check.hpp"

namespace safecu::detail {

// At each synchronization, a pool returns to the device what it holds beyond its release threshold.
// The driver's is 0, which makes a loop that allocates and synchronizes 40 times slower. So safecu
// keeps the threshold of each device's default pool a fixed share above the memory in use, until it
// finds that somebody else has set it.

/// The idle memory that a default pool keeps, as a fraction of its device's memory.
inline constexpr std::size_t idle_share = 16;
/// How far one thread's pool memory may grow or shrink before it calls `follow_pool_use`.
inline constexpr std::int64_t pool_use_step = std::int64_t{128} << 20;

// Each context that allocates from pools calls these once, with itself current and captures
// relaxed.
[[nodiscard]] Result<void> begin_keeping_pool_memory(int ordinal);
[[nodiscard]] CUresult end_keeping_pool_memory(int ordinal);

/// Moves the threshold to where the memory now in use puts it.
void follow_pool_use(int ordinal) noexcept;

/// Sets the threshold of any pool for the user. safecu leaves it alone from then on.
[[nodiscard]] CUresult set_users_threshold(CUmemoryPool pool, int ordinal, std::size_t bytes);

/// Returns to the devices what default pools hold because of safecu's threshold.
[[nodiscard]] Result<void> return_kept_pool_memory();

// For the pools that safecu creates, from then until just before they are destroyed.
void add_known_pool(CUmemoryPool pool, int ordinal);
void remove_known_pool(CUmemoryPool pool, int ordinal);

/// Returns the idle memory of the device's default, current and known pools, whatever their
/// thresholds. It needs a relaxed scope.
void trim_all_pools(int ordinal);

}  // namespace safecu::detail
