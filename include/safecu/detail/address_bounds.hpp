/// \file
/// The quick test of whether a word may be a buffer's address. Nothing here is public.
#pragma once

#include <array>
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

  /// Pools lie near the bottom of the address space and other memory near its top, and many a pair
  /// of `int`s reads as an address between them. So each 4 GiB that is in use has a bit too. Above
  /// 48-bit addresses, regions share bits.
  static constexpr int region_shift = 32;
  static constexpr std::size_t region_count = 1 << 16;
  std::array<std::atomic<std::uint64_t>, region_count / 64> regions{};

  [[gnu::always_inline]] bool has_region_of(std::uint64_t address) const {
    const std::size_t region = (address >> region_shift) % region_count;
    return (regions[region / 64].load(std::memory_order_relaxed) >> region % 64 & 1) != 0;
  }

  /// Takes in the addresses from `from` to before `to`. Only one thread may call it at a time.
  void widen(std::uint64_t from, std::uint64_t to);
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
    if (word - first < span && handed_out.has_region_of(word)) visit(word, offset + at);
  }
}

[[gnu::always_inline]] inline bool has_likely_address(const void* value, std::size_t size,
                                                      std::size_t offset) {
  bool has = false;
  for_each_likely_address(value, size, offset, [&](std::uint64_t, std::size_t) { has = true; });
  return has;
}

}  // namespace safecu::detail
