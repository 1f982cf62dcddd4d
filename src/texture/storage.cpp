#include "texture/storage.hpp"

#include <cstring>

#include "launch/arguments.hpp"
#include "memory/allocation.hpp"
#include "texture/limits.hpp"

namespace safecu::detail {
namespace {

constexpr ExtentLimits pitched_limits{DeviceAttribute::maximum_texture2d_linear_width,
                                      DeviceAttribute::maximum_texture2d_linear_height};

CUDA_RESOURCE_DESC empty_resource(CUresourcetype type) {
  CUDA_RESOURCE_DESC resource;
  std::memset(&resource, 0, sizeof resource);  // Braces would clear only the union's first member.
  resource.resType = type;
  return resource;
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

Result<CUDA_RESOURCE_DESC> array_resource(const ArrayState& array) {
  SAFECU_TRY(opaque_state_of(array.reached[0]));
  CUDA_RESOURCE_DESC resource = empty_resource(CU_RESOURCE_TYPE_ARRAY);
  resource.res.array.hArray = array.native;
  return resource;
}

Result<CUDA_RESOURCE_DESC> mipmap_resource(const MipmapState& mipmap) {
  SAFECU_TRY(opaque_state_of(mipmap.reached[0]));
  CUDA_RESOURCE_DESC resource = empty_resource(CU_RESOURCE_TYPE_MIPMAPPED_ARRAY);
  resource.res.mipmap.hMipmappedArray = mipmap.native;
  return resource;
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

}  // namespace safecu::detail
