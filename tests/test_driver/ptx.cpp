// PTX: its declarations, and enough of a syntax check to give a JIT log for broken text.
#include <algorithm>
#include <cctype>
#include <charconv>

#include "test_driver/image.hpp"

namespace test_driver {
namespace {

constexpr std::string_view opcodes =
    " abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev"
    " brkpt brx call clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard "
    "div dp2a dp4a elect ex2 exit fence fma fns getctarank griddepcontrol isspacep istypep ld "
    "ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max mbarrier membar min mma mov movmatrix mul "
    "mul24 multimem nanosleep neg not or pmevent popc prefetch prefetchu prmt rcp red redux rem "
    "ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stackrestore "
    "stacksave stmatrix sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4 "
    "trap txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 "
    "vmin vmin2 vmin4 vote vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma xor ";

int number(std::string_view digits) {
  int value = 0;
  std::from_chars(digits.begin(), digits.end(), value);
  return value;
}

struct Declaration {
  std::string name;
  std::size_t size = 0;
  std::size_t alignment = 0;
  bool managed = false;
};

class Reader {
 public:
  Reader(std::string_view text, int architecture)
      : text_(text.substr(0, text.find('\0'))), architecture_(architecture) {}

  Module read() {
    if (next() != ".version") throw BadImage{CUDA_ERROR_INVALID_IMAGE, ""};
    check_version(next());
    check_characters();
    while (!next().empty()) {
      if (token_ == ".target") {
        read_target();
      } else if (token_ == ".entry") {
        read_entry();
      } else if (token_ == ".global" || token_ == ".const") {
        read_variable();
      } else if (token_ == ".func") {
        KernelImage ignored;
        while (more() != ";" && token_ != "{") continue;
        if (token_ == "{") read_body(ignored);
      } else if (token_ == ".file") {
        skip_line();
      } else if (token_ == ".section") {
        skip_to("}");
      }
    }
    if (module_.ptx_version == 0) fail("Missing .target directive");
    module_.binary_version = architecture_;
    return std::move(module_);
  }

 private:
  [[noreturn]] void fail(const std::string& what, CUresult code = CUDA_ERROR_INVALID_PTX) const {
    const auto line = std::ranges::count(text_.substr(0, at_), '\n') + 1;
    throw BadImage{
        code, "ptxas application ptx input, line " + std::to_string(line) + "; fatal   : " + what};
  }

  void skip_past(std::string_view end) {
    at_ = std::min(text_.find(end, at_), text_.size() - end.size()) + end.size();
  }

  void skip_line() { skip_past("\n"); }

  void skip_space() {
    while (at_ < text_.size()) {
      const std::string_view start = text_.substr(at_, 2);
      if (start == "//" || start[0] == '#') {
        skip_line();
      } else if (start == "/*") {
        skip_past("*/");
      } else if (std::isspace(static_cast<unsigned char>(start[0])) != 0) {
        ++at_;
      } else {
        return;
      }
    }
  }

  // A word, a string or one other character. Empty at the end.
  std::string_view next() {
    skip_space();
    const std::size_t start = at_;
    const auto in_word = [](char c) {
      return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '.' || c == '$' ||
             c == '%';
    };
    while (at_ < text_.size() && in_word(text_[at_])) ++at_;
    if (at_ == start && at_ < text_.size()) ++at_;
    if (text_.substr(start).starts_with('"')) skip_past("\"");
    return token_ = text_.substr(start, at_ - start);
  }

  std::string_view more() {
    if (next().empty()) fail("Parsing error near '': syntax error");
    return token_;
  }

  std::string_view peek() {
    const std::size_t at = at_;
    const std::string_view current = token_;
    const std::string_view following = next();
    at_ = at;
    token_ = current;
    return following;
  }

  void skip_to(std::string_view token) {
    while (token_ != token) more();
  }

  void check_characters() {
    const auto* const odd = std::ranges::find_if(text_, [](char c) { return (c & 0x80) != 0; });
    if (odd == text_.end()) return;
    at_ = odd - text_.begin();
    fail("Unexpected non-ASCII character encountered");
  }

