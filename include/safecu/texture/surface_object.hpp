/// \file
/// Surface objects, through which kernels read and write an array.
#pragma once

#include <safecu/texture/array.hpp>

namespace safecu {

class SurfaceObject;

namespace detail {

template <>
inline constexpr bool is_uses<SurfaceObject> = true;
template <>
inline constexpr std::size_t opaque_parts<SurfaceObject> = 2;

}  // namespace detail

/// A kernel argument for a parameter of type `cudaSurfaceObject_t`, which counts as a write to its
/// array and keeps that alive. It is shared and released as a `TextureObject` is.
class SAFECU_API SurfaceObject {
 public:
  /// The array, or the mipmap that it is a level of, must have `is_surface_load_store`.
  [[nodiscard]] static Result<SurfaceObject> from_opaque_array(const OpaqueArray& array);

  /// The driver's handle, for a struct's field or a table; 0 once moved from. Unlike an address it
  /// keeps nothing alive there, so name this object in `uses`.
  CUsurfObject native_handle() const noexcept {
    return state_.reached[0].bytes.allocation ? state_.argument : 0;
  }

 private:
  friend detail::Access;
  explicit SurfaceObject(detail::ObjectState state) noexcept : state_(std::move(state)) {}

  detail::Ref<detail::Resource> kept() const noexcept { return detail::kept_by(state_.reached[0]); }

  detail::ObjectState state_;
};

}  // namespace safecu
