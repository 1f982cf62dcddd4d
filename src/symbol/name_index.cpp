#include "symbol/name_index.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <span>
#include <tuple>
#include <unordered_map>

#include "core/fail.hpp"
#include "symbol/mangled_name.hpp"
#include "symbol/name_index_key.hpp"

namespace safecu::detail {
namespace {

using Positions = std::vector<std::size_t>;

constexpr std::size_t most_candidates = 12;
constexpr std::size_t most_suggestions = 5;
constexpr int most_result_types = 8;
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

NameKey key_of(const SpelledName& spelled) {
  NameKey key = name_key(spelled.name);
  NameKey call = name_key(spelled.parameters);
  key.parameters = std::move(call.parameters);
  key.optional_in_parameters = std::move(call.optional_in_parameters);
  return key;
}

}  // namespace

struct NameIndex::Tables {
  /// One way to write a symbol.
  struct Spelling {
    NameKey key;
    std::size_t position = 0;
  };

  std::vector<std::string> symbols;
  const char* noun = nullptr;
  std::size_t preferred = 0;
  std::unordered_map<std::string_view, std::size_t> by_symbol;

  // Filled by the first lookup that is not an exact symbol.
  std::once_flag demangled;
  /// Each symbol as messages spell it, in their order, and then other tools' spellings that differ.
  std::vector<Spelling> all;
  std::unordered_map<std::string_view, Positions> by_name;
  std::unordered_map<std::string_view, Positions> by_template_name;

  void demangle_all() {
    by_name.clear();
    by_template_name.clear();
    all.assign(symbols.size(), {});
    for (std::size_t index = 0; index < symbols.size(); ++index) {
      const std::array<SpelledName, 3> spelled = spellings(symbols[index]);
      all[index] = {key_of(spelled[0]), index};
      for (const SpelledName& other : std::span(spelled).subspan(1)) {
        if (other != spelled[0]) all.push_back({key_of(other), index});
      }
    }
    for (std::size_t index = 0; index < all.size(); ++index) {
      const auto& [key, position] = all[index];
      if (is_repeat(position)) continue;
      by_name[key.name].push_back(index);
      if (key.template_name() != key.name) by_template_name[key.template_name()].push_back(index);
    }
  }

  bool is_repeat(std::size_t position) const { return by_symbol.at(symbols[position]) != position; }

  /// Of the first `count` symbols, those with this very name, else the instances of the template
  /// with this name. Only if there are none do other tools' spellings and omitted parts count.
  Positions matches(const NameKey& asked, std::size_t count = SIZE_MAX) const {
    Positions found;
    for (const bool exact : {true, false}) {
      for (const auto* table : {&by_name, &by_template_name}) {
        const auto entry = table->find(asked.name);
        if (entry == table->end() || !found.empty()) continue;
        for (const std::size_t index : entry->second) {
          const auto& [key, position] = all[index];
          const bool fits = exact ? index == position && key.equals(asked) : key.resembles(asked);
          if (fits && position < count) found.push_back(position);
        }
      }
    }
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    return found;
  }

  /// The comparisons in an `enable_if` look like brackets, so its end is found by trying.
  Positions matches_after_result_type(std::string_view name, std::size_t count) const {
    constexpr std::string_view end = "::type ";
    Positions found = matches(name_key(name), count);
    for (int tries = 0; tries < most_result_types && found.empty(); ++tries) {
      const std::size_t start = name.find(end);
      if (start == std::string_view::npos) break;
      name.remove_prefix(start + end.size());
      if (const NameKey key = name_key(name); key.parameters) found = matches(key, count);
    }
    return found;
  }

  /// Keys drop some detail, such as the type in `k<1u>`, which the exact spelling still has.
  std::optional<std::size_t> spelled_exactly(const Positions& candidates,
                                             std::string_view name) const {
    const std::string wanted = without_blanks(std::string(name));
    // For each style, those whose whole signature fits, and those whose name does.
    std::array<Positions, 6> found;
    for (const std::size_t index : candidates) {
      const std::array<SpelledName, 3> spelled = spellings(symbols[index]);
      for (std::size_t style = 0; style < spelled.size(); ++style) {
        const std::string own = without_blanks(spelled[style].name);
        const std::string whole = own + without_blanks(spelled[style].parameters);
        if (wanted == own || wanted.ends_with(whole)) found[style].push_back(index);
        if (wanted.find(own + "(") != std::string::npos) found[3 + style].push_back(index);
      }
    }
    const auto* single = std::ranges::find(found, 1U, &Positions::size);
    return single != found.end() ? std::optional(single->front()) : std::nullopt;
  }

