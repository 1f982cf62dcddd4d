// Turns PTX, as editors and shells save it, into the plain ASCII that the driver insists on.
#include <algorithm>
#include <array>
#include <utility>

#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "image/formats.hpp"
#include "image/text.hpp"

namespace safecu::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t npos = std::string_view::npos;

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
    {"\x1b[", "it has a terminal's colour codes in it; save the text without them"},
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
    ImageInfo info;
    info.kind = ImageKind::ptx;
    info.architectures = {ImageArchitecture::named(target_, ImageKind::ptx)};
    info.symbols = ptx_symbols(out_);
    info.description = text("PTX ", version_, " for ", target_);
    return PtxText{std::move(out_), std::move(info)};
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
    } else if (skip("\f") || skip("\v") || skip("\xc2\xa0") || skip("\xa0")) {
      // The last two are the no-break space in UTF-8 and in Latin-1.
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
  const std::string source = SAFECU_TRY(decode_text(as_text(bytes)));
  if (source.empty()) return bad_image("it holds only zeros or blanks");
  return Cleaner(source).run();
}

}  // namespace safecu::detail
