#include "core/chunks.hpp"

#include <mutex>

namespace safecu::detail {
namespace {

/// Nobody waits for its lock, which may be held for ever in a forked child: the heap serves
/// instead.
struct SpareChunks {
  std::mutex mutex;
  std::size_t count = 0;
  std::array<Chunk*, (1 << 20) / Chunk::size> chunks{};
  bool is_open = true;
};

constinit SpareChunks spare_chunks;

/// At exit, and when a shared object that links safecu is unloaded.
[[gnu::destructor]] void free_spare_chunks() {
  const std::unique_lock lock(spare_chunks.mutex, std::try_to_lock);
  if (!lock) return;
  spare_chunks.is_open = false;
  while (spare_chunks.count != 0) delete spare_chunks.chunks[--spare_chunks.count];
}

}  // namespace

Chunk::Pointer Chunk::take() {
  if (const std::unique_lock lock(spare_chunks.mutex, std::try_to_lock);
      lock && spare_chunks.count != 0) {
    return Pointer(spare_chunks.chunks[--spare_chunks.count]);
  }
  return Pointer(new Chunk);
}

void Chunk::Recycle::operator()(Chunk* chunk) const noexcept {
  if (const std::unique_lock lock(spare_chunks.mutex, std::try_to_lock);
      lock && spare_chunks.is_open && spare_chunks.count < spare_chunks.chunks.size()) {
    spare_chunks.chunks[spare_chunks.count++] = chunk;
    return;
  }
  delete chunk;
}

void Arena::grow() {
  next_ = chunks_.emplace_back(Chunk::take())->bytes.data();
  left_ = Chunk::size;
}

}  // namespace safecu::detail
