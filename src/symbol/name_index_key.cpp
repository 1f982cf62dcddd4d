#include "symbol/name_index_key.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "core/ascii.hpp"

namespace safecu::detail {
namespace {

/// Words that say nothing about which kernel is meant.
constexpr std::array noise = std::to_array<std::string_view>(
    {"__global__", "__grid_constant__", "__restrict__", "__restrict", "restrict", "struct", "class",
     "enum", "typename"});

using Alias = std::pair<std::string_view, std::string_view>;
constexpr std::array aliases = std::to_array<Alias>({
    {"int8_t", "signed char"},
    {"uint8_t", "unsigned char"},
    {"int16_t", "short"},
    {"uint16_t", "unsigned short"},
    {"int32_t", "int"},
    {"uint32_t", "unsigned int"},
    {"int64_t", "long"},
    {"uint64_t", "unsigned long"},
    {"size_t", "unsigned long"},
    {"ptrdiff_t", "long"},
    {"half", "__half"},
    {"half2", "__half2"},
    {"nv_bfloat16", "__nv_bfloat16"},
    {"true", "1"},
    {"false", "0"},
});

/// Whether a namespace is named as those are that hold a version: v2, __cxx11, CUB_300001_SM_900.
bool is_version_namespace(std::string_view name) {
  if (std::ranges::none_of(name, is_digit)) return false;
  const bool numbered = name.size() > 1 && (name[0] == 'v' || name[0] == 'V') && is_digit(name[1]);
  return numbered || name.starts_with('_') || name.starts_with("abi") || name.starts_with("lts_") ||
         name.starts_with("CUB_") || name.starts_with("THRUST_");
}

/// Whether `all` has the items of `some`, in their order.
bool has_in_order(const std::vector<OptionalPart>& all, const std::vector<OptionalPart>& some) {
  auto next = some.begin();
  for (const OptionalPart& part : all) {
    if (next != some.end() && *next == part) ++next;
  }
  return next == some.end();
}

bool equal_but_for_parentheses(std::string_view left, std::string_view right) {
  for (;; left.remove_prefix(1), right.remove_prefix(1)) {
    left.remove_prefix(std::min(left.find_first_not_of("() "), left.size()));
    right.remove_prefix(std::min(right.find_first_not_of("() "), right.size()));
    if (left.empty() || right.empty() || left[0] != right[0]) return left.empty() && right.empty();
  }
}

/// The keywords of an integer type, which can come in any order.
struct Integer {
  bool add(std::string_view word) {
    if (word == "long") {
      ++longs;
    } else if (word == "signed" || word == "unsigned") {
      sign = word;
    } else if (word == "short" || word == "char" || word == "__int128") {
      base = word;
    } else if (word != "int") {
      return false;
    }
    return seen = true;
  }

  std::string spelling() const {
    std::string out;
    if (sign == "unsigned" || (sign == "signed" && base == "char")) out.append(sign).append(" ");
    if (longs == 0) return out.append(base);
    return out.append(longs == 1 ? "long" : "long long");
  }

  bool seen = false;
  std::size_t longs = 0;
  std::string_view sign;
  std::string_view base = "int";
};

class KeyWriter {
 public:
  explicit KeyWriter(std::string_view spelling) : rest_(spelling) {}

  NameKey run() {
    skip("&");
    for (std::string_view token = next(); !token.empty(); token = next()) {
      if (in_identifier(token[0])) {
        word(token);
      } else {
        punctuation(token);
      }
    }
    end_item();
    NameKey key;
    if (parameters_start_ != std::string_view::npos && out_.ends_with(')')) {
      key.parameters = out_.substr(parameters_start_);
      if (key.parameters == "(void)") key.parameters = "()";
      out_.resize(parameters_start_);
    }
    for (OptionalPart& part : optional_) {
      const bool in_name = part.offset <= out_.size();
      if (!in_name) part.offset = 0;
      (in_name ? key.optional_in_name : key.optional_in_parameters).push_back(std::move(part));
    }
    key.name = std::move(out_);
    return key;
  }

