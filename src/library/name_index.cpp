#include "library/name_index.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "core/fail.hpp"
#include "launch/mangled_name.hpp"
#include "library/name_index_key.hpp"

namespace safecu::detail {
namespace {

using Positions = std::vector<std::size_t>;

constexpr std::size_t most_candidates = 12;
constexpr std::size_t most_suggestions = 5;
constexpr std::size_t longest_shown = 400;
constexpr std::size_t longest_compared = 64;

std::string shortened(std::string_view name) {
  if (name.size() <= longest_shown) return std::string(name);
  return text(name.substr(0, longest_shown), "...");
}

/// The edits between two names, whatever their case. Past their common ends, only the first
/// `longest_compared` characters count.
std::size_t edit_distance(std::string_view left, std::string_view right) {
  const auto same = [](char one, char other) { return (one | 0x20) == (other | 0x20); };
  while (!left.empty() && !right.empty() && same(left.front(), right.front())) {
    left.remove_prefix(1);
    right.remove_prefix(1);
  }
  while (!left.empty() && !right.empty() && same(left.back(), right.back())) {
    left.remove_suffix(1);
    right.remove_suffix(1);
  }
  left = left.substr(0, longest_compared);
  right = right.substr(0, longest_compared);

  std::array<std::size_t, longest_compared + 1> row{};
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : left) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column <= right.size(); ++column) {
      const std::size_t replaced = diagonal + (same(letter, right[column - 1]) ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row[right.size()];
}

std::string without_blanks(std::string name) {
  std::erase(name, ' ');
  return name;
}

}  // namespace

struct NameIndex::Tables {
  std::vector<std::string> symbols;
  std::unordered_map<std::string_view, std::size_t> by_symbol;

  // Filled by the first lookup that is not an exact symbol.
  std::once_flag demangled;
  std::vector<NameKey> keys;
  std::unordered_map<std::string_view, Positions> by_name;
  std::unordered_map<std::string_view, Positions> by_template_name;

  void demangle_all() {
    by_name.clear();
    by_template_name.clear();
    keys.resize(symbols.size());
    for (std::size_t index = 0; index < symbols.size(); ++index) {
      // The name comes from `short_name`, as a result type can be too odd to tell from it.
      NameKey& key = keys[index];
      key = {name_key(short_name(symbols[index])).name,
             name_key(demangle(symbols[index])).parameters};
      by_name[key.name].push_back(index);
      if (key.template_name() != key.name) by_template_name[key.template_name()].push_back(index);
    }
  }

  /// The kernels with this very name, else the instances of the template with this name.
  Positions matches(const NameKey& key) const {
    Positions found;
    for (const auto* table : {&by_name, &by_template_name}) {
      const auto entry = table->find(key.name);
      if (entry == table->end() || !found.empty()) continue;
      for (const std::size_t index : entry->second) {
        if (!key.parameters || key.parameters == keys[index].parameters) found.push_back(index);
      }
    }
    return found;
  }

  /// Keys drop some detail, such as the type in `k<1u>`, which the exact spelling still has.
  Positions spelled_exactly(const Positions& candidates, std::string_view name) const {
    const std::string wanted = without_blanks(std::string(name));
    Positions found;
    for (const std::size_t index : candidates) {
      if (without_blanks(signature(index)) == wanted ||
          without_blanks(short_name(symbols[index])) == wanted) {
        found.push_back(index);
      }
    }
    return found;
  }

  std::string signature(std::size_t index) const {
    const std::string whole = demangle(symbols[index]);
    return whole.starts_with("void ") ? whole.substr(5) : whole;
  }

  /// Each kernel as it can be asked for: by its symbol where its signature does not single it out.
  std::string listing(const Positions& positions, std::size_t most) const {
    std::string out;
    for (std::size_t shown = 0; shown < std::min(positions.size(), most); ++shown) {
      const std::size_t index = positions[shown];
      const std::string whole = signature(index);
      out += text(shown == 0 ? "" : "; ", shortened(whole));
      if (whole != symbols[index] && matches(keys[index]).size() > 1) {
        out += text(" as ", shortened(symbols[index]));
      }
    }
    if (positions.size() > most) out += text("; and ", positions.size() - most, " more");
    return out;
  }

  Positions nearest(const NameKey& key) const {
    std::vector<std::tuple<std::size_t, std::size_t, std::size_t>> ranked;
    ranked.reserve(keys.size());
    const std::string_view identifier = key.identifier();
    for (std::size_t index = 0; index < keys.size(); ++index) {
      ranked.emplace_back(edit_distance(identifier, keys[index].identifier()),
                          edit_distance(key.name, keys[index].name), index);
    }
    const std::size_t count = std::min(ranked.size(), most_suggestions);
    std::ranges::partial_sort(ranked, ranked.begin() + static_cast<std::ptrdiff_t>(count));
    Positions positions;
    for (std::size_t rank = 0; rank < count; ++rank) {
      // Beside a likely typo, names that are far off are only noise.
      const std::size_t best = std::get<0>(ranked[0]);
      if (best <= 2 && std::get<0>(ranked[rank]) > best + 1) break;
      positions.push_back(std::get<2>(ranked[rank]));
    }
    return positions;
  }
};

NameIndex::NameIndex(std::vector<std::string> symbols) : tables_(std::make_unique<Tables>()) {
  tables_->symbols = std::move(symbols);
  tables_->by_symbol.reserve(tables_->symbols.size());
  for (std::size_t index = 0; index < tables_->symbols.size(); ++index) {
    tables_->by_symbol.emplace(tables_->symbols[index], index);
  }
}

NameIndex::~NameIndex() = default;

Result<std::size_t> NameIndex::find(std::string_view name) const {
  Tables& tables = *tables_;
  if (const auto exact = tables.by_symbol.find(name); exact != tables.by_symbol.end()) {
    return exact->second;
  }
  if (tables.symbols.empty()) {
    return fail(Errc::not_found, "no kernel is named \"", shortened(name),
                "\": the library has no kernels");
  }
  std::call_once(tables.demangled, [&] { tables.demangle_all(); });

  const Positions found = tables.matches(name_key(name));
  if (found.size() == 1) return found[0];
  if (found.empty()) {
    return fail(Errc::not_found, "no kernel is named \"", shortened(name), "\"; the nearest: ",
                tables.listing(tables.nearest(name_key(demangle(name))), most_suggestions));
  }
  if (const Positions exact = tables.spelled_exactly(found, name); exact.size() == 1) {
    return exact[0];
  }
  return fail(Errc::ambiguous, "\"", shortened(name), "\" fits ", found.size(),
              " kernels; ask for one of: ", tables.listing(found, most_candidates));
}

}  // namespace safecu::detail
