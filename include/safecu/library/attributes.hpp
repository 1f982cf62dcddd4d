/// \file
/// Cached attribute queries.
#pragma once

#include <cstddef>
#include <safecu/device/device.hpp>
#include <safecu/launch/attribute.hpp>

namespace safecu {

namespace detail {
class KernelState;
}

/// A kernel's attributes on each device. It does not keep the library alive: once that is gone,
/// every query fails with `expired`.
///
/// Looking a kernel up by name fetches its values for the library's device; others are fetched on
/// first use. They are cached for all views of the kernel, and a set shows at once. After
/// `function()` on the kernel, or `native_handle()` on the library or one of its kernels, the
/// settable ones are fetched each time, so that a raw set shows too.
class SAFECU_API KernelAttributes {
 public:
  /// The largest block that the kernel can be launched with.
  [[nodiscard]] Result<int> max_threads_per_block(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::max_threads_per_block, device);
  }
  /// Static shared memory for a block.
  [[nodiscard]] Result<std::size_t> shared_size_bytes(DeviceChoice device = {}) const {
    return get<std::size_t>(FunctionAttribute::shared_size_bytes, device);
  }
  /// The constant memory that the user's code declares.
  [[nodiscard]] Result<std::size_t> const_size_bytes(DeviceChoice device = {}) const {
    return get<std::size_t>(FunctionAttribute::const_size_bytes, device);
  }
  /// Local memory for a thread: its stack frame and spills.
  [[nodiscard]] Result<std::size_t> local_size_bytes(DeviceChoice device = {}) const {
    return get<std::size_t>(FunctionAttribute::local_size_bytes, device);
  }
  /// Registers for a thread.
  [[nodiscard]] Result<int> num_regs(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::num_regs, device);
  }
  /// The virtual architecture that it was compiled for: 90 for compute_90.
  [[nodiscard]] Result<int> ptx_version(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::ptx_version, device);
  }
  /// The real architecture that it was compiled for: 90 for sm_90.
  [[nodiscard]] Result<int> binary_version(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::binary_version, device);
  }
  /// Whether it was compiled with `-Xptxas --dlcm=ca`.
  [[nodiscard]] Result<bool> cache_mode_ca(DeviceChoice device = {}) const {
    return get<bool>(FunctionAttribute::cache_mode_ca, device);
  }
  /// The present limit on dynamic shared memory for a block.
  [[nodiscard]] Result<std::size_t> max_dynamic_shared_size_bytes(DeviceChoice device = {}) const {
    return get<std::size_t>(FunctionAttribute::max_dynamic_shared_size_bytes, device);
  }
  /// The preferred share of on-chip memory for shared memory, in percent; -1 for no preference.
  [[nodiscard]] Result<int> preferred_shared_memory_carveout(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::preferred_shared_memory_carveout, device);
  }
  /// Whether it can only be launched in clusters.
  [[nodiscard]] Result<bool> cluster_size_must_be_set(DeviceChoice device = {}) const {
    return get<bool>(FunctionAttribute::cluster_size_must_be_set, device);
  }
  /// The width in blocks that its clusters must have, or 0.
  [[nodiscard]] Result<int> required_cluster_width(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::required_cluster_width, device);
  }
  /// The height in blocks that its clusters must have, or 0.
  [[nodiscard]] Result<int> required_cluster_height(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::required_cluster_height, device);
  }
  /// The depth in blocks that its clusters must have, or 0.
  [[nodiscard]] Result<int> required_cluster_depth(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::required_cluster_depth, device);
  }
  /// Whether its clusters may be larger than every device supports.
  [[nodiscard]] Result<bool> non_portable_cluster_size_allowed(DeviceChoice device = {}) const {
    return get<bool>(FunctionAttribute::non_portable_cluster_size_allowed, device);
  }
  /// How a cluster's blocks are placed: 0 by default, 1 to spread them, 2 to balance the load.
  [[nodiscard]] Result<int> cluster_scheduling_policy_preference(DeviceChoice device = {}) const {
    return get<int>(FunctionAttribute::cluster_scheduling_policy_preference, device);
  }

 private:
  friend detail::Access;
  friend class KernelBase;
  explicit KernelAttributes(detail::Ref<detail::KernelState> state) noexcept;

  // A hit is one load and one compare. The miss gets a Result of its own, so that the one returned
  // never has its address taken and can stay in registers.
  template <class T>
  [[gnu::always_inline]] Result<T> get(FunctionAttribute attribute, DeviceChoice device) const {
    const auto column = static_cast<std::size_t>(attribute);
    const auto ordinal = static_cast<unsigned>(device.ordinal());
    if (column < detail::attribute_count &&
        (device.is_default() || device.device() != nullptr || ordinal < device_count_)) [[likely]] {
      const detail::AttributeRow& row = device.is_default() ? *default_row_ : rows_[ordinal];
      const int value = row.values[column].load(std::memory_order_relaxed);
      if (value != detail::not_cached) [[likely]]
        return static_cast<T>(value);
    }
    return static_cast<T>(
        SAFECU_DETAIL_TRY(fetch(attribute, device.is_default(), device.ordinal())));
  }
  [[gnu::cold]] Result<int> fetch(FunctionAttribute attribute, bool by_default, int ordinal) const;

  detail::Copied<detail::KernelState> state_;
  const detail::AttributeRow* rows_;         // One for each device.
  const detail::AttributeRow* default_row_;  // Always empty, unless there is only one device.
  unsigned device_count_;
};

}  // namespace safecu
