#include "image/text.hpp"

#include <iconv.h>

#include <cstdint>
#include <optional>

#include "core/fail.hpp"

namespace safecu::detail {
namespace {

using namespace std::string_view_literals;

struct WideEncoding {
  const char* name;
  std::size_t unit_size;
};

/// Code starts with a byte order mark or with ASCII, whose zero bytes give a wide encoding away.
std::optional<WideEncoding> wide_encoding_of(std::string_view raw) {
  if (raw.size() < 4) return std::nullopt;
  const auto zero = [&](std::size_t index) { return raw[index] == '\0'; };
  const bool little_mark = raw.starts_with("\xff\xfe");
  if (!zero(0) && zero(2) && zero(3) && (zero(1) || little_mark)) return {{"UTF-32LE", 4}};
  if (zero(0) && zero(1) && !zero(3)) return {{"UTF-32BE", 4}};
  if (little_mark || (!zero(0) && zero(1))) return {{"UTF-16LE", 2}};
  if (raw.starts_with("\xfe\xff") || (zero(0) && !zero(1))) return {{"UTF-16BE", 2}};
  return std::nullopt;
}

/// Drops the units that are no character, such as half of a surrogate pair in a comment.
Result<std::string> to_utf8(std::string_view raw, WideEncoding encoding) {
  // Two bytes become three at most.
  std::string decoded(raw.size() / 2 * 3, '\0');
  const iconv_t converter = iconv_open("UTF-8", encoding.name);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    return fail(Errc::not_supported, "it is ", encoding.name,
                ", which this system's iconv cannot read; save it as UTF-8");
  }
  char* in = const_cast<char*>(raw.data());
  char* out = decoded.data();
  std::size_t in_left = raw.size();
  std::size_t out_left = decoded.size();
  while (iconv(converter, &in, &in_left, &out, &out_left) == SIZE_MAX &&
         in_left >= encoding.unit_size) {
    in += encoding.unit_size;
    in_left -= encoding.unit_size;
  }
  iconv_close(converter);
  decoded.resize(decoded.size() - out_left);
  return decoded;
}

std::string_view without_terminators(std::string_view source) {
  const std::size_t end = source.find_last_not_of(" \t\r\n\0\x1a"sv) + 1;
  return source.substr(0, source.find_first_of("\0\x1a"sv, end));
}

}  // namespace

Result<std::string> decode_text(std::string_view raw) {
  const std::optional<WideEncoding> wide = wide_encoding_of(raw);
  std::string decoded = wide ? SAFECU_TRY(to_utf8(raw, *wide)) : std::string(raw);
  decoded.resize(without_terminators(decoded).size());
  return decoded;
}

}  // namespace safecu::detail
