/// \file
/// The attributes of a kernel on a device.
#pragma once

#include <atomic>
#include <climits>
#include <cstddef>
#include <safecu/core/macros.hpp>
#include <string_view>

namespace safecu {

struct KernelParamInfo;

/// The attributes of a kernel, with the driver's numbers. `KernelAttributes` describes each.
enum class FunctionAttribute {
  max_threads_per_block,                 ///< Read-only.
  shared_size_bytes,                     ///< Read-only.
  const_size_bytes,                      ///< Read-only.
  local_size_bytes,                      ///< Read-only.
  num_regs,                              ///< Read-only.
  ptx_version,                           ///< Read-only.
  binary_version,                        ///< Read-only.
  cache_mode_ca,                         ///< Read-only.
  max_dynamic_shared_size_bytes,         ///< From 0 to what the static share leaves.
  preferred_shared_memory_carveout,      ///< A percentage, or -1.
  cluster_size_must_be_set,              ///< Read-only.
  required_cluster_width,                ///< Settable, unless fixed at compile time.
  required_cluster_height,               ///< Settable, unless fixed at compile time.
  required_cluster_depth,                ///< Settable, unless fixed at compile time.
  non_portable_cluster_size_allowed,     ///< 0 or 1.
  cluster_scheduling_policy_preference,  ///< 0, 1 or 2.
};

/// The enumerator's name, such as "num_regs".
SAFECU_API std::string_view to_string(FunctionAttribute attribute) noexcept;

namespace detail {

inline constexpr std::size_t attribute_count = 16;
inline constexpr int not_cached = INT_MIN;

/// One kernel's cached attributes on one device, in one cache line.
struct alignas(64) AttributeRow {
  std::atomic<int> values[attribute_count];  // NOLINT(modernize-avoid-c-arrays)
};

/// A kernel's parameters for the inline query. `count` is 0 until they are read, and after expiry.
struct ParamCache {
  std::atomic<std::size_t> count{0};
  const KernelParamInfo* params = nullptr;
};

}  // namespace detail
}  // namespace safecu
