// Feeds lines to the name parser and the name index: a name to look up, then the symbols. Run it
// with tools/fuzz.
#include <cstdint>

#include "require.hpp"
#include "symbol/mangled_name.hpp"
#include "symbol/name_index.hpp"
#include "symbol/name_index_guess.hpp"

namespace {

std::string take_line(std::string_view& text) {
  const std::size_t end = text.find('\n');
  std::string line(text.substr(0, end));
  text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
  return line;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace safecu::detail;
  std::string_view text(reinterpret_cast<const char*>(data), size);
  const std::string name = take_line(text);
  std::vector<std::string> symbols;
  while (!text.empty() && symbols.size() < 16) symbols.push_back(take_line(text));

  const NameIndex index(symbols);
  for (const std::string& symbol : symbols) {
    const auto exact = index.find(symbol);
    require(exact && symbols[*exact] == symbol);
    require(demangle(symbol).size() <= 1024 + 128 * symbol.size());
    require(!parameter_types(symbol) || symbol.find("_Z") != std::string::npos);
  }
  // A kernel is never missing under the name that messages give it.
  if (!symbols.empty()) {
    const auto first = index.find(short_name(symbols[0]));
    require(first || first.error().code() == safecu::Errc::ambiguous ||
            short_name(symbols[0]).ends_with(')') || symbols[0].find('(') != std::string::npos);
  }
  const auto guess = guess_variable_symbol(name);
  require(!guess || !guess->empty());
  const auto found = index.find(name);
  require(found ? *found < symbols.size() : found.error().message().size() < 16384);
  return 0;
}
