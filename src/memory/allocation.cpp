#include "memory/allocation.hpp"

#include "memory/address_index.hpp"
#include "memory/usage.hpp"

namespace safecu::detail {
namespace {

// Reuse would hide a dangling pointer from AddressSanitizer.
#if defined(__SANITIZE_ADDRESS__)
constexpr bool reuse_blocks = false;
#elif defined(__clang__)
constexpr bool reuse_blocks = !__has_feature(address_sanitizer);
#else
constexpr bool reuse_blocks = true;
#endif

/// All objects up to this size get a heap block of this size, so that any can reuse another's.
constexpr std::size_t object_block_size = sizeof(Allocation) + 2 * sizeof(void*);

}  // namespace

// NOLINTNEXTLINE(misc-new-delete-overloads): the sized delete is its match.
void* Allocation::operator new(std::size_t size) {
  if (size > object_block_size) return ::operator new(size);
  void* spare = std::exchange(ThreadCounters::of_this_thread().spare_block, nullptr);
  return spare != nullptr ? spare : ::operator new(object_block_size);
}

void Allocation::operator delete(void* object, std::size_t size) noexcept {
  if (reuse_blocks && size <= object_block_size) {
    object = std::exchange(ThreadCounters::of_this_thread().spare_block, object);
  }
  if (object != nullptr) ::operator delete(object);
}

void Allocation::index() {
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
