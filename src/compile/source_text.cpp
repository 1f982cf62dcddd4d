#include "compile/source_text.hpp"

#include <algorithm>
#include <vector>

#include "compile/flags.hpp"
#include "core/fail.hpp"
#include "image/text.hpp"

namespace safecu::detail {
namespace {

/// The offsets of the CRs that are no part of a CRLF.
std::vector<std::size_t> lone_returns(const std::string& source) {
  std::vector<std::size_t> lone;
  for (std::size_t at = source.find('\r'); at != std::string::npos;) {
    const std::size_t end = std::min(source.find_first_not_of('\r', at), source.size());
    while (source[end] != '\n' && at < end) lone.push_back(at++);
    at = source.find('\r', end);
  }
  return lone;
}

/// Files that were saved with a byte order mark and then joined have one at the start of a line.
std::string without_byte_order_marks(std::string_view source) {
  constexpr std::string_view mark = "\xef\xbb\xbf";
  // NVRTC keeps the mark in a raw string, where it is data.
  const bool has_raw_string = source.find("R\"") != std::string_view::npos;
  std::string out;
  out.reserve(source.size());
  while (!source.empty()) {
    while (source.starts_with(mark) && (out.empty() || !has_raw_string)) {
      source.remove_prefix(mark.size());
    }
    const std::string_view line = source.substr(0, std::min(source.find('\n'), source.size()) + 1);
    out += line;
    source.remove_prefix(line.size());
  }
  return out;
}

}  // namespace

Result<SourceText> read_source(std::string_view raw, std::string_view what) {
  std::string source = SAFECU_TRY(during(decode_text(raw), what));
  SAFECU_TRY(check_no_nul(source, what));
  // NVRTC takes a lone CR for a blank. It stays one where LFs end most of the lines.
  const std::vector<std::size_t> lone = lone_returns(source);
  std::string note;
  if (std::ssize(lone) >= std::ranges::count(source, '\n')) {
    for (const std::size_t at : lone) source[at] = '\n';
  } else if (!lone.empty()) {
    const auto line = std::ranges::count(std::string_view(source).substr(0, lone[0]), '\n') + 1;
    note = text("\nnote: line ", line, " of ", what,
                " has a CR without an LF, which was read as a blank; use one kind of line end");
  }
  return SourceText{without_byte_order_marks(source), std::move(note)};
}

}  // namespace safecu::detail
