// Reserved addresses, and the memory that is mapped there.
#pragma once

#include <list>
#include <optional>
#include <safecu/memory/virtual_buffer.hpp>

#include "memory/backing.hpp"

namespace safecu::detail {

/// One allocation of cuMemCreate. Any number of ranges may map it.
class PhysicalChunk final : public Resource {
 public:
  /// Takes `memory` over.
  PhysicalChunk(Ref<Context> context, CUmemGenericAllocationHandle memory, std::size_t bytes,
                CountedAs as)
      : Resource(std::move(context)),
        handle(memory),
        size(bytes),
        counted_(*this->context(), as, bytes) {}

  const CUmemGenericAllocationHandle handle;
  const std::size_t size;

 private:
  CUresult release() noexcept override { return api().MemRelease(handle); }
  bool needs_quiet_context() const noexcept override { return true; }

  const CountedBytes counted_;
};

using PhysicalChunks = std::vector<Ref<PhysicalChunk>>;

/// Addresses with chunks mapped from the first one on, without gaps.
///
/// Slices do not refer to the range but to a view of it, an `Allocation` that spans all its
/// addresses. A view claims the most bytes that the buffer has had since the view was made, and a
/// chunk is unmapped once no view claims it. So growing raises all claims, and shrinking gives the
/// buffer a new view and leaves the old one to the slices, graphs and work that have it.
///
/// The calls that return a `Result` need a relaxed scope.
class VirtualRange final : public Resource {
 public:
  /// Reserves room for `capacity` bytes and maps `chunks`, of which `size` bytes are in use.
  /// Returns the first view.
  [[nodiscard]] static Result<Ref<Allocation>> create(const Ref<Context>& context,
                                                      const VirtualBufferOptions& options,
                                                      std::size_t capacity,
                                                      const PhysicalChunks& chunks = {},
                                                      std::size_t size = 0);

  CUdeviceptr base() const { return base_; }
  std::size_t capacity() const { return capacity_; }
  const VirtualBufferOptions& options() const { return options_; }
  /// The buffer's present size, and the bytes that have memory. Neither takes the lock.
  std::size_t size() const { return size_.load(); }
  std::size_t mapped() const { return mapped_.load(); }

  /// Whether `bytes` are what the buffer has: the newest view, from its start up to `size()`.
  bool is_buffer(const Bytes& bytes) const {
    return bytes.allocation.get() == newest_.load() && bytes.size == size() &&
           (bytes.size == 0 || bytes.address == base_);
  }

  [[nodiscard]] Result<void> grow(std::size_t size);
  /// Returns the buffer's new view, or null if it would claim the same chunks as the last.
  Ref<Allocation> shrink(std::size_t size);
  [[nodiscard]] Result<void> open_to(int ordinal);

  /// The chunks that have a part of `addresses`, and where the first of them lies.
  std::pair<PhysicalChunks, CUdeviceptr> chunks_of(AddressRange addresses);

 private:
  class View;
  using Claim = std::list<std::size_t>::iterator;

  VirtualRange(const Ref<Context>& context, const VirtualBufferOptions& options,
               std::size_t capacity);
  CUresult release() noexcept override;
  bool needs_quiet_context() const noexcept override { return true; }

  Result<void> reserve(std::size_t least);
  Ref<Allocation> new_view(std::size_t size);
  CUresult end_claim(std::optional<Claim>& claim);

  // These need the lock. Chunks that they are done with go to `spare`, to be dropped after it.
  Result<void> add_chunks(std::size_t size, PhysicalChunks& spare);
  Result<void> map(const Ref<PhysicalChunk>& chunk);
  Result<void> set_access(std::size_t from, std::uint64_t devices);
  CUresult unmap_from(std::size_t kept, PhysicalChunks& spare);

  const VirtualBufferOptions options_;
  const std::size_t capacity_;
  CUmemAllocationProp properties_{};
  CUdeviceptr base_ = 0;
  std::size_t reserved_ = 0;
  std::size_t step_ = 0;  // Each chunk's size is a multiple of this.

  std::mutex mutex_;
  PhysicalChunks chunks_;
  std::list<std::size_t> claims_;                   // Oldest first, and so largest first.
  std::size_t accessible_ = 0;                      // Less than `mapped_` only after a failure.
  std::atomic<const Allocation*> newest_{nullptr};  // It may be gone.
  std::atomic<std::size_t> size_{0};
  std::atomic<std::size_t> mapped_{0};
  std::atomic<std::uint64_t> peers_{0};  // A bit for each other device that has access.
};

}  // namespace safecu::detail
