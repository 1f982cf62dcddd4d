/// \file
/// The part of a `CountedSet` that the inline `set_arg` needs. Nothing here is public.
#pragma once

#include <bit>
#include <cstdint>
#include <safecu/detail/recycled.hpp>
#include <safecu/detail/ref.hpp>
#include <utility>
#include <vector>

namespace safecu::detail {

/// How many uses each of some objects has. It is a hash table with linear probing.
class UseCounts {
 public:
  /// Moves one use from `from`, which has one, to `to`. Returns false, and does nothing, if that is
  /// the last use of `from`, or `to` has not been approved.
  [[gnu::always_inline]] bool try_move_use(const Shared* from, const Shared* to) {
    Entry& gains = entry_of(to);
    if (!gains.approved) [[unlikely]]
      return false;
    Entry& loses = entry_of(from);
    if (loses.count == 1) [[unlikely]]
      return false;
    --loses.count;
    ++gains.count;
    return true;
  }

  /// Approves an object that has a use, until it has none.
  void approve(const Shared* object) { entry_of(object).approved = true; }

 protected:
  struct Entry {
    Shared* object = nullptr;
    std::uint32_t count = 0;
    bool approved = false;
  };

  std::size_t home_of(const Shared* object) const {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return (std::bit_cast<std::uintptr_t>(object) * golden_ratio >> 36) & mask_;
  }
  /// Its entry, or the empty one where that would go. The table must have entries.
  [[gnu::always_inline]] const Entry& entry_of(const Shared* object) const {
    const Entry* entry = entries_.data() + home_of(object);
    while (__builtin_expect(entry->object != object, 0) && entry->object != nullptr) {
      if (++entry == entries_.data() + entries_.size()) entry = entries_.data();
    }
    return *entry;
  }
  [[gnu::always_inline]] Entry& entry_of(const Shared* object) {
    return const_cast<Entry&>(std::as_const(*this).entry_of(object));
  }

  std::vector<Entry, Recycled<Entry>> entries_;  // A power of two, at most a quarter full.
  std::size_t mask_ = 0;
};

}  // namespace safecu::detail
