// Making arrays and mipmaps.
#include <bit>
#include <safecu/texture/mipmapped_array.hpp>

#include "launch/arguments.hpp"
#include "texture/element_format.hpp"
#include "texture/limits.hpp"
#include "texture/opaque_backing.hpp"

namespace safecu {
namespace detail {
namespace {

/// " of 4 x 6", or nothing if it has no extents.
std::string of_shape(const ArrayShape& shape) {
  if (shape.rank() == 0) return {};
  return text(" of ", shape.width(), shape.rank() > 1 ? text(" x ", shape.height()) : "",
              shape.rank() > 2 ? text(" x ", shape.depth()) : "");
}

OpaqueArrayOptions level_options(OpaqueArrayOptions first, int level) {
  const auto halved = [&](std::int64_t extent) {
    return std::max<std::int64_t>(extent >> level, 1);
  };
  const std::int64_t width = halved(first.shape.width());
  const std::int64_t height = halved(first.shape.height());
  const std::array<ArrayShape, 3> by_rank{
      {{width}, {width, height}, {width, height, halved(first.shape.depth())}}};
  first.shape = by_rank[first.shape.rank() - 1];
  return first;
}

/// The bytes in the first `count` levels of a checked array.
std::size_t bytes_in_levels(const OpaqueArrayOptions& first, int count) {
  std::size_t elements = 0;
  for (int level = 0; level < count; ++level) {
    const ArrayShape shape = level_options(first, level).shape;
    elements += shape.width() * shape.height() * shape.depth();
  }
  return elements * ElementFormat::of(first).bytes();
}

Result<CUDA_ARRAY3D_DESCRIPTOR> array_descriptor(const Ref<Context>& context,
                                                 const OpaqueArrayOptions& options,
                                                 bool is_mipmap) {
  const auto element = SAFECU_TRY(ElementFormat::create(options.format, options.num_channels));
  SAFECU_TRY(check_array_shape(context, options, is_mipmap));
  const ArrayShape& shape = options.shape;
  CUDA_ARRAY3D_DESCRIPTOR native{};
  native.Width = shape.width();
  native.Height = shape.rank() > 1 ? shape.height() : 0;
  native.Depth = shape.rank() > 2 ? shape.depth() : 0;
  native.Format = element.native;
  native.NumChannels = element.channels;
  native.Flags = options.is_surface_load_store ? CUDA_ARRAY3D_SURFACE_LDST : 0;
  return native;
}

Result<void> check_level_count(const ArrayShape& shape, int count) {
  const std::uint64_t longest = std::max({shape.width(), shape.height(), shape.depth()});
  const auto most = static_cast<int>(std::bit_width(longest));
  if (count >= 1 && count <= most) return {};
  return fail(Errc::out_of_range, "num_levels is ", count, ", and that shape allows 1 to ", most);
}

OpaqueArray array_handle(Bytes bytes, const OpaqueArrayOptions& options, CUarray native) {
  Reached all{std::move(bytes), true, Reached::Kind::array};
  return Access::make<OpaqueArray>(ArrayState{{std::move(all)}, options, native});
}

}  // namespace
}  // namespace detail

using namespace detail;

Result<OpaqueArray> OpaqueArray::create(const Device& device, const OpaqueArrayOptions& options) {
  const Ref<Context> context = context_of(device);
  const auto make = [&context, options]() -> Result<OpaqueArray> {
    const auto descriptor = SAFECU_TRY(array_descriptor(context, options, false));
    CUarray native = nullptr;
    const auto create = [&] { return api().Array3DCreate(&native, &descriptor); };
    Bytes bytes = SAFECU_TRY(
        create_opaque(context, native, create, api().ArrayDestroy, bytes_in_levels(options, 1)));
    SAFECU_TRY(bytes.set_name("array" + of_shape(options.shape)));
    return array_handle(std::move(bytes), options, native);
  };
  return during(
      make(), "creating an array", [&] { return of_shape(options.shape); }, " on device ",
      context->ordinal());
}

std::size_t OpaqueArray::element_bytes() const noexcept {
  return ElementFormat::of(state_.options).bytes();
}

Result<MipmappedArray> MipmappedArray::create(const Device& device,
                                              const MipmappedArrayOptions& options) {
  const Ref<Context> context = context_of(device);
  const OpaqueArrayOptions first{options.shape, options.format, options.num_channels,
                                 options.is_surface_load_store};
  const auto make = [&, count = options.num_levels]() -> Result<MipmappedArray> {
    const auto descriptor = SAFECU_TRY(array_descriptor(context, first, true));
    SAFECU_TRY(check_level_count(first.shape, count));
    CUmipmappedArray native = nullptr;
    const auto create = [&] { return api().MipmappedArrayCreate(&native, &descriptor, count); };
    Bytes bytes = SAFECU_TRY(create_opaque(context, native, create, api().MipmappedArrayDestroy,
                                           bytes_in_levels(first, count)));
    SAFECU_TRY(bytes.set_name("mipmap" + of_shape(first.shape)));
    Reached all{std::move(bytes), true, Reached::Kind::mipmap};
    return MipmappedArray(MipmapState{{std::move(all)}, first, count, native});
  };
  return during(
      make(), "creating a mipmap", [&] { return of_shape(first.shape); }, " on device ",
      context->ordinal());
}

Result<OpaqueArray> MipmappedArray::get_level(int level) const {
  const auto get = [&]() -> Result<OpaqueArray> {
    const Context& context = *SAFECU_TRY(opaque_state_of(state_.reached[0]))->context();
    if (level < 0 || level >= state_.num_levels) {
      return fail(Errc::out_of_range, "it has levels 0 to ", state_.num_levels - 1);
    }
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context.native()));
    CUarray native = nullptr;  // The mipmap owns it.
    SAFECU_TRY(check(api().MipmappedArrayGetLevel(&native, state_.native, level)));
    const OpaqueArrayOptions options = level_options(state_.first_level, level);
    Bytes bytes = SAFECU_TRY(state_.reached[0].bytes.slice(
        bytes_in_levels(state_.first_level, level), bytes_in_levels(options, 1), 1));
    return array_handle(std::move(bytes), options, native);
  };
  return during(get(), "level ", level, " of a mipmap");
}

}  // namespace safecu
