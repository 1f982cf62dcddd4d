#include "texture/limits.hpp"

namespace safecu::detail {
namespace {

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

}  // namespace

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

}  // namespace safecu::detail
