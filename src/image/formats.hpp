// The checks for each image format, and what they share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <safecu/core/result.hpp>
#include <span>
#include <string>
#include <string_view>

#include "core/fail.hpp"
#include "image/info.hpp"

namespace safecu::detail {

using ByteView = std::span<const std::byte>;

inline constexpr std::string_view elf_magic = "\177ELF";
inline constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";
inline constexpr std::string_view ltoir_magic = "\xed\x43\x4e\x7f";

template <class... Parts>
Failure bad_image(const Parts&... parts) {
  return fail(Errc::invalid_image, parts...);
}

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Whether `size` bytes at `offset` lie inside `bytes`. It cannot overflow.
inline bool holds(ByteView bytes, std::uint64_t offset, std::uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset;
}

/// The `T` at `offset`, whatever its alignment. The caller has checked that `bytes` holds it.
template <class T>
T read_at(ByteView bytes, std::uint64_t offset) {
  T value;
  std::memcpy(&value, bytes.subspan(offset, sizeof value).data(), sizeof value);
  return value;
}

/// As `read_at`, where `bytes` may lack the last byte of the `T`, which then reads as zero.
template <class T>
T read_padded(ByteView bytes, std::uint64_t offset) {
  T value{};
  const ByteView rest = bytes.subspan(offset);
  std::memcpy(&value, rest.data(), std::min(sizeof value, rest.size()));
  return value;
}

/// Checks the cubin at the start of `bytes`. It may lack its last byte where that can only be a
/// zero, and its `input_size` is then one more than there are.
[[nodiscard]] Result<ImageInfo> check_cubin(ByteView bytes);

/// The same for a fatbin.
[[nodiscard]] Result<ImageInfo> check_fatbin(ByteView bytes);

/// The size of the fatbin at the start of `bytes`, whatever its entries are like, if it is all
/// there.
std::optional<std::size_t> fatbin_size(ByteView bytes);

/// The entry of a checked and complete fatbin that the driver takes for an architecture, if there
/// is one and it can be read. Fails if it is damaged.
[[nodiscard]] Result<std::optional<ImageInfo>> read_fatbin_entry(ByteView bytes, int architecture);

struct PtxText {
  /// ASCII with "\n" line ends, on the same lines as in the input.
  std::string text;
  ImageInfo info;
};

/// Checks bytes that have no known magic number, and names them if they are not PTX.
[[nodiscard]] Result<PtxText> check_ptx(ByteView bytes);

/// Takes any text, in linear time.
std::vector<ImageSymbol> ptx_symbols(std::string_view ptx);

}  // namespace safecu::detail
