// One spelling for all the ways to write a kernel's C++ name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace safecu::detail {

/// Equal for "void ns::scale<unsigned>(const float *in)" and what `demangle` makes of that kernel.
struct NameKey {
  /// The qualified name with its template arguments.
  std::string name;
  /// The parameter list with its parentheses, if there is one.
  std::optional<std::string> parameters;

  /// `name` without the function's own template arguments.
  std::string_view template_name() const;
  /// `template_name()` without its namespaces.
  std::string_view identifier() const;
};

/// Takes any text, in linear time.
NameKey name_key(std::string_view spelling);

}  // namespace safecu::detail
