// One spelling for all the ways to write a kernel's C++ name.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

/// A part of a name that a person may leave out: an ABI tag, or a namespace that is named like an
/// inline one. A symbol does not say which namespaces are inline.
struct OptionalPart {
  /// Where it stood in `NameKey::name`. Zero for one in the parameters.
  std::size_t offset = 0;
  /// Such as "v2::" or "[abi:cxx11]".
  std::string text;

  bool operator==(const OptionalPart&) const = default;
};

/// Equal for "void ns::scale<unsigned>(const float *in)" and what `demangle` makes of that kernel.
struct NameKey {
  /// The qualified name with its template arguments.
  std::string name;
  /// The parameter list with its parentheses, if there is one.
  std::optional<std::string> parameters;
  /// What was taken out of those two.
  std::vector<OptionalPart> optional_in_name;
  std::vector<OptionalPart> optional_in_parameters;

  /// For a key whose `name` or `template_name()` is that of `asked`: whether `asked` says the same,
  /// as far as it goes.
  bool equals(const NameKey& asked) const;
  /// The same, where `asked` may lack optional parts and have other parentheses in expressions.
  bool resembles(const NameKey& asked) const;
  /// `name` with its optional parts back in place.
  std::string with_optional_parts() const;

  /// `name` without the function's own template arguments.
  std::string_view template_name() const;
  /// `template_name()` without its namespaces.
  std::string_view identifier() const;
};

bool in_identifier(char letter);

/// Takes any text, in linear time.
NameKey name_key(std::string_view spelling);

}  // namespace safecu::detail
