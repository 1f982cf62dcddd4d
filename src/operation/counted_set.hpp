// One reference to each of many objects, however often they are added.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <safecu/detail/ref.hpp>
#include <vector>

namespace safecu::detail {

/// It counts how often each `Shared` object was added. That takes no atomic operation, which would
/// cost more than all the rest of giving a node another buffer. It is a hash table with linear
/// probing, and allocates only to grow.
template <class T>
class CountedSet {
 public:
  CountedSet() = default;
  CountedSet(const CountedSet&) = delete;
  CountedSet& operator=(const CountedSet&) = delete;
  ~CountedSet() {
    for_each([](T& object) { object.drop_ref(); });
  }

  bool empty() const { return size_ == 0; }

  /// `object` is only compared, so it may be null or gone.
  bool contains(const T* object) const {
    return !empty() && entries_[place_of(object)].object != nullptr;
  }

  /// Returns true if it was not there.
  [[gnu::always_inline]] bool add(T& object) {
    if (!empty()) [[likely]] {
      if (Entry& entry = entries_[place_of(&object)]; entry.object != nullptr) [[likely]] {
        ++entry.count;
        return false;
      }
    }
    insert(object);
    return true;
  }

  /// Takes back one `add`. After the last, it returns the set's reference.
  [[gnu::always_inline]] Ref<T> remove(T& object) {
    const std::size_t place = place_of(&object);
    if (--entries_[place].count != 0) [[likely]]
      return {};
    erase(place);
    return Ref<T>::adopt(&object);
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const Entry& entry : entries_) {
      if (entry.object != nullptr) visit(*entry.object);
    }
  }

  void swap(CountedSet& other) noexcept {
    entries_.swap(other.entries_);
    std::swap(size_, other.size_);
    std::swap(mask_, other.mask_);
  }

 private:
  struct Entry {
    T* object = nullptr;
    std::size_t count = 0;
  };

  std::size_t home_of(const T* object) const {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return (std::bit_cast<std::uintptr_t>(object) * golden_ratio >> 36) & mask_;
  }
  /// Where it is, or would go.
  std::size_t place_of(const T* object) const {
    std::size_t place = home_of(object);
    while (entries_[place].object != object && entries_[place].object != nullptr) {
      place = (place + 1) & mask_;
    }
    return place;
  }

  [[gnu::noinline]] void insert(T& object) {
    if (4 * size_ >= entries_.size()) {
      std::vector<Entry> old(std::max<std::size_t>(8, 2 * entries_.size()));
      old.swap(entries_);
      mask_ = entries_.size() - 1;
      for (const Entry& entry : old) {
        if (entry.object != nullptr) entries_[place_of(entry.object)] = entry;
      }
    }
    entries_[place_of(&object)] = {&object, 1};
    ++size_;
    object.add_ref();
  }

  /// Moves later entries back, so that no search ends early at the gap.
  [[gnu::noinline]] void erase(std::size_t gap) {
    for (std::size_t next = (gap + 1) & mask_; entries_[next].object != nullptr;
         next = (next + 1) & mask_) {
      if (((next - home_of(entries_[next].object)) & mask_) < ((next - gap) & mask_)) continue;
      entries_[gap] = entries_[next];
      gap = next;
    }
    entries_[gap] = {};
    --size_;
  }

  std::vector<Entry> entries_;  // A power of two, at most a quarter full.
  std::size_t size_ = 0;
  std::size_t mask_ = 0;
};

}  // namespace safecu::detail