  /// Nothing if `name` fits none of the first `count` symbols.
  std::optional<Result<std::size_t>> find_among(std::string_view name, std::size_t count) const {
    const Positions found = matches_after_result_type(name, count);
    if (found.empty()) return std::nullopt;
    if (found.size() == 1) return found[0];
    if (const std::optional<std::size_t> exact = spelled_exactly(found, name)) return *exact;
    return fail(Errc::ambiguous, "\"", shortened(name), "\" fits ", found.size(), " ", noun,
                "s; ask for one of: ", listing(found, most_candidates));
  }

  std::string signature(std::size_t index) const {
    const std::string whole = demangle(symbols[index]);
    return whole.starts_with("void ") ? whole.substr(5) : whole;
  }

  /// Each as it can be asked for: by its symbol where its signature does not single it out.
  std::string listing(const Positions& positions, std::size_t most) const {
    std::string out;
    for (std::size_t shown = 0; shown < std::min(positions.size(), most); ++shown) {
      const std::size_t index = positions[shown];
      const std::string whole = signature(index);
      out += text(shown == 0 ? "" : "; ", shortened(whole));
      if (whole != symbols[index] && matches(all[index].key).size() > 1) {
        out += text(" as ", shortened(symbols[index]));
      }
    }
    if (positions.size() > most) out += text("; and ", positions.size() - most, " more");
    return out;
  }

  Positions nearest(const NameKey& key) const {
    std::vector<std::tuple<std::size_t, std::size_t, std::size_t>> ranked;
    ranked.reserve(symbols.size());
    const std::string_view identifier = key.identifier();
    for (std::size_t index = 0; index < symbols.size(); ++index) {
      if (is_repeat(index)) continue;
      ranked.emplace_back(edit_distance(identifier, all[index].key.identifier()),
                          edit_distance(key.name, all[index].key.name), index);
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

NameIndex::NameIndex(std::vector<std::string> symbols, const char* noun, std::size_t preferred)
    : tables_(std::make_unique<Tables>()) {
  tables_->noun = noun;
  tables_->preferred = preferred;
  tables_->symbols = std::move(symbols);
  tables_->by_symbol.reserve(tables_->symbols.size());
  for (std::size_t index = 0; index < tables_->symbols.size(); ++index) {
    tables_->by_symbol.emplace(tables_->symbols[index], index);
  }
}

NameIndex::~NameIndex() = default;

Result<std::size_t> NameIndex::find(std::string_view name) const {
  Tables& tables = *tables_;
  const auto exact = tables.by_symbol.find(name);
  const bool is_symbol = exact != tables.by_symbol.end();
  // A later symbol that is not mangled may also be the C++ name of a preferred one.
  if (is_symbol && (exact->second < tables.preferred || name.starts_with("_Z")))
    return exact->second;
  if (tables.symbols.empty()) {
    return fail(Errc::not_found, "no ", tables.noun, " is named \"", shortened(name),
                "\": the library has no ", tables.noun, "s");
  }
  std::call_once(tables.demangled, [&] { tables.demangle_all(); });

  if (tables.preferred < tables.symbols.size()) {
    const auto found = tables.find_among(name, tables.preferred);
    if (found && (*found || !is_symbol)) return *found;
  }
  if (is_symbol) return exact->second;
  if (auto found = tables.find_among(name, SIZE_MAX)) return std::move(*found);
  return fail(Errc::not_found, "no ", tables.noun, " is named \"", shortened(name),
              "\"; the nearest: ",
              tables.listing(tables.nearest(name_key(demangle(name))), most_suggestions));
}

const std::vector<std::string>& NameIndex::symbols() const { return tables_->symbols; }

}  // namespace safecu::detail
