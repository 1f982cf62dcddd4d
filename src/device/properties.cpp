#include <algorithm>
#include <array>
#include <safecu/device/properties.hpp>

#include "driver/check.hpp"

namespace safecu {

using namespace detail;

namespace {

constexpr auto known_attributes = std::to_array<DeviceAttributeValue>({
#define SAFECU_DEVICE_ATTRIBUTE(name, number, Type) {DeviceAttribute::name, #name},
#include <safecu/device/attributes.inc>
#undef SAFECU_DEVICE_ATTRIBUTE
});

const DeviceAttributeValue* find(DeviceAttribute attribute) {
  const auto* found =
      std::ranges::lower_bound(known_attributes, attribute, {}, &DeviceAttributeValue::attribute);
  return found != known_attributes.end() && found->attribute == attribute ? found : nullptr;
}

}  // namespace

std::string_view to_string(DeviceAttribute attribute) noexcept {
  const DeviceAttributeValue* known = find(attribute);
  return known != nullptr ? known->name : "unknown";
}

Result<int> DeviceProperties::attribute(DeviceAttribute which) const {
  SAFECU_TRY(may_call_driver());
  const DeviceAttributeValue* known = find(which);
  if (known == nullptr) {
    return fail(Errc::invalid_argument, static_cast<int>(which), " is not a DeviceAttribute");
  }
  int value = 0;
  const CUresult result =
      api().DeviceGetAttribute(&value, static_cast<CUdevice_attribute>(which), ordinal_);
  if (result == CUDA_ERROR_INVALID_VALUE) {
    return Failure(Status(Errc::not_supported,
                          text("reading ", known->name, ": the driver, for CUDA ",
                               version_text(api().version), ", does not know that attribute"),
                          result));
  }
  SAFECU_TRY(check(result, "reading ", known->name, " of device ", ordinal_));
  return value;
}

Result<std::vector<DeviceAttributeValue>> DeviceProperties::list() const {
  std::vector<DeviceAttributeValue> values;
  for (const DeviceAttributeValue& known : known_attributes) {
    Result<int> value = attribute(known.attribute);
    if (!value && value.error().code() == Errc::not_supported) continue;
    const int number = SAFECU_TRY(std::move(value));
    values.push_back({known.attribute, known.name, number});
  }
  return values;
}

}  // namespace safecu
