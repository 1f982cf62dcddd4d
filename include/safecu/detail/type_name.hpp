/// \file
/// Knowing other libraries' types without their headers. Nothing here is public.
#pragma once

#include <safecu/core/macros.hpp>
#include <string_view>

namespace safecu::detail {

/// The name of a class or an enum, as the compiler spells it.
template <class T>
constexpr auto type_name() {
  // g++, clang and nvcc all end it with "T = name]".
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.find("T = ") + 4);
  name.remove_suffix(1);
  return name;
}

}  // namespace safecu::detail
