// What an element of an array or a texture is made of.
#pragma once

#include <safecu/texture/array.hpp>

#include "core/fail.hpp"

namespace safecu::detail {

/// A format and a number of channels that have been checked.
struct ElementFormat {
  [[nodiscard]] static Result<ElementFormat> create(ArrayFormatType format, int num_channels);
  /// For the options of an array that exists.
  static ElementFormat of(const OpaqueArrayOptions& options);

  std::size_t bytes() const { return channel_bytes * channels; }
  /// "uint8", or "4 x uint8".
  std::string to_text() const;
  /// Fails with `argument_mismatch` unless `type` can be a channel, a whole element or a byte.
  [[nodiscard]] Result<void> check_stored_as(StoredType type) const;

  const char* name;
  CUarray_format native;
  std::size_t channel_bytes;
  bool is_float;
  unsigned channels = 1;
};

/// Fails unless `value` is one of an enum that runs from 0 to `last`.
template <class Enum>
[[nodiscard]] Result<void> check_option(const char* field, Enum value, Enum last) {
  if (static_cast<unsigned>(value) <= static_cast<unsigned>(last)) return {};
  return fail(Errc::invalid_argument, field, " is ", static_cast<int>(value),
              ", which is none of its enumerators");
}

}  // namespace safecu::detail
