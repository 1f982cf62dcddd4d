#include "texture/element_format.hpp"

namespace safecu::detail {
namespace {

/// By `ArrayFormatType`.
constexpr auto channel_formats = std::to_array<ElementFormat>({
    {"uint8", CU_AD_FORMAT_UNSIGNED_INT8, 1, false},
    {"uint16", CU_AD_FORMAT_UNSIGNED_INT16, 2, false},
    {"uint32", CU_AD_FORMAT_UNSIGNED_INT32, 4, false},
    {"int8", CU_AD_FORMAT_SIGNED_INT8, 1, false},
    {"int16", CU_AD_FORMAT_SIGNED_INT16, 2, false},
    {"int32", CU_AD_FORMAT_SIGNED_INT32, 4, false},
    {"float16", CU_AD_FORMAT_HALF, 2, true},
    {"float32", CU_AD_FORMAT_FLOAT, 4, true},
});

}  // namespace

Result<ElementFormat> ElementFormat::create(ArrayFormatType format, int num_channels) {
  SAFECU_TRY(check_option("format", format, ArrayFormatType::float32));
  if (num_channels != 1 && num_channels != 2 && num_channels != 4) {
    return fail(Errc::invalid_argument, "num_channels is ", num_channels,
                ", and must be 1, 2 or 4");
  }
  return of({.format = format, .num_channels = num_channels});
}

ElementFormat ElementFormat::of(const OpaqueArrayOptions& options) {
  ElementFormat element = channel_formats[static_cast<std::size_t>(options.format)];
  element.channels = static_cast<unsigned>(options.num_channels);
  return element;
}

std::string ElementFormat::to_text() const {
  return channels == 1 ? name : text(channels, " x ", name);
}

Result<void> ElementFormat::check_stored_as(StoredType type) const {
  if (type.size == 1) return {};
  const bool holds_floats = type.scalar == Scalar::float32 || type.scalar == Scalar::float64;
  const bool is_class = type.scalar == Scalar::unknown;
  // Integers are the usual way to hold halves, and a pixel's small channels.
  const bool is_float32 = native == CU_AD_FORMAT_FLOAT;
  const bool is_same_kind = is_float32 ? type.scalar == Scalar::float32 : !holds_floats;
  if ((type.size == channel_bytes || type.size == bytes()) && (is_class || is_same_kind)) return {};
  const char* number = holds_floats ? "floats" : "integers";
  return fail(Errc::argument_mismatch, "the memory has ", is_class ? "values" : number, " of ",
              type.size, " bytes, which are neither the channels nor the elements of ", to_text());
}

}  // namespace safecu::detail
