// Reads the declarations at the top level of PTX.
#include <algorithm>

#include "core/ascii.hpp"
#include "image/formats.hpp"

namespace safecu::detail {
namespace {

/// Takes the next word, mark, comment or string from `ptx`, which is not empty.
std::string_view take_ptx_token(std::string_view& ptx) {
  const auto through = [&](std::string_view end, std::size_t from) {
    return std::min(ptx.find(end, from), ptx.size()) + end.size();
  };
  const auto in_word = [](char letter) {
    return is_alphabetic(letter) || is_digit(letter) || letter == '_' || letter == '.' ||
           letter == '$' || letter == '%';
  };
  auto size = static_cast<std::size_t>(std::ranges::find_if_not(ptx, in_word) - ptx.begin());
  if (ptx.starts_with("//")) size = through("\n", 2);
  if (ptx.starts_with("/*")) size = through("*/", 2);
  if (ptx.starts_with('"')) size = through("\"", 1);
  const std::string_view token = ptx.substr(0, std::max<std::size_t>(size, 1));
  ptx.remove_prefix(token.size());
  return token;
}

/// Counts the parameters of the kernel whose name `ptx` follows.
std::size_t count_params(std::string_view ptx) {
  std::size_t count = 0;
  while (!ptx.empty()) {
    const std::string_view token = take_ptx_token(ptx);
    if (token == ")" || token == "{" || token == ";" || token == ".entry") break;
    if (token == ".param" || token.starts_with(".param.")) ++count;
  }
  return count;
}

}  // namespace

std::vector<ImageSymbol> ptx_symbols(std::string_view ptx) {
  using Linkage = ImageSymbol::Linkage;
  std::vector<ImageSymbol> symbols;
  ImageSymbol next;
  bool declaring = false;
  bool is_kernel = false;
  bool is_weak = false;
  std::size_t depth = 0;
  while (!ptx.empty()) {
    const std::string_view token = take_ptx_token(ptx);
    const char first = token[0];
    if (first == '(' || first == '{') ++depth;
    if ((first == ')' || first == '}') && depth != 0) --depth;
    if (depth != 0) continue;

    if (token == ".visible") {
      next.linkage = Linkage::unique;
    } else if (token == ".extern") {
      next.linkage = Linkage::undefined;
    } else if (token == ".weak" || token == ".common") {
      is_weak = true;
    } else if (token == ".entry" || token == ".func" || token == ".global" || token == ".const") {
      next.is_variable = token == ".global" || token == ".const";
      declaring = true;
      is_kernel = token == ".entry";
    } else if (first == '_' || first == '$' || is_alphabetic(first)) {
      // Shared memory has no address on the host, and `.extern` marks its dynamic part.
      const bool wanted = next.linkage == Linkage::undefined
                              ? declaring && !driver_provides(token)
                              : declaring || next.linkage == Linkage::unique;
      next.name = token;
      next.is_local = next.linkage == Linkage::repeatable && !is_weak;
      if (declaring && is_kernel) next.param_count = count_params(ptx);
      if (wanted) symbols.push_back(std::move(next));
      next = {};
      declaring = is_weak = false;
    }
  }
  return symbols;
}

}  // namespace safecu::detail
