#include "library/compiler_log.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "symbol/mangled_name.hpp"

namespace safecu::detail {
namespace {

/// What follows the first `lead` in `log`, up to the quote that `lead` ends with.
std::string_view quoted_after(std::string_view log, std::string_view lead) {
  const std::size_t start = log.find(lead);
  if (start == std::string_view::npos) return {};
  log.remove_prefix(start + lead.size());
  return log.substr(0, log.find(lead.back()));
}

bool is_listed(std::string_view word, std::string_view words) {
  return words.find(text(" ", word, " ")) != std::string_view::npos;
}

std::string header_advice(std::string_view log) {
  constexpr std::string_view in_cuda_std =
      " algorithm array atomic barrier bit bitset cassert ccomplex cfloat chrono climits cmath"
      " complex concepts cstddef cstdint cstdlib cstring ctime expected functional"
      " initializer_list iterator latch limits mdspan memory numbers numeric optional ranges ratio"
      " semaphore source_location span string_view tuple type_traits utility variant version ";
  constexpr std::string_view host_only =
      " any cctype cerrno charconv cinttypes compare cstdarg cstdio deque exception filesystem"
      " format fstream future iomanip iosfwd iostream istream list map mutex new ostream queue"
      " random regex set sstream stack stdexcept string thread typeinfo unordered_map"
      " unordered_set vector ";
  const std::string_view header = quoted_after(log, "open source file \"");
  const std::string name =
      header.ends_with(".h") ? text("c", header.substr(0, header.size() - 2)) : std::string(header);
  if (is_listed(name, in_cuda_std)) {
    return text("NVRTC has no standard headers: include <cuda/std/", name, "> for <", header,
                ">, and write cuda::std:: for std::");
  }
  if (!is_listed(name, host_only)) return {};
  return text("NVRTC has no standard headers, and those under cuda/std do not include <", header,
              ">: leave it out", name == "cstdio" ? ", as printf is built in" : "");
}

std::string architecture_advice(std::string_view log) {
  struct Instruction {
    std::string_view prefix;
    int first;
    int last;
  };
  constexpr int any = 999;
  constexpr std::array specific = std::to_array<Instruction>({{"wgmma", 90, 90},
                                                              {"setmaxnreg", 90, any},
                                                              {"tensormap.replace", 90, any},
                                                              {"tcgen05", 100, 110}});
  const std::string_view target = quoted_after(log, "not supported on .target '");
  if (target.empty()) return {};
  const int own = ImageArchitecture::named(target).number;
  for (const Instruction& instruction : specific) {
    if (log.find(text("Instruction '", instruction.prefix)) == std::string_view::npos) continue;
    const int needed =
        own >= instruction.first && own <= instruction.last ? own : instruction.first;
    const std::string name = text("sm_", needed, "a");
    if (name == target) continue;
    return text(instruction.prefix, " needs ", name, ", not ", target,
                ": compile and link with arch = \"", name, "\", or nvcc -arch=", name);
  }
  return {};
}

std::string symbol_advice(std::string_view log) {
  for (const char* lead : {"Unresolved extern function '", "Cannot take address of function '",
                           "Undefined reference to '"}) {
    const std::string_view symbol = quoted_after(log, lead);
    if (symbol.empty() || driver_provides(symbol)) continue;
    return text(demangle(symbol),
                " is unresolved: define it, or compile with relocatable_device_code and give a "
                "Linker the code that defines it");
  }
  return {};
}

/// NVRTC's log quotes the line, in which these look like ordinary characters or like none.
std::string character_advice(std::string_view log) {
  struct Character {
    std::string_view bytes;
    std::string_view name;
  };
  constexpr std::array characters = std::to_array<Character>({
      {"\xc2\xa0", "a no-break space"},
      {"\xe2\x80\xaf", "a narrow no-break space"},
      {"\xe2\x80\x8b", "a zero-width space"},
      {"\xef\xbb\xbf", "a byte order mark"},
      {"\xe2\x80\x9c", "a typographic quote"},
      {"\xe2\x80\x98", "a typographic quote"},
      {"\xe2\x80\x93", "a dash"},
      {"\xe2\x88\x92", "a typographic minus sign"},
      {"\x1b[", "a terminal's colour codes"},
      {"\xa0", "a no-break space"},
  });
  constexpr std::string_view lead = "unrecognized token\n";
  const std::size_t start = log.find(lead);
  if (start == std::string_view::npos) return {};
  log.remove_prefix(start + lead.size());
  const std::string_view line = log.substr(0, log.find('\n'));
  const auto* found = std::ranges::find_if(characters, [&](const Character& character) {
    return line.find(character.bytes) != std::string_view::npos;
  });
  if (found == characters.end()) return {};
  return text("the line with the unrecognized token has ", found->name, ": retype it in ASCII");
}

}  // namespace

std::string with_advice(std::string_view log) {
  std::string out(log);
  for (const auto advise : {header_advice, architecture_advice, symbol_advice, character_advice}) {
    if (const std::string advice = advise(log); !advice.empty()) out += text("\nnote: ", advice);
  }
  return out;
}

std::string symbol_listing(std::span<const ImageSymbol> symbols,
                           const std::function<bool(const ImageSymbol&)>& wanted) {
  constexpr std::size_t most_shown = 8;
  std::string out;
  std::size_t count = 0;
  for (const ImageSymbol& symbol : symbols) {
    if (!wanted(symbol) || ++count > most_shown) continue;
    out += text(count == 1 ? "" : ", ", demangle(symbol.name));
  }
  return count > most_shown ? text(out, " and ", count - most_shown, " more") : out;
}

}  // namespace safecu::detail
