// A checksum for stored bytes, which is the same in every build.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace safecu::detail {

/// FNV-1a, which any change of one byte changes.
inline std::uint64_t checksum(std::span<const std::byte> bytes) {
  std::uint64_t sum = 0xcbf29ce484222325;
  for (const std::byte byte : bytes) sum = (sum ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
  return sum;
}

}  // namespace safecu::detail
