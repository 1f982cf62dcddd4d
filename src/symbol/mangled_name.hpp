// Reading what a kernel's symbol says about it.
#pragma once

#include <array>
#include <optional>
#include <safecu/detail/arg_type.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

/// "void ns::scale<float>(float*, int)" for a mangled name; any other name is returned as it is.
std::string demangle(std::string_view symbol);

/// "ns::scale<float>": the demangled name without return type and parameters, for messages.
std::string short_name(std::string_view symbol);

/// A symbol in C++, as one demangler writes it.
struct SpelledName {
  std::string name;
  /// With its parentheses. Empty for a variable, and where it cannot be read.
  std::string parameters;

  bool operator==(const SpelledName&) const = default;
};

/// As `demangle`, c++filt and cu++filt write it, up to blanks and the place of `const`.
std::array<SpelledName, 3> spellings(std::string_view symbol);

/// The parameter types that `symbol` proves, one for each parameter, or nothing where it is not
/// mangled or cannot be read with certainty. A parameter of an uncertain type is `ArgType{}`.
std::optional<std::vector<ArgType>> parameter_types(std::string_view symbol);

}  // namespace safecu::detail
