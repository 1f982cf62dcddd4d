// The checks for each image format, and what they share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <safecu/core/result.hpp>
#include <span>
#include <string>
#include <string_view>

#include "core/fail.hpp"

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

/// Checks an ELF file and describes it: "a cubin for sm_90a".
[[nodiscard]] Result<std::string> check_cubin(ByteView bytes);

struct FatbinContents {
  std::string description;
  bool has_ltoir = false;
  /// Whether it holds nothing but LTO-IR, which only a linker can use.
  bool only_ltoir = false;
};

[[nodiscard]] Result<FatbinContents> check_fatbin(ByteView bytes);

struct PtxText {
  /// ASCII with "\n" line ends, on the same lines as in the input.
  std::string text;
  std::string description;
};

/// Checks bytes that have no known magic number, and names them if they are not PTX.
[[nodiscard]] Result<PtxText> check_ptx(ByteView bytes);

}  // namespace safecu::detail
