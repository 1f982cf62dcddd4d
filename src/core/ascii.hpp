// Kinds of character. The tests of <cctype> depend on the locale, and take no negative char.
#pragma once

namespace safecu::detail {

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

constexpr bool is_alphabetic(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

}  // namespace safecu::detail
