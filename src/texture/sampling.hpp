// The rules for a texture's options, most of which the driver would bend in silence.
#pragma once

#include <safecu/texture/texture_object.hpp>

#include "texture/element_format.hpp"

namespace safecu::detail {

/// Checks `options` for storage of that kind, rank and format, and puts them in the driver's form.
[[nodiscard]] Result<CUDA_TEXTURE_DESC> native_sampling(const TextureObjectOptions& options,
                                                        CUresourcetype storage, std::size_t rank,
                                                        const ElementFormat& element);

}  // namespace safecu::detail
