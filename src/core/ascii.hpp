// Kinds of character. The tests of <cctype> depend on the locale, and take no negative char.
#pragma once

namespace safecu::detail {

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

}  // namespace safecu::detail
