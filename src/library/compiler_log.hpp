// Naming the cause when NVRTC, nvJitLink or the driver refuses code.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "image/info.hpp"

namespace safecu::detail {

/// `log`, then a line for each known cause in it that says what to do.
std::string with_advice(std::string_view log);

/// The first few of the `wanted` symbols in C++, and how many more there are. Empty for none.
std::string symbol_listing(std::span<const ImageSymbol> symbols,
                           const std::function<bool(const ImageSymbol&)>& wanted);

}  // namespace safecu::detail
