#include "symbol/name_index_guess.hpp"

#include <algorithm>
#include <vector>

#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "symbol/mangled_name_codes.hpp"
#include "symbol/name_index_key.hpp"

namespace safecu::detail {
namespace {

std::vector<std::string_view> split_at(std::string_view list, std::string_view separator) {
  std::vector<std::string_view> items;
  for (std::size_t end = 0; end != std::string_view::npos;) {
    end = list.find(separator);
    items.push_back(list.substr(0, end));
    list.remove_prefix(std::min(items.back().size() + separator.size(), list.size()));
  }
  return items;
}

std::optional<std::string> mangled_argument(std::string_view argument) {
  const auto* builtin = std::ranges::find(builtin_codes, argument, &BuiltinCode::name);
  if (builtin != builtin_codes.end()) return std::string(builtin->code);
  const bool negative = argument.starts_with('-');
  argument.remove_prefix(negative ? 1 : 0);
  if (argument.empty() || !std::ranges::all_of(argument, is_digit)) return std::nullopt;
  return text(negative ? "Lin" : "Li", argument, "E");
}

}  // namespace

std::optional<std::string> guess_variable_symbol(std::string_view name) {
  const NameKey key = name_key(name);
  if (key.parameters) return std::nullopt;
  std::string whole = key.with_optional_parts();
  const std::string_view qualified = std::string_view(whole).substr(0, whole.find('<'));

  std::string symbol;
  const std::vector<std::string_view> scopes = split_at(qualified, "::");
  for (const std::string_view scope : scopes) {
    if (scope.empty() || !std::ranges::all_of(scope, in_identifier)) return std::nullopt;
    symbol += text(scope.size(), scope);
  }
  if (qualified.size() != whole.size()) {
    if (!whole.ends_with('>')) return std::nullopt;
    const std::string list =
        whole.substr(qualified.size() + 1, whole.size() - qualified.size() - 2);
    symbol += 'I';
    for (const std::string_view argument : split_at(list, ",")) {
      const std::optional<std::string> mangled = mangled_argument(argument);
      if (!mangled) return std::nullopt;
      symbol += *mangled;
    }
    symbol += 'E';
  } else if (scopes.size() == 1) {
    return whole;
  }
  return scopes.size() == 1 ? text("_Z", symbol) : text("_ZN", symbol, "E");
}

}  // namespace safecu::detail
