// Turns PTX, as editors and shells save it, into the plain ASCII that the driver insists on.
#include <algorithm>
#include <array>

#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "library/image_formats.hpp"

namespace safecu::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t npos = std::string_view::npos;

struct Encoding {
  std::size_t unit_size = 1;
  bool big_endian = false;
};

/// PTX starts with a byte order mark or with ASCII, whose zero bytes give a wide encoding away.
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

/// Drops the NULs of a C string or of padding, and DOS's end-of-file mark.
std::string_view without_terminators(std::string_view source) {
  const std::size_t end = source.find_last_not_of(" \t\r\n\0\x1a"sv) + 1;
  return source.substr(0, source.find_first_of("\0\x1a"sv, end));
}

bool is_plain(char letter) { return (letter >= ' ' && letter <= '~') || letter == '\t'; }

struct ForeignText {
  std::string_view mark;
  std::string_view cause;
};

constexpr std::string_view is_source =
    "it is CUDA C++ source; compile it first, with nvcc -ptx or with Program";

constexpr std::array foreign_texts = std::to_array<ForeignText>({
    {"\0"sv, "it is binary data, and neither a cubin nor a fatbin"},
    {"git-lfs.github.com/spec", "it is a Git LFS pointer; fetch the file with git lfs pull"},
    {"target triple", "it is LLVM IR; compile it to PTX first"},
    {"<html", "it is a web page"},
    {"Fatbin ptx code", "it is a listing from cuobjdump; extract the PTX with -xptx"},
    {"\n.version", "there is text before .version, which PTX must start with"},
    {".entry", "it looks like PTX, but does not start with .version"},
    {"__global__", is_source},
    {"__device__", is_source},
    {"#include", is_source},
});

Failure not_ptx(std::string_view source, std::string_view otherwise) {
  source = source.substr(0, std::size_t{1} << 20);
  for (const ForeignText& foreign : foreign_texts) {
    if (source.find(foreign.mark) != npos) return bad_image(foreign.cause);
  }
  return bad_image(otherwise);
}

/// One pass that knows comments, strings and braces, and nothing else of the language.
class Cleaner {
 public:
  explicit Cleaner(std::string_view source) : source_(source), rest_(source) {
    out_.reserve(source.size());
  }

  Result<PtxText> run() {
    while (!rest_.empty()) {
      if (!take_blank()) SAFECU_TRY(take_other());
    }
    if (version_.empty()) return not_ptx(source_, "it holds only blanks and comments");
    SAFECU_TRY(check_end());
    std::string description = text("PTX ", version_, " for ", target_);
    return PtxText{std::move(out_), std::move(description)};
  }

 private:
  bool skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  bool at_line_end() const { return rest_.empty() || rest_[0] == '\n' || rest_[0] == '\r'; }

  char take() {
    const char letter = rest_[0];
    rest_.remove_prefix(1);
    return letter;
  }

  bool take_blank() {
    if (rest_[0] > ' ' && rest_[0] <= '~') return false;
    // "\r\r\n" is CRLF that was written through a text-mode stream once more.
    if (skip("\n") || skip("\r\n") || skip("\r\r\n") || skip("\r")) {
      out_ += '\n';
      ++line_;
    } else if (rest_[0] == ' ' || rest_[0] == '\t') {
      out_ += take();
    } else if (skip("\f") || skip("\v") || skip("\xc2\xa0")) {
      out_ += ' ';
    } else if (skip("\xef\xbb\xbf")) {
      // Dropping a byte order mark inside a line would join what is on either side of it.
      if (!out_.empty() && out_.back() != '\n') out_ += ' ';
    } else {
      return false;
    }
    return true;
  }

  Result<void> take_other() {
    if (rest_[0] == '#' || rest_.starts_with("//")) {
      while (!at_line_end()) take_in_comment();
      return {};
    }
    if (rest_.starts_with("/*")) return take_block_comment();
    if (version_.empty() && !expected_ && !rest_.starts_with(".version")) {
      return not_ptx(source_, "it is not a cubin, a fatbin or PTX, which starts with .version");
    }
    if (!is_plain(rest_[0])) {
      return bad_image("line ", line_, " of the PTX has ",
                       rest_[0] == '\0' ? "a NUL" : "a character that is not printable ASCII",
                       " outside comments and strings");
    }
    if (line_ != last_code_line_) last_code_start_ = out_.size();
    last_code_line_ = line_;
    if (rest_[0] == '"') return take_string();
    take_token();
    return {};
  }

