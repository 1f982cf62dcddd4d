/// \file
/// The kinds of memory, and the places where it can be.
#pragma once

#include <safecu/device/device.hpp>

namespace safecu {

/// What kind of memory an address lies in.
enum class MemoryKind {
  plain,           ///< Device memory outside any pool; a library's globals too.
  pool,            ///< Device memory from a pool.
  pinned,          ///< Page-locked host memory.
  managed,         ///< Memory that migrates between host and devices.
  virtual_memory,  ///< The device memory of a `VirtualBuffer`.
};

/// A device, the host or one of the host's NUMA nodes. By default it names no place.
struct MemoryLocation {
  /// What `id` counts.
  enum class Type {
    none = CU_MEM_LOCATION_TYPE_INVALID,         ///< No place.
    device = CU_MEM_LOCATION_TYPE_DEVICE,        ///< `id` is a device's ordinal.
    host = CU_MEM_LOCATION_TYPE_HOST,            ///< Any of the host's memory; `id` is 0.
    host_numa = CU_MEM_LOCATION_TYPE_HOST_NUMA,  ///< `id` is a NUMA node.
    /// The NUMA node of the thread that makes the call; `id` is 0.
    host_numa_current = CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT,
  };

  Type type = Type::none;  ///< The kind of place.
  int id = 0;              ///< Which one.

  /// The memory of `device`.
  static MemoryLocation of(const Device& device) noexcept {
    return {Type::device, device.ordinal()};
  }
  /// Any of the host's memory.
  static constexpr MemoryLocation host() noexcept { return {Type::host, 0}; }
  /// One NUMA node of the host. A machine without NUMA has node 0.
  static constexpr MemoryLocation host_numa(int node) noexcept { return {Type::host_numa, node}; }

  /// Compares both fields.
  friend constexpr bool operator==(MemoryLocation, MemoryLocation) = default;
};

}  // namespace safecu
