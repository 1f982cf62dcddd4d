// A device's limits on arrays and textures, beyond which the driver says only "invalid value".
#pragma once

#include <safecu/device/properties.hpp>
#include <safecu/texture/array.hpp>

#include "resource/context.hpp"

namespace safecu::detail {

/// The limits on the width, the height and the depth, as far as the rank goes.
using ExtentLimits = std::array<DeviceAttribute, 3>;

[[nodiscard]] Result<std::size_t> read_limit(const Ref<Context>& context, DeviceAttribute limit);

/// These fail with `out_of_range`, the numbers and the limit's name.
[[nodiscard]] Result<void> check_at_most(const Ref<Context>& context, const char* what,
                                         std::size_t value, DeviceAttribute limit);
[[nodiscard]] Result<void> check_extents(const Ref<Context>& context, const ArrayShape& shape,
                                         const ExtentLimits& limits);
[[nodiscard]] Result<void> check_array_shape(const Ref<Context>& context,
                                             const OpaqueArrayOptions& options, bool is_mipmap);

}  // namespace safecu::detail