  void take_in_comment() {
    const char letter = take();
    out_ += is_plain(letter) ? letter : '?';
  }

  Result<void> take_block_comment() {
    const std::size_t first_line = line_;
    rest_.remove_prefix(2);
    out_ += "/*";
    while (!skip("*/")) {
      if (rest_.empty()) {
        return bad_image("the PTX is cut short: the comment from line ", first_line, " never ends");
      }
      if (!take_blank()) take_in_comment();
    }
    out_ += "*/";
    return {};
  }

  /// Other bytes than ASCII become octal escapes, so that a path still leads to its file.
  Result<void> take_string() {
    out_ += take();
    while (!at_line_end() && rest_[0] != '"') {
      if (rest_.starts_with("\\\\") || rest_.starts_with("\\\"")) out_ += take();
      const char letter = take();
      if (is_plain(letter)) {
        out_ += letter;
        continue;
      }
      out_ += '\\';
      for (const int shift : {6, 3, 0}) {
        out_ += static_cast<char>('0' + ((static_cast<unsigned char>(letter) >> shift) & 7));
      }
    }
    if (rest_.empty())
      return bad_image("the PTX is cut short: it ends in a string, on line ", line_);
    if (rest_[0] == '"') out_ += take();
    last_token_ = "\"";
    return {};
  }

  void take_token() {
    const auto in_word = [](char letter) {
      return is_alphabetic(letter) || is_digit(letter) || letter == '_' || letter == '.';
    };
    const auto size =
        static_cast<std::size_t>(std::ranges::find_if_not(rest_, in_word) - rest_.begin());
    last_token_ = rest_.substr(0, std::max<std::size_t>(size, 1));
    rest_.remove_prefix(last_token_.size());
    out_ += last_token_;

    if (expected_) *std::exchange(expected_, nullptr) = last_token_.substr(0, 32);
    if (version_.empty()) expected_ = &version_;
    if (target_.empty() && last_token_ == ".target") expected_ = &target_;
    if (last_token_ == "{" && depth_++ == 0) block_line_ = line_;
    if (last_token_ == "}" && depth_ != 0) --depth_;
  }

  Result<void> check_end() const {
    if (target_.empty()) return bad_image("the PTX is cut short or incomplete: it has no .target");
    if (depth_ != 0) {
      return bad_image("the PTX is cut short: the { on line ", block_line_, " is never closed");
    }
    if (last_token_ == ";" || last_token_ == "}") return {};
    // These end with their line instead of a semicolon.
    const std::string_view last_line = std::string_view(out_).substr(last_code_start_);
    for (const char* directive : {".version", ".target", ".address_size", ".file", "@@DWARF"}) {
      if (last_line.starts_with(directive)) return {};
    }
    return bad_image("the PTX is cut short: line ", last_code_line_,
                     " ends in the middle of a statement");
  }

  std::string_view source_;
  std::string_view rest_;
  std::string out_;
  std::size_t line_ = 1;

  std::string_view version_;
  std::string_view target_;
  /// Where the next token goes, after the directive that it belongs to.
  std::string_view* expected_ = nullptr;

  std::size_t depth_ = 0;
  std::size_t block_line_ = 0;
  std::string_view last_token_;
  std::size_t last_code_line_ = 0;
  std::size_t last_code_start_ = 0;
};

}  // namespace

Result<PtxText> check_ptx(ByteView bytes) {
  std::string_view source = as_text(bytes);
  std::string decoded;
  if (const Encoding encoding = encoding_of(source); encoding.unit_size != 1) {
    decoded = to_utf8(source, encoding);
    source = decoded;
  }
  source = without_terminators(source);
  if (source.empty()) return bad_image("it holds only zeros or blanks");
  return Cleaner(source).run();
}

}  // namespace safecu::detail
