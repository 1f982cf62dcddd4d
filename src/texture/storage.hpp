// Checking what a texture or surface object is made over, and describing it to the driver.
#pragma once

#include <safecu/texture/mipmapped_array.hpp>
#include <safecu/view/strided.hpp>

#include "texture/element_format.hpp"

namespace safecu::detail {

[[nodiscard]] Result<CUDA_RESOURCE_DESC> array_resource(const ArrayState& array);
[[nodiscard]] Result<CUDA_RESOURCE_DESC> mipmap_resource(const MipmapState& mipmap);

/// The memory of these two must not have been moved from.
[[nodiscard]] Result<CUDA_RESOURCE_DESC> linear_resource(const Bytes& memory,
                                                         const ElementFormat& element);
[[nodiscard]] Result<CUDA_RESOURCE_DESC> pitched_resource(const Strided& view,
                                                          const ElementFormat& element);

}  // namespace safecu::detail
