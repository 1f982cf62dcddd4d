/// \file
/// An array together with smaller copies of it.
#pragma once

#include <safecu/texture/array.hpp>

namespace safecu {

/// How to make a `MipmappedArray`.
struct MipmappedArrayOptions {
  ArrayShape shape{};                                 ///< That of level 0.
  ArrayFormatType format = ArrayFormatType::float32;  ///< The type of a channel.
  int num_channels = 1;                               ///< In an element: 1, 2 or 4.
  int num_levels = 1;                                 ///< At most until all extents are 1.
  bool is_surface_load_store = false;                 ///< A `SurfaceObject` of a level needs this.
};

class MipmappedArray;

namespace detail {

template <>
inline constexpr std::size_t opaque_parts<MipmappedArray> = 1;

/// The levels lie one after another in the range of `reached`.
struct MipmapState {
  std::array<Reached, 1> reached;
  OpaqueArrayOptions first_level;
  int num_levels = 0;
  CUmipmappedArray native = nullptr;
};

}  // namespace detail

/// Arrays, called levels, each with half the extents of the one before, rounded down and at least
/// 1. Nothing fills them for you. It is shared and freed as an `OpaqueArray` is.
class SAFECU_API MipmappedArray {
 public:
  /// Fails with `out_of_range` if the device cannot have that shape, or the shape that many levels.
  [[nodiscard]] static Result<MipmappedArray> create(const Device& device,
                                                     const MipmappedArrayOptions& options);

  /// The number of levels.
  int num_levels() const noexcept { return state_.num_levels; }

  /// One level, which keeps all of them alive. Work on different levels does not race.
  [[nodiscard]] Result<OpaqueArray> get_level(int level) const;

  /// The driver's handle, or null once moved from. `Stream::enqueue` passes a mipmap as this.
  CUmipmappedArray native_handle() const noexcept {
    return state_.reached[0].bytes.allocation ? state_.native : nullptr;
  }

 private:
  friend detail::Access;
  explicit MipmappedArray(detail::MipmapState state) noexcept : state_(std::move(state)) {}

  detail::Ref<detail::Resource> kept() const noexcept { return detail::kept_by(state_.reached[0]); }

  detail::MipmapState state_;
};

}  // namespace safecu
