#include "memory/allocation.hpp"

#include "memory/address_index.hpp"
#include "memory/usage.hpp"

namespace safecu::detail {
namespace {

/// All objects up to this size get a heap block of this size, so that any can reuse another's.
constexpr std::size_t object_block_size = sizeof(Allocation) + 3 * sizeof(void*);
/// A step of a replay that has up to this many temporaries at once takes nothing from the heap.
constexpr std::size_t most_spare_blocks = 4096;

}  // namespace

// NOLINTNEXTLINE(misc-new-delete-overloads): the sized delete is its match.
void* Allocation::operator new(std::size_t size) {
  if (size > object_block_size) return ::operator new(size);
  SpareBlocks& spare = ThreadCounters::of_this_thread().spare_blocks;
  if (spare.count == 0) return ::operator new(object_block_size);
  --spare.count;
  return std::exchange(spare.first, *static_cast<void**>(spare.first));
}

void Allocation::operator delete(void* object, std::size_t size) noexcept {
  SpareBlocks& spare = ThreadCounters::of_this_thread().spare_blocks;
  if (!reuse_blocks || size > object_block_size || spare.count == most_spare_blocks) {
    return ::operator delete(object);
  }
  ++spare.count;
  spare.first = ::new (object) void*(spare.first);
}

std::uint64_t Allocation::identity() {
  static constinit std::atomic<std::uint64_t> last{0};
  std::uint64_t none = 0;
  if (identity_.load() == 0) identity_.compare_exchange_strong(none, ++last);
  return identity_.load();
}

void Allocation::index() {
  if (memory_.address >= first_opaque_address) return;
  if (memory_.size != 0 && process() != Process::forked) AddressIndex::get().add(*this);
}

void Allocation::unreferenced() noexcept {
  if (is_indexed_.load(std::memory_order_relaxed) && !AddressIndex::get().remove(*this)) return;
  if (debug_modes().races) [[unlikely]]
    StreamRaces::get().forget(this, addresses());
  drop(*this);
}

Result<Bytes> empty_bytes(const Ref<Context>& context) {
  SAFECU_TRY(may_call_driver());
  return bytes_of(Allocation::borrowing(context, {}, {}));
}

}  // namespace safecu::detail
