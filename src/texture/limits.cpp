#include "texture/limits.hpp"

#include <cstring>

#include "memory/allocation.hpp"

namespace safecu::detail {
namespace {

/// The limits on the width, the height and the depth, as far as the rank goes.
using ExtentLimits = std::array<DeviceAttribute, 3>;
using LimitsByRank = std::array<ExtentLimits, 3>;

constexpr LimitsByRank array_limits{
    {{DeviceAttribute::maximum_texture1d_width},
     {DeviceAttribute::maximum_texture2d_width, DeviceAttribute::maximum_texture2d_height},
     {DeviceAttribute::maximum_texture3d_width, DeviceAttribute::maximum_texture3d_height,
      DeviceAttribute::maximum_texture3d_depth}}};
constexpr LimitsByRank mipmap_limits{{{DeviceAttribute::maximum_texture1d_mipmapped_width},
                                      {DeviceAttribute::maximum_texture2d_mipmapped_width,
                                       DeviceAttribute::maximum_texture2d_mipmapped_height},
                                      array_limits[2]}};
constexpr LimitsByRank surface_limits{
    {{DeviceAttribute::maximum_surface1d_width},
     {DeviceAttribute::maximum_surface2d_width, DeviceAttribute::maximum_surface2d_height},
     {DeviceAttribute::maximum_surface3d_width, DeviceAttribute::maximum_surface3d_height,
      DeviceAttribute::maximum_surface3d_depth}}};
/// A volume may meet these instead.
constexpr ExtentLimits deep_limits{DeviceAttribute::maximum_texture3d_width_alternate,
                                   DeviceAttribute::maximum_texture3d_height_alternate,
                                   DeviceAttribute::maximum_texture3d_depth_alternate};
constexpr ExtentLimits pitched_limits{DeviceAttribute::maximum_texture2d_linear_width,
                                      DeviceAttribute::maximum_texture2d_linear_height};

Result<std::size_t> read_limit(const Ref<Context>& context, DeviceAttribute limit) {
  return SAFECU_TRY(Access::make<Device>(context).properties().attribute(limit));
}

Result<void> check_at_most(const Ref<Context>& context, const char* what, std::size_t value,
                           DeviceAttribute limit) {
  const std::size_t most = SAFECU_TRY(read_limit(context, limit));
  if (value <= most) return {};
  return fail(Errc::out_of_range, "the ", what, " is ", value, ", and the ", to_string(limit),
              " of device ", context->ordinal(), " is ", most);
}

Result<void> check_extents(const Ref<Context>& context, const ArrayShape& shape,
                           const ExtentLimits& limits) {
  constexpr std::array names{"width", "height", "depth"};
  const std::array extents{shape.width(), shape.height(), shape.depth()};
  for (std::size_t i = 0; i < shape.rank(); ++i) {
    if (extents[i] < 1) {
      return fail(Errc::out_of_range, "the ", names[i], " is ", extents[i],
                  ", and must be at least 1");
    }
    SAFECU_TRY(check_at_most(context, names[i], extents[i], limits[i]));
  }
  return {};
}

/// The number of elements in `size` bytes of `what`.
Result<std::size_t> whole_elements(const char* what, std::size_t size,
                                   const ElementFormat& element) {
  if (size % element.bytes() == 0) return size / element.bytes();
  return fail(Errc::invalid_argument, what, " has ", size, " bytes, which is no multiple of the ",
              element.bytes(), " of an element");
}

Result<void> check_texture_start(const Bytes& memory) {
  if (memory.allocation->graph() != 0) {
    return fail(Errc::invalid_argument, "graph memory exists only while its graph runs");
  }
  const std::size_t alignment =
      SAFECU_TRY(read_limit(memory.allocation->context(), DeviceAttribute::texture_alignment));
  if (memory.address % alignment == 0) return {};
  return fail(Errc::invalid_argument, "the first element lies ", memory.address % alignment,
              " bytes past a multiple of the device's texture_alignment, ", alignment,
              ", and must lie at one");
}

/// The bytes from one row to the next.
Result<std::size_t> texture_pitch(const Strided& view, std::size_t row_bytes) {
  const Ref<Context>& context = view.bytes.allocation->context();
  const std::size_t alignment =
      SAFECU_TRY(read_limit(context, DeviceAttribute::texture_pitch_alignment));
  // The stride of a single row means nothing.
  const std::size_t pitch = view.shape[0] == 1 ? (row_bytes + alignment - 1) / alignment * alignment
                                               : view.strides[0] * view.element;
  if (pitch < row_bytes) {
    return fail(Errc::invalid_argument, "the rows are ", pitch, " bytes apart and ", row_bytes,
                " long, and must not overlap");
  }
  if (pitch % alignment != 0) {
    return fail(Errc::invalid_argument, "the rows are ", pitch,
                " bytes apart, which is no multiple of the device's texture_pitch_alignment, ",
                alignment);
  }
  SAFECU_TRY(check_at_most(context, "pitch in bytes", pitch,
                           DeviceAttribute::maximum_texture2d_linear_pitch));
  return pitch;
}

}  // namespace

Result<void> check_array_shape(const Ref<Context>& context, const OpaqueArrayOptions& options,
                               bool is_mipmap) {
  const ArrayShape& shape = options.shape;
  if (shape.rank() == 0) return fail(Errc::invalid_argument, "the shape needs 1 to 3 extents");
  const std::size_t row = shape.rank() - 1;
  Result<void> fits =
      check_extents(context, shape, (is_mipmap ? mipmap_limits : array_limits)[row]);
  const auto is_beyond = [](const Result<void>& checked) {
    return !checked && checked.error().code() == Errc::out_of_range;
  };
  if (shape.rank() == 3 && is_beyond(fits)) {
    Result<void> fits_deep = check_extents(context, shape, deep_limits);
    if (!is_beyond(fits_deep)) fits = std::move(fits_deep);
  }
  if (!fits || !options.is_surface_load_store) return fits;
  return check_extents(context, shape, surface_limits[row]);
}

Result<CUDA_RESOURCE_DESC> linear_resource(const Bytes& memory, const ElementFormat& element) {
  const std::size_t width = SAFECU_TRY(whole_elements("the slice", memory.size, element));
  SAFECU_TRY(check_texture_start(memory));
  const int ordinal = memory.allocation->context()->ordinal();
  std::size_t most = 0;
  SAFECU_TRY(check(
      api().DeviceGetTexture1DLinearMaxWidth(&most, element.native, element.channels, ordinal),
      "reading the limit on its width"));
  if (width == 0 || width > most) {
    return fail(Errc::out_of_range, "it has ", width, " elements, and device ", ordinal,
                " allows 1 to ", most);
  }
  CUDA_RESOURCE_DESC resource = empty_resource(CU_RESOURCE_TYPE_LINEAR);
  resource.res.linear = {memory.address, element.native, element.channels, memory.size};
  return resource;
}

Result<CUDA_RESOURCE_DESC> pitched_resource(const Strided& view, const ElementFormat& element) {
  if (view.shape.size() != 2) {
    return fail(Errc::invalid_argument, "it has ", view.shape.size(),
                " dimensions, and must have 2");
  }
  if (view.shape[1] > 1 && view.strides[1] != 1) {
    return fail(Errc::invalid_argument, "its last stride is ", view.strides[1], ", and must be 1");
  }
  const std::size_t row_bytes = view.shape[1] * view.element;
  const std::size_t width = SAFECU_TRY(whole_elements("a row", row_bytes, element));
  const std::size_t height = view.shape[0];
  SAFECU_TRY(check_extents(view.bytes.allocation->context(), {width, height}, pitched_limits));
  SAFECU_TRY(check_texture_start(view.bytes));
  const std::size_t pitch = SAFECU_TRY(texture_pitch(view, row_bytes));
  CUDA_RESOURCE_DESC resource = empty_resource(CU_RESOURCE_TYPE_PITCH2D);
  resource.res.pitch2D = {
      view.bytes.address, element.native, element.channels, width, height, pitch};
  return resource;
}

CUDA_RESOURCE_DESC empty_resource(CUresourcetype type) {
  CUDA_RESOURCE_DESC resource;
  std::memset(&resource, 0, sizeof resource);  // Braces would clear only the union's first member.
  resource.resType = type;
  return resource;
}

}  // namespace safecu::detail
