/// \file
/// A GPU and the context that safecu uses on it.
#pragma once

#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <safecu/core/result.hpp>
#include <safecu/detail/ref.hpp>
#include <string>
#include <vector>

namespace safecu {

namespace detail {
class Context;
}
class DeviceProperties;

/// A GPU architecture: {9, 0} is sm_90.
struct ComputeCapability {
  int major = 0;  ///< The generation.
  int minor = 0;  ///< The revision within it.

  /// Orders by age.
  friend constexpr auto operator<=>(ComputeCapability, ComputeCapability) = default;
};

/// A device's memory as the driver sees it, other processes' use included.
struct MemoryInfo {
  std::size_t free_bytes = 0;   ///< What could still be allocated.
  std::size_t total_bytes = 0;  ///< What the device has.
};

/// The resource limits of a context.
enum class ContextLimit {
  stack_size = CU_LIMIT_STACK_SIZE,              ///< Local memory reserved a thread, in bytes.
  printf_fifo_size = CU_LIMIT_PRINTF_FIFO_SIZE,  ///< The buffer of device-side `printf`, in bytes.
  malloc_heap_size = CU_LIMIT_MALLOC_HEAP_SIZE,  ///< The heap of device-side `malloc`, in bytes.
};

/// How to split on-chip memory between the L1 cache and shared memory. It is only a preference.
enum class FunctionCache {
  prefer_none = CU_FUNC_CACHE_PREFER_NONE,      ///< Let the driver choose.
  prefer_shared = CU_FUNC_CACHE_PREFER_SHARED,  ///< More shared memory.
  prefer_l1 = CU_FUNC_CACHE_PREFER_L1,          ///< More L1 cache.
  prefer_equal = CU_FUNC_CACHE_PREFER_EQUAL,    ///< The same of each.
};

/// The newest CUDA version that the driver supports: 13000 for 13.0, 12040 for 12.4.
[[nodiscard]] SAFECU_API Result<int> driver_version();

/// A GPU. Copies share its context and keep it alive: the primary one, which the CUDA runtime uses
/// too, or one from `unsafe::borrow_context`.
class SAFECU_API Device {
 public:
  /// Opens the driver if need be, and retains the device's primary context without making it
  /// current. Fails with `no_driver`, `no_device` or `out_of_range`.
  [[nodiscard]] static Result<Device> open(int ordinal);

  /// Opens the device of the thread's current context, which `cudaSetDevice` chooses, or else
  /// device 0.
  [[nodiscard]] static Result<Device> current();

  /// Opens every GPU, which gives each a context.
  [[nodiscard]] static Result<std::vector<Device>> all();

  /// The number of GPUs. Fails with `no_driver` or `no_device`, so it is never zero.
  [[nodiscard]] static Result<int> count();

  /// The device's number, from 0.
  int ordinal() const noexcept { return ordinal_; }

  /// The device's architecture.
  ComputeCapability compute_capability() const noexcept;

  /// The product name.
  [[nodiscard]] Result<std::string> name() const;

  /// The UUID as 32 hexadecimal digits in groups of 8-4-4-4-12.
  [[nodiscard]] Result<std::string> uuid() const;

  /// The PCI address, as domain:bus:device.function.
  [[nodiscard]] Result<std::string> pci_bus_id() const;

  /// Every device attribute. Nothing is queried until it is asked for.
  DeviceProperties properties() const noexcept;

  /// Free and total memory at this moment.
  [[nodiscard]] Result<MemoryInfo> memory_info() const;

  /// The current value of a limit.
  [[nodiscard]] Result<std::size_t> limit(ContextLimit which) const;

  /// Sets a limit, which the driver may round. It may wait for running kernels. The heap and the
  /// printf buffer are fixed once a kernel has used them.
  [[nodiscard]] Result<void> set_limit(ContextLimit which, std::size_t value) const;

  /// The cache preference for kernels that have none of their own.
  [[nodiscard]] Result<FunctionCache> cache_config() const;

  /// Sets the cache preference for kernels that have none of their own.
  [[nodiscard]] Result<void> set_cache_config(FunctionCache config) const;

  /// Whether this device is able to address `peer`'s memory.
  [[nodiscard]] Result<bool> can_access_peer(const Device& peer) const;

  /// Lets this device's kernels use `peer`'s plain buffers and those from its current pool, for as
  /// long as both contexts live. Call it again if other code changes the current pool. Fails with
  /// `not_supported` where the hardware cannot.
  [[nodiscard]] Result<void> enable_peer_access(const Device& peer) const;

  /// Makes the context current on this thread, for raw CUDA calls; safecu's own never need it. The
  /// thread keeps the context alive until it exits or calls this on another device.
  [[nodiscard]] Result<void> set_current() const;

  /// Waits for all work in the context, then releases what was dropped. Reports failed host
  /// callbacks. Refused with `invalid_state` while one of the context's `Stream`s is capturing.
  [[nodiscard]] Result<void> sync() const;

  /// The context.
  CUcontext native_handle() const noexcept;

  /// Whether both use the same context.
  friend bool operator==(const Device& left, const Device& right) noexcept {
    return left.state_.shared() == right.state_.shared();
  }

 private:
  friend detail::Access;
  explicit Device(detail::Ref<detail::Context> context) noexcept;

  detail::Copied<detail::Context> state_;
  int ordinal_;
};

/// The last argument of a per-device call: a `Device`, an ordinal or nothing. Nothing means the
/// device of the thread's current context at that call, else the one that the library was loaded
/// through. It refers to its `Device`, so use it only as a parameter.
class DeviceChoice {
 public:
  /// The default device.
  constexpr DeviceChoice() noexcept = default;

  /// That device.
  DeviceChoice(const Device& device SAFECU_LIFETIMEBOUND) noexcept
      : device_(&device), ordinal_(device.ordinal()), kind_(Kind::device) {}

  /// The device with that ordinal; a wrong one is `out_of_range`.
  template <std::integral Ordinal>
  constexpr DeviceChoice(Ordinal ordinal) noexcept
      : ordinal_(std::in_range<int>(ordinal) ? static_cast<int>(ordinal) : INT32_MAX),
        kind_(Kind::ordinal) {}

  /// Whether nothing was given.
  constexpr bool is_default() const noexcept { return kind_ == Kind::none; }

  /// The `Device` that was given, or null.
  constexpr const Device* device() const noexcept {
    return kind_ == Kind::device ? device_ : nullptr;
  }

  /// The ordinal, unless `is_default()`.
  constexpr int ordinal() const noexcept { return ordinal_; }

 private:
  enum class Kind { none, device, ordinal };

  const Device* device_ = nullptr;
  int ordinal_ = 0;
  Kind kind_ = Kind::none;
};

}  // namespace safecu
