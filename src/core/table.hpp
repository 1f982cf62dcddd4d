// Printing snapshots.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/fail.hpp"

namespace safecu::detail {

using Rows = std::vector<std::pair<std::string, std::string>>;

/// One line for each row, with the values in one column.
inline std::string aligned(const Rows& rows) {
  std::size_t width = 0;
  for (const auto& row : rows) width = std::max(width, row.first.size());
  std::string out;
  for (const auto& [label, value] : rows) {
    out += text(label, std::string(width + 2 - label.size(), ' '), value, "\n");
  }
  return out;
}

/// "512 bytes", or "1.5 MiB (1572864 bytes)".
inline std::string bytes_text(std::uint64_t bytes) {
  constexpr std::uint64_t mebibyte = 1 << 20;
  if (bytes < mebibyte) return text(bytes, " bytes");
  return text(bytes / mebibyte, ".", bytes % mebibyte * 10 / mebibyte, " MiB (", bytes, " bytes)");
}

}  // namespace safecu::detail
