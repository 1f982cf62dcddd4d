// One reference to each of many objects, however often they are added.
#pragma once

#include <algorithm>
#include <safecu/detail/use_counts.hpp>

namespace safecu::detail {

/// It counts how often each `Shared` object was added. That takes no atomic operation, which would
/// cost more than all the rest of giving a node another buffer. It allocates only to grow.
template <class T>
class CountedSet : public UseCounts {
 public:
  CountedSet() = default;
  CountedSet(const CountedSet&) = delete;
  CountedSet& operator=(const CountedSet&) = delete;
  ~CountedSet() {
    for_each([](T& object) { object.drop_ref(); });
  }

  bool empty() const { return size_ == 0; }

  /// `object` is only compared, so it may be null or gone.
  bool contains(const T* object) const { return !empty() && entry_of(object).object != nullptr; }

  /// Returns true if it was not there.
  [[gnu::always_inline]] bool add(T& object) {
    if (!empty()) [[likely]] {
      if (Entry& entry = entry_of(&object); entry.object != nullptr) [[likely]] {
        ++entry.count;
        return false;
      }
    }
    insert(object);
    return true;
  }

  /// Takes back one `add`. After the last, it returns the set's reference.
  [[gnu::always_inline]] Ref<T> remove(T& object) {
    Entry& entry = entry_of(&object);
    if (--entry.count != 0) [[likely]]
      return {};
    erase(&entry - entries_.data());
    return Ref<T>::adopt(&object);
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const Entry& entry : entries_) {
      if (entry.object != nullptr) visit(static_cast<T&>(*entry.object));
    }
  }

  void swap(CountedSet& other) noexcept {
    entries_.swap(other.entries_);
    std::swap(size_, other.size_);
    std::swap(mask_, other.mask_);
  }

 private:
  [[gnu::noinline]] void insert(T& object) {
    if (4 * size_ >= entries_.size()) {
      decltype(entries_) old(std::max<std::size_t>(8, (size_ < 64 ? 4 : 2) * entries_.size()));
      old.swap(entries_);
      mask_ = entries_.size() - 1;
      for (const Entry& entry : old) {
        if (entry.object != nullptr) entry_of(entry.object) = entry;
      }
    }
    entry_of(&object) = {&object, 1};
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

  std::size_t size_ = 0;
};

}  // namespace safecu::detail