 private:
  /// The template argument or parameter being written, at one level of brackets.
  struct Item {
    char bracket = '\0';
    std::size_t start = 0;
    Integer integer{};
    bool is_const = false;
    bool is_volatile = false;
  };

  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool skip(std::string_view text) {
    skip_blanks();
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void take_abi_tags() {
    while (rest_.starts_with("[abi:")) {
      const std::string_view tag = rest_.substr(0, std::min(rest_.find(']'), rest_.size()) + 1);
      optional_.push_back({out_.size(), std::string(tag)});
      rest_.remove_prefix(tag.size());
      skip_blanks();
    }
  }

  /// Takes back what was written from `size` on.
  void truncate(std::size_t size) {
    out_.resize(size);
    while (!optional_.empty() && optional_.back().offset > size) optional_.pop_back();
  }

  std::string_view next() {
    while (skip("(anonymous namespace)::") || skip("<unnamed>::")) continue;
    take_abi_tags();
    std::size_t size = rest_.starts_with("::") ? 2 : 1;
    if (!rest_.empty() && in_identifier(rest_[0])) {
      size =
          static_cast<std::size_t>(std::ranges::find_if_not(rest_, in_identifier) - rest_.begin());
    }
    const std::string_view token = rest_.substr(0, size);
    rest_.remove_prefix(token.size());
    return token;
  }

  bool item_is_empty() const { return out_.size() == items_.back().start; }

  /// cu++filt keeps the comma beside an empty pack: "k<int, >".
  bool is_empty_pack() const { return items_.back().bracket == '<' && item_is_empty(); }

  void put_word(std::string_view text) {
    if (!out_.empty() && in_identifier(out_.back())) out_ += ' ';
    out_ += text;
  }

  /// Writes the held-back keywords, so that `const` always follows what it qualifies.
  void flush(bool with_qualifiers) {
    Item& item = items_.back();
    if (item.integer.seen) put_word(std::exchange(item.integer, {}).spelling());
    if (std::exchange(item.is_const, false) && with_qualifiers) put_word("const");
    if (std::exchange(item.is_volatile, false) && with_qualifiers) put_word("volatile");
  }

  /// A parameter's own qualifiers are no part of a function's type.
  void end_item() { flush(items_.back().bracket != '('); }

  void word(std::string_view token) {
    Item& item = items_.back();
    if (std::ranges::find(noise, token) != noise.end() || item.integer.add(token)) return;
    if (token == "const" || token == "volatile") {
      (token == "const" ? item.is_const : item.is_volatile) = true;
      return;
    }
    const bool follows_type = item.integer.seen || (!item_is_empty() && !out_.ends_with("::"));
    if (is_digit(token[0])) {
      // "(char)97" and "97u" are 97.
      const bool negative = out_.ends_with(")-");
      if (items_.size() > 1 && out_[item.start] == '(' && (negative || out_.back() == ')')) {
        truncate(item.start);
        if (negative) out_ += '-';
      }
      put_word(token.substr(0, token.find_last_not_of("uUlL") + 1));
    } else if (items_.size() == 1 && (out_ == "void" || out_.ends_with(">::type"))) {
      // What came so far was the result type: void, or an enable_if that yields it.
      out_.clear();
      optional_.clear();
      item.start = 0;
      parameters_start_ = std::string_view::npos;
      put_name(token);
    } else if (!follows_type || item.bracket != '(' || token == "double" || name_goes_on()) {
      put_name(token);
    }  // What is left is the name of a parameter.
  }

  /// Whether the last word starts a function's name, as in "&(int ns::twice<int>(int))".
  bool name_goes_on() {
    skip_blanks();
    return rest_.starts_with("::") || rest_.starts_with('<') || rest_.starts_with('(');
  }

  void put_name(std::string_view token) {
    if (is_version_namespace(token) && skip("::")) {
      optional_.push_back({out_.size(), std::string(token) + "::"});
      return;
    }
    if (token == "operator") {
      // The marks of `operator<` and `operator->` are no brackets.
      skip_blanks();
      const std::string_view marks = rest_.substr(0, rest_.find_first_not_of("<>=-"));
      put_word(token);
      out_ += marks;
      rest_.remove_prefix(marks.size());
      return;
    }
    const std::size_t start = items_.back().start;
    const std::string_view scope = std::string_view(out_).substr(start);
    const auto* alias = std::ranges::find(aliases, token, &Alias::first);
    if (items_.size() > 1 && alias != aliases.end() && (scope.empty() || scope == "std::")) {
      truncate(start);
      token = alias->second;
    }
    put_word(token);
  }

  void punctuation(std::string_view token) {
    const char mark = token[0];
    if (token == "::") {
      if (!item_is_empty()) out_ += token;
    } else if (mark == ',') {
      end_item();
      if (!is_empty_pack()) out_ += mark;
      items_.back().start = out_.size();
    } else if (mark == '>' || mark == ')' || mark == '}' || mark == ']') {
      end_item();
      if (is_empty_pack() && out_.ends_with(',')) truncate(out_.size() - 1);
      out_ += mark;
      if (items_.size() > 1) items_.pop_back();
    } else {
      if (mark != '<') flush(true);
      if (mark == '(' && items_.size() == 1) parameters_start_ = out_.size();
      out_ += mark;
      if (mark == '<' || mark == '(' || mark == '{' || mark == '[') {
        items_.push_back({.bracket = mark, .start = out_.size()});
      }
    }
  }

  std::string_view rest_;
  std::string out_;
  std::vector<Item> items_{1};
  std::vector<OptionalPart> optional_;
  std::size_t parameters_start_ = std::string_view::npos;
};

}  // namespace

bool in_identifier(char letter) {
  return is_digit(letter) || is_alphabetic(letter) || letter == '_' || letter == '$' ||
         static_cast<unsigned char>(letter) >= 0x80;
}

bool NameKey::equals(const NameKey& asked) const {
  // A template's bare name says nothing about the parts in its arguments.
  const auto beyond =
      std::ranges::upper_bound(optional_in_name, asked.name.size(), {}, &OptionalPart::offset);
  return std::ranges::equal(std::span(optional_in_name.begin(), beyond), asked.optional_in_name) &&
         (!asked.parameters || (parameters == asked.parameters &&
                                optional_in_parameters == asked.optional_in_parameters));
}

bool NameKey::resembles(const NameKey& asked) const {
  if (!has_in_order(optional_in_name, asked.optional_in_name)) return false;
  return !asked.parameters ||
         (parameters && equal_but_for_parentheses(*parameters, *asked.parameters) &&
          has_in_order(optional_in_parameters, asked.optional_in_parameters));
}

std::string NameKey::with_optional_parts() const {
  std::string whole;
  std::size_t done = 0;
  for (const OptionalPart& part : optional_in_name) {
    whole.append(name, done, part.offset - done).append(part.text);
    done = part.offset;
  }
  return whole.append(name, done);
}

std::string_view NameKey::template_name() const {
  const std::string_view whole = name;
  if (!whole.ends_with('>')) return whole;
  std::size_t depth = 0;
  for (std::size_t index = whole.size(); index-- > 0;) {
    if (whole[index] == '>') ++depth;
    if (whole[index] == '<' && --depth == 0) return whole.substr(0, index);
  }
  return whole;
}

std::string_view NameKey::identifier() const {
  const std::string_view qualified = template_name();
  return qualified.substr(qualified.rfind(':') + 1);
}

NameKey name_key(std::string_view spelling) { return KeyWriter(spelling).run(); }

}  // namespace safecu::detail
