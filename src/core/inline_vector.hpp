// A vector that needs no allocation while it is short.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "core/chunks.hpp"

namespace safecu::detail {

/// Up to `Count` items lie in the object itself, so moving it moves them. More lie on the heap, or
/// in memory that others own.
template <class T, std::uint32_t Count>
  requires std::is_trivially_copyable_v<T>
class InlineVector {
 public:
  InlineVector() = default;
  InlineVector(const InlineVector& other) { assign(other); }
  InlineVector(InlineVector&& other) noexcept
      : size_(std::exchange(other.size_, 0)),
        room_(std::exchange(other.room_, {})),
        storage_(other.storage_) {}
  /// It keeps the memory that it has, if that is enough.
  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) assign(other);
    return *this;
  }
  InlineVector& operator=(InlineVector&& other) noexcept {
    std::swap(size_, other.size_);
    std::swap(room_, other.room_);
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~InlineVector() { free(); }

  T* data() { return room_.is_outside ? storage_.outside : storage_.inside; }
  const T* data() const { return room_.is_outside ? storage_.outside : storage_.inside; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }

  void clear() { size_ = 0; }
  /// Becomes `count` items for the caller to set, and returns them.
  T* assign_unset(std::size_t count) {
    clear();
    reserve(count);
    size_ = static_cast<std::uint32_t>(count);
    return data();
  }
  /// The same for a new vector, which may take the memory from `arena`. That must outlive it, and
  /// what it is moved to.
  [[gnu::always_inline]] T* assign_unset(std::size_t count, Arena& arena) {
    size_ = static_cast<std::uint32_t>(count);
    if (count <= Count) return storage_.inside;
    const bool on_heap = count * sizeof(T) > Arena::largest;
    room_ = {size_ & Room::most, true, on_heap};
    return storage_.outside = on_heap ? std::allocator<T>().allocate(count)
                                      : static_cast<T*>(arena.allocate(count * sizeof(T)));
  }
  /// Has a new vector use `memory`, which must outlive it and what it is moved to.
  void use(std::span<T> memory) {
    if (memory.empty()) return;
    storage_.outside = memory.data();
    room_ = {static_cast<std::uint32_t>(memory.size()) & Room::most, true, false};
  }
  void push_back(T item) {
    reserve(size() + 1);
    data()[size_++] = item;
  }
  void insert(const T* place, T item) {
    const auto index = place - begin();
    push_back(item);
    std::rotate(begin() + index, end() - 1, end());
  }
  void erase(T* gap, T* rest) {
    if (gap != rest) size_ = static_cast<std::uint32_t>(std::copy(rest, end(), gap) - begin());
  }

  friend bool operator==(const InlineVector& left, const InlineVector& right) {
    return std::ranges::equal(left, right);
  }

 private:
  struct Room {
    static constexpr std::uint32_t most = (1U << 30) - 1;

    std::uint32_t capacity : 30 = Count;
    bool is_outside : 1 = false;
    bool on_heap : 1 = false;
  };

  void assign(const InlineVector& other) {
    std::memcpy(assign_unset(other.size()), other.data(), other.size() * sizeof(T));
  }
  void reserve(std::size_t count) {
    if (count > room_.capacity) [[unlikely]]
      grow(std::max<std::size_t>(count, 2 * size()));
  }
  [[gnu::noinline]] void grow(std::size_t capacity) {
    T* const larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_copy_n(data(), size(), larger);
    free();
    storage_.outside = larger;
    room_ = {static_cast<std::uint32_t>(capacity) & Room::most, true, true};
  }
  void free() {
    if (room_.on_heap) std::allocator<T>().deallocate(storage_.outside, room_.capacity);
  }

  std::uint32_t size_ = 0;
  Room room_;
  union {
    T* outside = nullptr;
    T inside[Count];  // NOLINT(*-avoid-c-arrays)
  } storage_;
};

}  // namespace safecu::detail
