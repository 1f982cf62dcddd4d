// The memory behind a slice.
#pragma once

#include <safecu/memory/buffer.hpp>

#include "device/states.hpp"

namespace safecu::detail {

class PoolState final : public Resource {
 public:
  /// Borrows `pool`.
  PoolState(Ref<Context> context, CUmemoryPool pool);
  /// Owns `pool`, which came from obtain_pool.
  PoolState(Ref<Context> context, CUmemoryPool pool, std::size_t max_size);

  /// The pools that safecu made on that device and has not released.
  static std::vector<Ref<PoolState>> owned_on(int ordinal);

  const CUmemoryPool native;
  const bool owned;
  std::atomic<std::uint64_t> open_to{0};  ///< A bit for each device that was given access.
  std::atomic<bool> exposed{false};       ///< The user has had `native`, and may have changed it.

 private:
  ~PoolState() override;
  CUresult release() noexcept override;
  void forget(Timeline& timeline) noexcept override;

  const std::size_t max_size_ = 0;
};

class Allocation final : public Resource {
 public:
  struct Memory {
    CUdeviceptr address = 0;
    std::size_t size = 0;
    MemoryKind kind = MemoryKind::plain;
    bool from_pool = kind == MemoryKind::pool;
  };

  /// Memory that this frees. `pool` is null for the device's current one. `keeper` stays until it
  /// is freed.
  static Ref<Allocation> owning(Ref<Context> context, const Memory& memory,
                                Ref<PoolState> pool = {}, Ref<Resource> keeper = {});
  /// The same for pool memory whose allocation has just been queued on `allocated_on`.
  static Ref<Allocation> in_order(Timeline& allocated_on, CUdeviceptr address, std::size_t size,
                                  PoolState* pool);
  /// Memory that lasts as long as `keeper`, or by the user's word if that is null.
  static Ref<Allocation> borrowing(Ref<Context> context, const Memory& memory,
                                   Ref<Resource> keeper);
  /// Memory that exists while a graph runs.
  static Ref<Allocation> in_graph(Ref<Context> context, const Memory& memory, std::uint64_t graph);

  const Memory& memory() const { return memory_; }
  AddressRange addresses() const override { return {memory_.address, memory_.size}; }
  bool reachable_from(const Context& other) const override;

  /// Once dropped, it may become another allocation of the same kind instead of being freed.
  void allow_reuse() { reusable_ = true; }

  /// The memory of each thread's last dropped object serves its next one.
  static void* operator new(std::size_t size);
  static void operator delete(void* object) noexcept;

 private:
  Allocation(Ref<Context> context, const Memory& memory);
  Allocation(Timeline& allocated_on, CUdeviceptr address, std::size_t size, PoolState* pool);
  ~Allocation() override;
  [[gnu::always_inline]] inline void count(int sign) const;
  CUresult release() noexcept override;
  Blocking blocking() const noexcept override;
  std::size_t reusable_bytes() const noexcept override { return reusable_ ? memory_.size : 0; }
  bool release_in_order(Timeline& timeline) noexcept override;

  const Memory memory_;
  bool owned_ = false;
  bool reusable_ = false;
  Ref<PoolState> pool_;
  Ref<Resource> keeper_;
};

/// How the release of owned memory of that kind blocks, unless it came from a pool.
Blocking blocking_kind(MemoryKind kind);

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
  return live(bytes.allocation, "buffer");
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
