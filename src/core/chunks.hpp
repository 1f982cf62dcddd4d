// Storage for what a graph has one of for each node. A heap allocation for each, or memory that the
// process has yet to touch, would cost more than the driver takes to add the node.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <ranges>
#include <safecu/detail/recycled.hpp>
#include <utility>
#include <vector>

namespace safecu::detail {

template <class T>
using RecycledVector = std::vector<T, Recycled<T>>;

struct alignas(std::max_align_t) Chunk {
  struct Recycle {
    void operator()(Chunk* chunk) const noexcept { return_block(chunk, size); }
  };
  using Pointer = std::unique_ptr<Chunk, Recycle>;

  static constexpr std::size_t size = 2048;

  static Pointer take() { return Pointer(new (take_block(size)) Chunk); }

  std::array<std::byte, size> bytes;
};

/// A list whose items stay at their addresses.
template <class T>
class ChunkList {
 public:
  ChunkList() = default;
  ChunkList(const ChunkList&) = delete;
  ChunkList& operator=(const ChunkList&) = delete;
  ~ChunkList() {
    for (std::size_t index = 0; index < size_; ++index) std::destroy_at(&(*this)[index]);
  }

  std::size_t size() const { return size_; }
  T& operator[](std::size_t index) { return *std::launder(place(index)); }
  const T& operator[](std::size_t index) const { return *std::launder(place(index)); }
  auto all() const {
    return std::views::iota(0U, static_cast<unsigned>(size_)) |
           std::views::transform([this](std::size_t index) -> const T& { return (*this)[index]; });
  }

  template <class... Values>
  [[gnu::always_inline]] T& emplace_back(Values&&... values) {
    if (next_ == end_) [[unlikely]]
      grow();
    T* const item = new (next_) T{std::forward<Values>(values)...};
    ++size_;
    if (++next_ == end_) [[unlikely]]
      grow();
    // The next item's memory arrives while the driver is busy with its node.
    for (std::size_t line = 0; line < sizeof(T); line += 64) {
      __builtin_prefetch(reinterpret_cast<std::byte*>(next_ + 1) - 1 - line, 1);
    }
    return *item;
  }

  void swap(ChunkList& other) noexcept {
    chunks_.swap(other.chunks_);
    std::swap(size_, other.size_);
    std::swap(next_, other.next_);
    std::swap(end_, other.end_);
  }

 private:
  static constexpr std::size_t per_chunk = Chunk::size / sizeof(T);

  T* place(std::size_t index) const {
    return reinterpret_cast<T*>(chunks_[index / per_chunk]->bytes.data()) + index % per_chunk;
  }
  [[gnu::noinline]] void grow() {
    chunks_.push_back(Chunk::take());
    next_ = place(size_);
    end_ = next_ + per_chunk;
  }

  RecycledVector<Chunk::Pointer> chunks_;
  std::size_t size_ = 0;
  T* next_ = nullptr;
  T* end_ = nullptr;
};

/// Small blocks of memory that last as long as it does.
class Arena {
 public:
  static constexpr std::size_t largest = Chunk::size / 4;

  /// `size` is at most `largest`. The block is aligned for a pointer.
  [[gnu::always_inline]] void* allocate(std::size_t size) {
    const std::size_t padded = (size + alignof(void*) - 1) / alignof(void*) * alignof(void*);
    if (padded > left_) [[unlikely]]
      grow();
    left_ -= padded;
    __builtin_prefetch(next_ + padded + std::min<std::size_t>(left_, 64), 1);
    return std::exchange(next_, next_ + padded);
  }

 private:
  void grow();

  RecycledVector<Chunk::Pointer> chunks_;
  std::byte* next_ = nullptr;
  std::size_t left_ = 0;
};

}  // namespace safecu::detail
