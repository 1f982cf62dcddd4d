/// \file
/// Where memory has gone, and what lies behind an address.
#pragma once

#include <cstddef>
#include <cstdint>
#include <safecu/memory/buffer.hpp>
#include <string>

namespace safecu {

/// The allocation that an address lies in.
struct AllocationInfo {
  CUdeviceptr base = 0;                 ///< Its first byte.
  std::size_t size = 0;                 ///< Its size in bytes.
  std::size_t offset = 0;               ///< How far into it the address lies.
  MemoryKind kind = MemoryKind::plain;  ///< Its kind.
  int device_ordinal = 0;               ///< The ordinal of the device it was allocated through.
};

/// The allocation behind any address in it, whoever made it. Freed memory and ordinary host memory
/// are `not_found`.
[[nodiscard]] SAFECU_API Result<AllocationInfo> allocation_info(CUdeviceptr address);

/// The same for a pointer.
[[nodiscard]] inline Result<AllocationInfo> allocation_info(const void* address) {
  return allocation_info(reinterpret_cast<CUdeviceptr>(address));
}

/// What a device's memory is used for. `used_bytes` is the sum of `pools.reserved_bytes`,
/// `plain_buffer_bytes`, `virtual_buffer_bytes`, `graph_bytes`, the two estimates and
/// `other_bytes`, unless the estimates overshoot, which leaves `other_bytes` at zero.
struct MemoryReport {
  std::size_t total_bytes = 0;  ///< What the device has.
  std::size_t used_bytes = 0;   ///< In use by all processes.

  std::size_t buffer_count = 0;        ///< safecu's pool and plain allocations not yet freed.
  std::size_t pool_buffer_bytes = 0;   ///< Those from pools; they are part of `pools.used_bytes`.
  std::size_t plain_buffer_bytes = 0;  ///< The plain ones.

  MemoryPoolStatistics pools{};  ///< Summed over the current pool and every other of device memory.
  std::size_t graph_bytes = 0;   ///< Reserved for the allocation nodes of graphs.

  /// The stack limit times the threads that can be resident.
  std::uint64_t estimated_local_bytes = 0;
  /// The heap limit. The driver takes it only once a kernel that calls `malloc` is loaded.
  std::size_t estimated_heap_bytes = 0;

  std::size_t other_bytes = 0;  ///< The context, code, other libraries and other processes.

  std::size_t virtual_buffer_bytes = 0;  ///< The chunks of `VirtualBuffer`s, each counted once.

  // These are no parts of that sum.
  std::size_t pinned_buffer_bytes = 0;    ///< What safecu has allocated or pinned for this device.
  std::size_t managed_buffer_bytes = 0;   ///< Wherever their pages are.
  std::size_t imported_buffer_bytes = 0;  ///< What other processes share, for each import.
  std::size_t resource_buffer_bytes = 0;  ///< From an `unsafe::MemoryResource`.
};

/// Measures `device` now.
[[nodiscard]] SAFECU_API Result<MemoryReport> memory_report(const Device& device);

/// The report as aligned lines, with the estimates marked.
SAFECU_API std::string to_string(const MemoryReport& report);

/// The enumerator's name, such as "pinned".
SAFECU_API std::string_view to_string(MemoryKind kind) noexcept;

/// What the allocate nodes of all graphs have taken on `device`. Memory counts as used while it is
/// mapped to a graph, which a free node does not end.
[[nodiscard]] SAFECU_API Result<MemoryPoolStatistics> graph_memory_statistics(const Device& device);

/// Starts both of its peaks afresh.
[[nodiscard]] SAFECU_API Result<void> reset_graph_memory_peaks(const Device& device);

/// Returns to the device the memory that the driver keeps for graphs which are not running.
[[nodiscard]] SAFECU_API Result<void> trim_graph_memory(const Device& device);

}  // namespace safecu
