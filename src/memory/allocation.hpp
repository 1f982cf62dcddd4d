// The memory behind a slice.
#pragma once

#include <safecu/memory/buffer.hpp>

#include "device/states.hpp"

namespace safecu::detail {

class VirtualRange;

/// A range of memory that slices share. Its `Backing` frees it: see backing.hpp.
class Allocation : public Resource {
 public:
  struct Memory {
    CUdeviceptr address = 0;
    std::size_t size = 0;
    MemoryKind kind = MemoryKind::plain;
  };

  /// Where safecu took the memory from, if that is one of these. At most one is set.
  struct Source {
    bool is_plain = false;
    PoolState* pool = nullptr;
    VirtualRange* range = nullptr;
  };

  /// Memory that lasts as long as `keeper`, or by the user's word if that is null.
  static Ref<Allocation> borrowing(Ref<Context> context, const Memory& memory,
                                   Ref<Resource> keeper);
  /// Memory that exists while a graph runs.
  static Ref<Allocation> in_graph(Ref<Context> context, const Memory& memory, std::uint64_t graph);

  /// The same memory, left allocated by a launch that `timeline` follows. `executable` frees it.
  static Ref<Allocation> after_graph(Timeline& timeline, const Memory& memory,
                                     Ref<Resource> executable);

  const Memory& memory() const { return memory_; }
  AddressRange addresses() const final { return {memory_.address, memory_.size}; }
  /// Whether it holds another resource until it is freed.
  bool has_keeper() const { return static_cast<bool>(keeper_); }
  const Resource* keeper() const { return keeper_.get(); }

  /// Whether no other allocation can lie at its addresses, short of one that borrows them.
  virtual bool owns_addresses() const = 0;
  virtual Source source() const { return {}; }
  /// Whether it is a part of a replay's scratch memory.
  virtual bool is_scratch() const { return false; }
  /// Tells the driver's allocation from any other that has had its addresses.
  virtual std::uint64_t identity();
  /// Its address is about to be handed out: see `AddressIndex`.
  void add_to_index() {
    if (!is_indexed_.load(std::memory_order_acquire)) index();
  }

  /// Once dropped, it may serve another allocation instead of being freed. Only one backing of each
  /// `Blocking` kind may allow this, since that is how the block is found again.
  void allow_reuse() { reusable_ = true; }

  /// The heap blocks of each thread's last dropped objects serve its next ones.
  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized delete is its match.
  static void* operator new(std::size_t size);
  static void operator delete(void* object, std::size_t size) noexcept;

 protected:
  Allocation(Ref<Context> context, const Memory& memory, Ref<Resource> keeper)
      : Resource(std::move(context)), memory_(memory), keeper_(std::move(keeper)) {}
  Allocation(Timeline& allocated_on, const Memory& memory)
      : Resource(allocated_on), memory_(memory) {}
  Allocation(Timeline& allocated_on, const Memory& memory, Ref<Resource> keeper)
      : Resource(allocated_on), memory_(memory), keeper_(std::move(keeper)) {}
  ~Allocation() override = default;

 private:
  friend class AddressIndex;

  void index();
  void unreferenced() noexcept final;
  std::size_t reusable_bytes() const noexcept final { return reusable_ ? memory_.size : 0; }

  const Memory memory_;
  bool reusable_ = false;
  std::atomic<bool> is_indexed_{false};
  std::atomic<std::uint64_t> identity_{0};  // 0 until it is asked for.
  Ref<Resource> keeper_;
};

/// A buffer of no bytes.
[[nodiscard]] Result<Bytes> empty_bytes(const Ref<Context>& context);

/// `allocate_on_stream` for a stream that has no temporaries to use again.
[[nodiscard]] Result<Bytes> allocate_from_pool(const Stream& stream, const MemoryPool* pool,
                                               std::size_t count, std::size_t element);

/// Pinned or pool memory that safecu needs for itself, ready for any stream. This releases nothing,
/// so locks may be held. It needs a relaxed scope.
[[nodiscard]] Result<Bytes> allocate_helper(const Ref<Context>& context, MemoryKind kind,
                                            std::size_t size);

/// All of `allocation`.
inline Bytes bytes_of(Ref<Allocation> allocation) {
  const Allocation::Memory memory = allocation->memory();
  return {std::move(allocation), memory.size == 0 ? 0 : memory.address, memory.size};
}

[[nodiscard]] inline Result<Allocation*> state_of(const Bytes& bytes) {
  if (!bytes.allocation) [[unlikely]]
    return fail(Errc::expired, "the buffer was moved from, or is a default-constructed slice");
  return bytes.allocation.get();
}

/// `count * element`, or `out_of_range` if that overflows.
[[nodiscard]] inline Result<std::size_t> byte_count(std::size_t count, std::size_t element) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, element, &bytes) || bytes > PTRDIFF_MAX) [[unlikely]] {
    return fail(Errc::out_of_range, count, " elements of ", element,
                " bytes overflow the address space");
  }
  return bytes;
}

}  // namespace safecu::detail
