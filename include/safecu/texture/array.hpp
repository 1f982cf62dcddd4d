/// \file
/// CUDA arrays: memory in a layout of the GPU's own, for textures and surfaces.
#pragma once

#include <safecu/launch/config.hpp>
#include <safecu/launch/uses.hpp>

namespace safecu {

/// The type of each channel of an element.
enum class ArrayFormatType {
  uint8,    ///< `std::uint8_t`.
  uint16,   ///< `std::uint16_t`.
  uint32,   ///< `std::uint32_t`.
  int8,     ///< `std::int8_t`.
  int16,    ///< `std::int16_t`.
  int32,    ///< `std::int32_t`.
  float16,  ///< `__half`, which a texture gives as `float`.
  float32,  ///< `float`.
};

/// `{width}`, `{width, height}` or `{width, height, depth}` in elements, of any integer types. That
/// is the order of a kernel's coordinates, and the reverse of a `StridedView`'s shape.
class ArrayShape {
 public:
  /// Those listed. Their count is the rank, so `{8, 1}` has two dimensions.
  template <std::integral... Extents>
    requires(sizeof...(Extents) <= 3)
  constexpr ArrayShape(Extents... extents) noexcept
      : extents_{extents...}, rank_(sizeof...(Extents)) {}

  /// The number of dimensions.
  constexpr std::size_t rank() const noexcept { return rank_; }
  /// The elements in a row.
  constexpr std::int64_t width() const noexcept { return extents_.x; }
  /// The rows in a plane; 1 if it has one dimension.
  constexpr std::int64_t height() const noexcept { return extents_.y; }
  /// The planes; 1 unless it has three dimensions.
  constexpr std::int64_t depth() const noexcept { return extents_.z; }

  /// Compares the ranks and the extents.
  friend constexpr bool operator==(const ArrayShape&, const ArrayShape&) = default;

 private:
  Dim3 extents_;
  std::size_t rank_;
};

/// How to make an `OpaqueArray`.
struct OpaqueArrayOptions {
  ArrayShape shape{};                                 ///< Each extent is at least 1.
  ArrayFormatType format = ArrayFormatType::float32;  ///< The type of a channel.
  int num_channels = 1;                               ///< In an element: 1, 2 or 4.
  bool is_surface_load_store = false;                 ///< A `SurfaceObject` needs this.
};

class OpaqueArray;

namespace detail {

template <>
inline constexpr std::size_t opaque_parts<OpaqueArray> = 1;

/// The C++ type that holds an array's or a texture's elements, their channels or their bytes.
struct StoredType {
  template <class T>
  static constexpr StoredType of() {
    return {type_of<T>().scalar, sizeof(T)};
  }
  Scalar scalar;
  std::size_t size;
};

/// The elements of a vector, an array or a span.
template <class Range>
using HostElement = typename decltype(std::span(std::declval<Range&>()))::element_type;

template <class Range>
concept HostRange = !Slice<Range> && DeviceValue<HostElement<Range>>;

/// What `keep_alive` retains for the handle whose first part this is.
inline Ref<Resource> kept_by(const Reached& handle) noexcept {
  return Ref<Resource>::share(handle.bytes.allocation.shared());
}

/// A texture or surface object: its handle, and then itself and its storage.
using ObjectState = Uses<CUtexObject, std::array<Reached, 2>>;

enum class ArrayCopy : bool { from_array, to_array };

/// The range in `reached` stands for its memory: see `Allocation::first_opaque_address`.
struct SAFECU_API ArrayState {
  std::array<Reached, 1> reached;
  OpaqueArrayOptions options;
  CUarray native = nullptr;

  Result<void> copy(const Stream& stream, ArrayCopy way, const Bytes& buffer,
                    StoredType type) const;
  Result<void> copy(const Stream& stream, ArrayCopy way, std::span<const std::byte> host,
                    StoredType type) const;
};

}  // namespace detail

/// Uninitialized elements in one to three dimensions, which kernels reach through a `TextureObject`
/// or a `SurfaceObject`. Copies of the handle share them. They are freed once the handles, those
/// objects and the work that uses them are all gone, which blocks: see `set_release_when_idle`.
///
///     auto image = SAFECU_TRY(cu::OpaqueArray::create(device, {.shape = {width, height}}));
///     SAFECU_TRY(image.copy_from(stream, pixels));
///
/// A copy moves all of the array, row after row with no gaps. The other side has as many bytes, and
/// its type is that of a channel, that of a whole element, or a byte. In a replay's body it splits
/// the step.
class SAFECU_API OpaqueArray {
 public:
  /// Fails with `out_of_range` and the limit's name if the device cannot have that shape.
  [[nodiscard]] static Result<OpaqueArray> create(const Device& device,
                                                  const OpaqueArrayOptions& options);

  /// Its extents.
  const ArrayShape& shape() const noexcept { return state_.options.shape; }
  /// The type of a channel.
  ArrayFormatType format() const noexcept { return state_.options.format; }
  /// The channels in an element.
  int num_channels() const noexcept { return state_.options.num_channels; }
  /// Whether it can have a `SurfaceObject`.
  bool is_surface_load_store() const noexcept { return state_.options.is_surface_load_store; }
  /// The bytes in an element.
  std::size_t element_bytes() const noexcept;
  /// The bytes that a copy moves; 0 once moved from.
  std::size_t size_bytes() const noexcept { return bytes().allocation ? bytes().size : 0; }

  /// Queues a copy from a slice or buffer, which is read when the copy executes.
  template <class T>
  [[nodiscard]] Result<void> copy_from(const Stream& stream, const BufferSlice<T>& source) const {
    return state_.copy(stream, detail::ArrayCopy::to_array, detail::Access::state(source),
                       detail::StoredType::of<T>());
  }

  /// Copies from a vector, array or span of ordinary host memory, and waits as `Stream::sync` does.
  /// Refused in a capture: use a `PinnedBuffer` there.
  template <detail::HostRange Range>
  [[nodiscard]] Result<void> copy_from(const Stream& stream, const Range& source) const {
    return state_.copy(stream, detail::ArrayCopy::to_array, std::as_bytes(std::span(source)),
                       detail::StoredType::of<detail::HostElement<Range>>());
  }

  /// Queues a copy to a slice or buffer.
  template <class T>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<void> copy_to(const Stream& stream, const BufferSlice<T>& target) const {
    return state_.copy(stream, detail::ArrayCopy::from_array, detail::Access::state(target),
                       detail::StoredType::of<T>());
  }

  /// Copies to ordinary host memory, and waits as `Stream::sync` does. Refused in a capture.
  template <detail::HostRange Range>
    requires(!std::is_const_v<detail::HostElement<Range>>)
  [[nodiscard]] Result<void> copy_to(const Stream& stream, Range&& target) const {
    return state_.copy(stream, detail::ArrayCopy::from_array, std::as_bytes(std::span(target)),
                       detail::StoredType::of<detail::HostElement<Range>>());
  }

  /// The driver's handle, or null once moved from. `Stream::enqueue` passes an array as this.
  CUarray native_handle() const noexcept { return bytes().allocation ? state_.native : nullptr; }

 private:
  friend detail::Access;
  explicit OpaqueArray(detail::ArrayState state) noexcept : state_(std::move(state)) {}

  const detail::Bytes& bytes() const noexcept { return state_.reached[0].bytes; }
  detail::Ref<detail::Resource> kept() const noexcept { return detail::kept_by(state_.reached[0]); }

  detail::ArrayState state_;
};

}  // namespace safecu
