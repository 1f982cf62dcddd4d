#include "core/chunks.hpp"

#include <bit>
#include <mutex>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(first, size)
#define ASAN_UNPOISON_MEMORY_REGION(first, size)
#endif

namespace safecu::detail {
namespace {

constexpr std::size_t smallest_block = 1000;
constexpr std::size_t largest_block = 64 << 10;

/// Nobody waits for its lock, which may be held for ever in a forked child: the heap serves
/// instead.
struct SpareChunks {
  struct Block {
    Block* next;
  };
  struct List {
    Block* first = nullptr;
    std::size_t count = 0;
  };

  List& of_size(std::size_t size) { return lists[std::countr_zero(size / Chunk::size)]; }

  std::mutex mutex;
  std::array<List, std::bit_width(largest_block / Chunk::size)> lists{};
  bool is_open = true;
};

constinit SpareChunks spare_chunks;

bool is_recycled(std::size_t size) { return size >= smallest_block && size <= largest_block; }
std::size_t block_size(std::size_t size) { return std::max(std::bit_ceil(size), Chunk::size); }

/// At exit, and when a shared object that links safecu is unloaded.
[[gnu::destructor]] void free_spare_chunks() {
  const std::unique_lock lock(spare_chunks.mutex, std::try_to_lock);
  if (!lock) return;
  spare_chunks.is_open = false;
  for (SpareChunks::List& list : spare_chunks.lists) {
    while (list.first != nullptr) ::operator delete(std::exchange(list.first, list.first->next));
  }
}

}  // namespace

void* take_block(std::size_t size) {
  if (!is_recycled(size)) return ::operator new(size);
  SpareChunks::List& list = spare_chunks.of_size(block_size(size));
  if (const std::unique_lock lock(spare_chunks.mutex, std::try_to_lock);
      lock && list.first != nullptr) {
    --list.count;
    ASAN_UNPOISON_MEMORY_REGION(list.first, block_size(size));
    return std::exchange(list.first, list.first->next);
  }
  return ::operator new(block_size(size));
}

void return_block(void* block, std::size_t size) noexcept {
  if (is_recycled(size)) {
    const std::size_t most = size <= Chunk::size ? (1 << 20) / Chunk::size : 4;
    SpareChunks::List& list = spare_chunks.of_size(block_size(size));
    const std::unique_lock lock(spare_chunks.mutex, std::try_to_lock);
    if (lock && spare_chunks.is_open && list.count < most) {
      list.first = new (block) SpareChunks::Block{list.first};
      ++list.count;
      ASAN_POISON_MEMORY_REGION(list.first + 1, block_size(size) - sizeof(SpareChunks::Block));
      return;
    }
  }
  ::operator delete(block);
}

void Arena::grow() {
  next_ = chunks_.emplace_back(Chunk::take())->bytes.data();
  left_ = Chunk::size;
}

}  // namespace safecu::detail
