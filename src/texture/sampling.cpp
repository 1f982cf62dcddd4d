#include "texture/sampling.hpp"

#include <algorithm>
#include <cmath>

namespace safecu::detail {
namespace {

bool gives_integers(const TextureObjectOptions& options, const ElementFormat& element) {
  return !element.is_float && options.read_mode == ReadModeType::element_type;
}

Result<void> check_sampling_ranges(const TextureObjectOptions& options) {
  for (const AddressModeType mode : options.address_mode.axes) {
    SAFECU_TRY(check_option("address_mode", mode, AddressModeType::border));
  }
  SAFECU_TRY(check_option("filter_mode", options.filter_mode, FilterModeType::linear));
  SAFECU_TRY(check_option("read_mode", options.read_mode, ReadModeType::normalized_float));
  SAFECU_TRY(
      check_option("mipmap_filter_mode", options.mipmap_filter_mode, FilterModeType::linear));
  if (options.max_anisotropy < 0 || options.max_anisotropy > 16) {
    return fail(Errc::out_of_range, "max_anisotropy is ", options.max_anisotropy,
                ", and must be 0 to 16");
  }
  if (!std::isfinite(options.mipmap_level_bias)) {
    return fail(Errc::out_of_range, "mipmap_level_bias is ",
                std::to_string(options.mipmap_level_bias), ", and must be finite");
  }
  const float first = options.min_mipmap_level_clamp;
  const float last = options.max_mipmap_level_clamp;
  if (first >= 0 && first <= last && std::isfinite(last)) return {};
  return fail(Errc::out_of_range, "min_mipmap_level_clamp is ", std::to_string(first),
              " and max_mipmap_level_clamp ", std::to_string(last),
              ", and they must be finite, at least 0 and in that order");
}

Result<void> check_conversion(const TextureObjectOptions& options, const ElementFormat& element) {
  const bool normalizes = options.read_mode == ReadModeType::normalized_float;
  if (normalizes && (element.is_float || element.channel_bytes == 4)) {
    return fail(Errc::invalid_argument,
                "read_mode normalized_float is for integers of 8 or 16 bits, not ", element.name);
  }
  if (options.srgb && (!normalizes || element.native != CU_AD_FORMAT_UNSIGNED_INT8)) {
    return fail(Errc::invalid_argument, "srgb is for uint8 that is read as normalized_float, not ",
                element.name, normalizes ? "" : " as element_type");
  }
  if (!gives_integers(options, element)) return {};
  const auto needs_floats = [&](const char* option) {
    return fail(Errc::invalid_argument, option, " needs floats, and ", element.name,
                " is read as integers",
                element.channel_bytes < 4 ? " (set read_mode to normalized_float)" : "");
  };
  if (options.filter_mode == FilterModeType::linear) return needs_floats("a linear filter_mode");
  if (options.mipmap_filter_mode == FilterModeType::linear) {
    return needs_floats("a linear mipmap_filter_mode");
  }
  if (options.border_color != std::array<float, 4>{}) return needs_floats("a border_color");
  return {};
}

Result<void> check_addressing(const TextureObjectOptions& options, CUresourcetype storage) {
  const auto& axes = options.address_mode.axes;
  if (storage == CU_RESOURCE_TYPE_LINEAR &&
      (axes != AddressModes().axes || options.filter_mode != FilterModeType::point ||
       options.normalized_coords)) {
    return fail(Errc::invalid_argument,
                "linear memory is read by index, so it takes no address_mode, filter_mode or "
                "normalized_coords (use an array, or from_pitch2d)");
  }
  if (options.normalized_coords) return {};
  if (storage == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
    return fail(Errc::invalid_argument, "a mipmap needs normalized_coords");
  }
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis] != AddressModeType::wrap && axes[axis] != AddressModeType::mirror) continue;
    return fail(Errc::invalid_argument, "the address_mode of axis ", axis, " is ",
                axes[axis] == AddressModeType::wrap ? "wrap" : "mirror",
                ", which needs normalized_coords");
  }
  return {};
}

}  // namespace

Result<CUDA_TEXTURE_DESC> native_sampling(const TextureObjectOptions& options,
                                          CUresourcetype storage, std::size_t rank,
                                          const ElementFormat& element) {
  SAFECU_TRY(check_sampling_ranges(options));
  SAFECU_TRY(check_conversion(options, element));
  SAFECU_TRY(check_addressing(options, storage));

  CUDA_TEXTURE_DESC native{};
  // The GPU may read a line as a plane of one row, and would then blend in a border above it.
  std::ranges::fill(native.addressMode, CU_TR_ADDRESS_MODE_CLAMP);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    native.addressMode[axis] = static_cast<CUaddress_mode>(options.address_mode.axes[axis]);
  }
  native.filterMode = static_cast<CUfilter_mode>(options.filter_mode);
  if (gives_integers(options, element)) native.flags |= CU_TRSF_READ_AS_INTEGER;
  if (options.normalized_coords) native.flags |= CU_TRSF_NORMALIZED_COORDINATES;
  if (options.srgb) native.flags |= CU_TRSF_SRGB;
  if (options.disable_trilinear_optimization) {
    native.flags |= CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION;
  }
  native.maxAnisotropy = static_cast<unsigned>(options.max_anisotropy);
  native.mipmapFilterMode = static_cast<CUfilter_mode>(options.mipmap_filter_mode);
  native.mipmapLevelBias = options.mipmap_level_bias;
  native.minMipmapLevelClamp = options.min_mipmap_level_clamp;
  native.maxMipmapLevelClamp = options.max_mipmap_level_clamp;
  std::ranges::copy(options.border_color, native.borderColor);
  return native;
}

}  // namespace safecu::detail
