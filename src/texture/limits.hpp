// What a device allows of arrays and of textures over ordinary memory. The driver says only
// "invalid value" for each.
#pragma once

#include <safecu/view/strided.hpp>

#include "resource/context.hpp"
#include "texture/element_format.hpp"

namespace safecu::detail {

[[nodiscard]] Result<void> check_array_shape(const Ref<Context>& context,
                                             const OpaqueArrayOptions& options, bool is_mipmap);

/// A description that has only its type.
CUDA_RESOURCE_DESC empty_resource(CUresourcetype type);
/// These check live memory, and describe it to the driver.
[[nodiscard]] Result<CUDA_RESOURCE_DESC> linear_resource(const Bytes& memory,
                                                         const ElementFormat& element);
[[nodiscard]] Result<CUDA_RESOURCE_DESC> pitched_resource(const Strided& view,
                                                          const ElementFormat& element);

}  // namespace safecu::detail
