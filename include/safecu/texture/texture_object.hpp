/// \file
/// Texture objects, through which kernels read with filtering, addressing and conversion.
#pragma once

#include <safecu/texture/mipmapped_array.hpp>
#include <safecu/view/strided.hpp>

namespace safecu {

/// What a coordinate outside the texture reads. The values are the driver's.
enum class AddressModeType {
  wrap,    ///< The texture repeats. It needs `normalized_coords`.
  clamp,   ///< The nearest element.
  mirror,  ///< It repeats, reversed every other time. It needs `normalized_coords`.
  border,  ///< `border_color`.
};

/// One `AddressModeType` for all axes, or `{x, y}` or `{x, y, z}`.
struct AddressModes {
  /// The same for all.
  constexpr AddressModes(AddressModeType all = AddressModeType::clamp) noexcept
      : axes{all, all, all} {}
  /// One for each.
  constexpr AddressModes(AddressModeType x, AddressModeType y,
                         AddressModeType z = AddressModeType::clamp) noexcept
      : axes{x, y, z} {}

  std::array<AddressModeType, 3> axes;  ///< Along the width, the height and the depth.
};

/// What a coordinate between elements, or between levels, reads. The values are the driver's.
enum class FilterModeType {
  point,   ///< The nearest.
  linear,  ///< A blend of the neighbours, with weights of 8 fractional bits. It gives only floats.
};

/// How integer channels reach the kernel.
enum class ReadModeType {
  element_type,      ///< As they are.
  normalized_float,  ///< As floats from 0 to 1, or from -1 if signed. Only for 8 and 16 bits.
};

/// How a texture is read.
struct TextureObjectOptions {
  AddressModes address_mode{};                          ///< Outside the texture.
  FilterModeType filter_mode = FilterModeType::point;   ///< Between elements.
  ReadModeType read_mode = ReadModeType::element_type;  ///< For integers.
  bool normalized_coords = false;  ///< Coordinates run from 0 to 1. A mipmap needs this.
  bool srgb = false;               ///< Decodes `uint8` colors that are read as `normalized_float`.
  bool disable_trilinear_optimization = false;  ///< Blends levels even when one is very near.
  int max_anisotropy = 0;                       ///< Up to 16; 0 and 1 turn it off.
  FilterModeType mipmap_filter_mode = FilterModeType::point;  ///< Between levels.
  float mipmap_level_bias = 0;                                ///< Added to a computed level.
  float min_mipmap_level_clamp = 0;                           ///< The first level that is read.
  float max_mipmap_level_clamp = 0;     ///< The last, so by default only level 0 is read.
  std::array<float, 4> border_color{};  ///< By channel. Only for what is read as floats.
};

class TextureObject;

namespace detail {

template <>
inline constexpr bool is_uses<TextureObject> = true;
template <>
inline constexpr std::size_t opaque_parts<TextureObject> = 2;

}  // namespace detail

/// A kernel argument for a parameter of type `cudaTextureObject_t`, which counts as a read of its
/// storage and keeps that alive. It belongs to the storage's device. Copies of the handle share the
/// object, whose release blocks: see `set_release_when_idle`.
///
///     auto texture = SAFECU_TRY(cu::TextureObject::from_opaque_array(
///         image, {.filter_mode = cu::FilterModeType::linear}));
///     SAFECU_TRY(resize.launch(stream, config, texture, out));
///
/// Options that the driver would ignore or misread are `invalid_argument`.
class SAFECU_API TextureObject {
 public:
  /// For `tex1D`, `tex2D` or `tex3D`, by the array's rank.
  [[nodiscard]] static Result<TextureObject> from_opaque_array(
      const OpaqueArray& array, const TextureObjectOptions& options = {});

  /// For `tex2DLod` and its kin. Set `normalized_coords` and `max_mipmap_level_clamp`.
  [[nodiscard]] static Result<TextureObject> from_mipmapped_array(
      const MipmappedArray& mipmap, const TextureObjectOptions& options);

  /// For `tex1Dfetch`, which takes an index, so there is no filtering or addressing. `memory`
  /// starts at a multiple of the device's `texture_alignment`, and `T` is a channel, a whole
  /// element or a byte.
  template <class T>
  [[nodiscard]] static Result<TextureObject> from_linear(const BufferSlice<T>& memory,
                                                         ArrayFormatType format, int num_channels,
                                                         const TextureObjectOptions& options = {}) {
    return from_bytes(detail::Access::state(memory), detail::StoredType::of<T>(), format,
                      num_channels, options);
  }

  /// For `tex2D`, over a view of shape `{rows, columns}` whose rows are contiguous. It starts as
  /// for `from_linear`, and its rows are a multiple of `texture_pitch_alignment` bytes apart.
  template <class T>
  [[nodiscard]] static Result<TextureObject> from_pitch2d(
      const StridedView<T>& view, ArrayFormatType format, int num_channels,
      const TextureObjectOptions& options = {}) {
    return from_rows(detail::Access::state(view), detail::StoredType::of<T>(), format, num_channels,
                     options);
  }

  /// The driver's handle, for a struct's field or a table; 0 once moved from. Unlike an address it
  /// keeps nothing alive there, so name this object in `uses`.
  CUtexObject native_handle() const noexcept {
    return state_.reached[0].bytes.allocation ? state_.argument : 0;
  }

 private:
  friend detail::Access;
  explicit TextureObject(detail::ObjectState state) noexcept : state_(std::move(state)) {}

  static Result<TextureObject> from_bytes(const detail::Bytes& memory, detail::StoredType type,
                                          ArrayFormatType format, int num_channels,
                                          const TextureObjectOptions& options);
  static Result<TextureObject> from_rows(const detail::Strided& view, detail::StoredType type,
                                         ArrayFormatType format, int num_channels,
                                         const TextureObjectOptions& options);
  detail::Ref<detail::Resource> kept() const noexcept { return detail::kept_by(state_.reached[0]); }

  detail::ObjectState state_;
};

}  // namespace safecu
