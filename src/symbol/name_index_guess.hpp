// A variable's symbol from its C++ name, for code whose symbols cannot be read.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace safecu::detail {

/// "_ZN2ns5tableIfLi4EEE" for "ns::table<float, 4>". Nothing unless the scopes are plain names, and
/// the template arguments are built-in types or numbers, which are taken for `int`s.
std::optional<std::string> guess_variable_symbol(std::string_view name);

}  // namespace safecu::detail
