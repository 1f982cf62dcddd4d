#include "library/image_text.hpp"

#include <array>
#include <cstdint>

namespace safecu::detail {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  std::size_t unit_size = 1;
  bool big_endian = false;
};

/// Code starts with a byte order mark or with ASCII, whose zero bytes give a wide encoding away.
Encoding encoding_of(std::string_view raw) {
  if (raw.size() < 4) return {};
  const auto zero = [&](std::size_t index) { return raw[index] == '\0'; };
  if (!zero(0) && zero(2) && zero(3) && (zero(1) || raw.starts_with("\xff\xfe"))) return {4, false};
  if (zero(0) && zero(1) && !zero(3)) return {4, true};
  if (raw.starts_with("\xff\xfe") || (!zero(0) && zero(1))) return {2, false};
  if (raw.starts_with("\xfe\xff") || (zero(0) && !zero(1))) return {2, true};
  return {};
}

void append_utf8(std::string& out, std::uint32_t code) {
  if (code > 0x10ffff) code = 0xfffd;
  const int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  constexpr std::array<std::uint32_t, 4> lead{0, 0xc0, 0xe0, 0xf0};
  out += static_cast<char>(lead[extra] | (code >> (6 * extra)));
  for (int shift = 6 * (extra - 1); shift >= 0; shift -= 6) {
    out += static_cast<char>(0x80 | ((code >> shift) & 0x3f));
  }
}

std::string to_utf8(std::string_view raw, Encoding encoding) {
  const std::size_t size = encoding.unit_size;
  const auto take = [&] {
    std::uint32_t unit = 0;
    for (std::size_t index = 0; index < size; ++index) {
      const char byte = raw[encoding.big_endian ? index : size - 1 - index];
      unit = unit << 8 | static_cast<unsigned char>(byte);
    }
    raw.remove_prefix(size);
    return unit;
  };
  std::string out;
  out.reserve(raw.size() / size);
  for (std::uint32_t high = 0; raw.size() >= size;) {
    const std::uint32_t unit = take();
    const bool is_high = unit >> 10 == 0x36;
    const bool is_low = unit >> 10 == 0x37 && high != 0;
    if (!is_high)
      append_utf8(out, is_low ? 0x10000 + ((high & 0x3ff) << 10) + (unit & 0x3ff) : unit);
    high = is_high ? unit : 0;
  }
  return out;
}

std::string_view without_terminators(std::string_view source) {
  const std::size_t end = source.find_last_not_of(" \t\r\n\0\x1a"sv) + 1;
  return source.substr(0, source.find_first_of("\0\x1a"sv, end));
}

}  // namespace

Result<std::string> decode_text(std::string_view raw) {
  const Encoding encoding = encoding_of(raw);
  std::string decoded = encoding.unit_size == 1 ? std::string(raw) : to_utf8(raw, encoding);
  decoded.resize(without_terminators(decoded).size());
  return decoded;
}

}  // namespace safecu::detail
