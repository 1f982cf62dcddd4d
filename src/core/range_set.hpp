// Ranges of addresses, and a set of them that may overlap.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <tuple>

namespace safecu::detail {

/// Memory that has no address, such as a CUDA array, is given a range from here on, so that its
/// accesses compare like any others. No pointer has such a value.
inline constexpr std::uint64_t first_opaque_address = std::uint64_t{1} << 62;

struct AddressRange {
  std::uint64_t first = 0;
  std::uint64_t size = 0;

  std::uint64_t end() const { return first + size; }
  bool contains(std::uint64_t address) const { return address - first < size; }
  bool covers(AddressRange other) const { return first <= other.first && other.end() <= end(); }
  /// Empty if they have no byte in common.
  AddressRange overlap(AddressRange other) const {
    const std::uint64_t from = std::max(first, other.first);
    return {from, std::max(from, std::min(end(), other.end())) - from};
  }
};

/// It sorts its ranges by the power of two of their size and then by their start, so that a search
/// need look only as far back as one of each power can be long. An empty one overlaps nothing.
template <class T>
class RangeSet {
 public:
  bool empty() const { return items_.empty(); }

  /// `id` tells apart the ranges that start at one address.
  void insert(AddressRange range, std::uint64_t id, T value) {
    powers_ |= std::uint64_t{1} << power_of(range);
    items_.insert_or_assign(Key{power_of(range), range.first, id}, Item{range, std::move(value)});
  }

  /// Calls `visit(AddressRange, T&)` for each that overlaps `range`, and erases it if that is true.
  template <class Visit>
  void erase_overlapping(AddressRange range, Visit visit) {
    for (std::uint64_t left = powers_; left != 0; left &= left - 1) {
      const int power = std::countr_zero(left);
      const std::uint64_t from = range.first - std::min(range.first, std::uint64_t{2} << power);
      const auto last = items_.lower_bound({power, range.end(), 0});
      for (auto each = items_.lower_bound({power, from, 0}); each != last;) {
        const AddressRange found = each->second.range;
        const bool goes = found.overlap(range).size != 0 && visit(found, each->second.value);
        each = goes ? items_.erase(each) : std::next(each);
      }
    }
    if (empty()) powers_ = 0;
  }

  template <class Visit>
  void for_each_overlapping(AddressRange range, Visit visit) {
    erase_overlapping(range, [&](AddressRange found, T& value) {
      visit(found, value);
      return false;
    });
  }

  /// Takes out one that is there.
  T extract(AddressRange range, std::uint64_t id) {
    return std::move(items_.extract({power_of(range), range.first, id}).mapped().value);
  }

 private:
  using Key = std::tuple<int, std::uint64_t, std::uint64_t>;
  struct Item {
    AddressRange range;
    T value;
  };

  static int power_of(AddressRange range) { return 63 - std::countl_zero(range.size | 1); }

  std::map<Key, Item> items_;
  std::uint64_t powers_ = 0;  // A bit for each that may be in use.
};

}  // namespace safecu::detail