  // CUDA 12.4 reads PTX 8.4, and 13.0 reads 9.0.
  void check_version(std::string_view version) {
    const int major = the<Driver>().version / 1000 - 4;
    const int minor = the<Driver>().version % 1000 / 10;
    if (std::pair(number(version), number(version.substr(version.find('.') + 1))) >
        std::pair(major, minor)) {
      fail("Unsupported .version " + std::string(version) + "; current version is '" +
               std::to_string(major) + "." + std::to_string(minor) + "'",
           CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    }
  }

  void read_target() {
    module_.ptx_version = number(more().substr(token_.find('_') + 1));
    target_ = token_;
    if (module_.ptx_version > architecture_) {
      fail("SM version specified by .target is higher than default SM version assumed");
    }
  }

  // From after the state space to the token that follows the name and its dimensions.
  Declaration read_declaration() {
    Declaration result;
    std::size_t lanes = 1;
    bool pointer = false;  // An alignment after .ptr is that of what it points to.
    while (more().starts_with('.')) {
      pointer = pointer || token_.starts_with(".ptr");
      if (token_.ends_with(".align")) {
        const int alignment = number(more());
        if (!pointer) result.alignment = alignment;
      } else if (token_ == ".attribute") {
        result.managed = true;
        skip_to(")");
      } else if (token_.starts_with(".v")) {
        lanes = number(token_.substr(2));
      } else if (token_.size() > 2 && number(token_.substr(2)) > 0) {
        result.size = number(token_.substr(2)) / 8;
      }
    }
    result.name = token_;
    result.size *= lanes;
    result.alignment = std::max({result.alignment, result.size, std::size_t{1}});
    while (more() == "[") {
      result.size *= number(more());
      skip_to("]");
    }
    return result;
  }

  void read_variable() {
    const bool constant = token_ == ".const";
    const Declaration variable = read_declaration();
    skip_to(";");
    if (variable.size > 0) module_.variables[variable.name] = {variable.size, variable.managed};
    if (constant) module_.constant_bytes += static_cast<int>(variable.size);
  }

  Dim read_dimensions() {
    Dim result{1, 1, 1};
    for (unsigned& extent : result) {
      extent = number(more());
      if (peek() != ",") break;
      more();
    }
    return result;
  }

  void read_entry() {
    KernelImage& kernel = module_.kernels[std::string(more())];
    // Parameters are aligned within the constant bank, where they do not start at zero.
    const std::size_t base = architecture_ >= 90 ? 0x210 : 0x160;
    while (more() != "{") {
      if (token_ == ".param") {
        const Declaration parameter = read_declaration();
        const std::size_t offset = round_up(base + kernel.parameter_bytes(), parameter.alignment);
        kernel.parameters.push_back({offset - base, parameter.size});
      } else if (token_ == ".maxntid" || token_ == ".reqntid") {
        const auto [x, y, z] = read_dimensions();
        kernel.max_threads = static_cast<int>(x * y * z);
      } else if (token_ == ".reqnctapercluster") {
        kernel.cluster = read_dimensions();
      } else if (token_ == ".explicitcluster") {
        kernel.needs_cluster = true;
      }
    }
    kernel.registers = std::min(32, 8 + 2 * static_cast<int>(kernel.parameters.size()));
    read_body(kernel);
  }

  void read_body(KernelImage& kernel) {
    for (int depth = 1; depth > 0;) {
      more();
      if (token_ == "{" || token_ == "}") {
        depth += token_ == "{" ? 1 : -1;
      } else if (token_ == ".loc") {
        skip_line();
      } else if (token_ == "@") {
        if (more() == "!") more();
      } else if (token_ == ".shared" || token_ == ".local") {
        int& total = token_ == ".shared" ? kernel.shared_bytes : kernel.local_bytes;
        total += static_cast<int>(read_declaration().size);
        skip_to(";");
      } else if (token_.find('.') == std::string_view::npos && peek() == ":") {
        more();
      } else {
        const std::string opcode(token_.substr(0, token_.find('.')));
        if (!opcode.empty() && opcode != ";" &&
            opcodes.find(" " + opcode + " ") == std::string_view::npos) {
          fail("Not a name of any known instruction: '" + opcode + "'");
        }
        if (opcode == "wgmma" && target_ != "sm_90a") {
          fail("Instruction '" + std::string(token_) + "' not supported on .target '" + target_ +
               "'");
        }
        skip_to(";");
      }
    }
  }

  std::string_view text_;
  int architecture_;
  std::size_t at_ = 0;
  std::string_view token_;
  std::string target_;
  Module module_;
};

}  // namespace

Module read_ptx(std::string_view text, int architecture) {
  return Reader(text, architecture).read();
}

}  // namespace test_driver
