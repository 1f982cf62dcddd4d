/// \file
/// The quick test of whether a word may be a buffer's address. Nothing here is public.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <safecu/core/macros.hpp>

namespace safecu::detail {

inline constexpr std::size_t word_size = sizeof(std::uint64_t);

/// All addresses that have ever been handed out lie within these. They only widen.
struct AddressBounds {
  std::atomic<std::uint64_t> first{UINT64_MAX};
  std::atomic<std::uint64_t> end{0};
};

SAFECU_API extern AddressBounds handed_out;

/// Calls `visit(word, offset)` for each such word of a value that lies at `offset` in a kernel's
/// argument block, and is aligned there.
template <class Visit>
[[gnu::always_inline]] inline void for_each_likely_address(const void* value, std::size_t size,
                                                           std::size_t offset, Visit visit) {
  if (size < word_size) return;
  const std::uint64_t first = handed_out.first.load(std::memory_order_relaxed);
  const std::uint64_t end = handed_out.end.load(std::memory_order_relaxed);
  const std::uint64_t span = end > first ? end - first : 0;
  for (std::size_t at = -offset % word_size; at + word_size <= size; at += word_size) {
    std::uint64_t word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(value) + at, word_size);
    if (word - first < span) visit(word, offset + at);
  }
}

[[gnu::always_inline]] inline bool has_likely_address(const void* value, std::size_t size,
                                                      std::size_t offset) {
  bool has = false;
  for_each_likely_address(value, size, offset, [&](std::uint64_t, std::size_t) { has = true; });
  return has;
}

}  // namespace safecu::detail
