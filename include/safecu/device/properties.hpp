/// \file
/// The attributes of a device.
#pragma once

#include <cstddef>
#include <safecu/device/device.hpp>
#include <string_view>
#include <vector>

namespace safecu {

/// The driver's `CU_DEVICE_ATTRIBUTE_*`, in lower case and without the prefix. `attributes.inc`
/// lists them.
enum class DeviceAttribute {
/// \cond
#define SAFECU_DEVICE_ATTRIBUTE(name, number, Type) name = (number),
#include <safecu/device/attributes.inc>
#undef SAFECU_DEVICE_ATTRIBUTE
  /// \endcond
};

/// The enumerator's name, such as "warp_size".
SAFECU_API std::string_view to_string(DeviceAttribute attribute) noexcept;

/// One attribute with its value.
struct DeviceAttributeValue {
  DeviceAttribute attribute{};  ///< Which.
  std::string_view name;        ///< Its name, which lives as long as the program.
  int value = 0;                ///< Its value.
};

/// A device's attributes. Each `DeviceAttribute` has a query of the same name, such as
/// `multiprocessor_count()`, whose `Result` holds a `bool` for a flag, a `std::size_t` for bytes
/// and an `int` otherwise. Nothing is cached, as some values change. A few, such as `clock_rate`,
/// are slow. One that the driver is too old for is `not_supported`.
class SAFECU_API DeviceProperties {
 public:
  /// One attribute as the driver gives it.
  [[nodiscard]] Result<int> attribute(DeviceAttribute which) const;

  /// Every attribute that the driver knows, the slow ones included.
  [[nodiscard]] Result<std::vector<DeviceAttributeValue>> list() const;

/// \cond
#define SAFECU_DEVICE_ATTRIBUTE(name, number, Type) \
  [[nodiscard]] Result<Type> name() const { return typed<Type>(DeviceAttribute::name); }
#include <safecu/device/attributes.inc>
#undef SAFECU_DEVICE_ATTRIBUTE
  /// \endcond

 private:
  friend Device;
  explicit DeviceProperties(int ordinal) noexcept : ordinal_(ordinal) {}

  template <class T>
  Result<T> typed(DeviceAttribute which) const {
    return static_cast<T>(SAFECU_DETAIL_TRY(attribute(which)));
  }

  int ordinal_;
};

}  // namespace safecu
