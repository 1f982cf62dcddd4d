/// \file
/// Owners of memory that both the host and the GPU can address.
#pragma once

#include <safecu/memory/batch.hpp>
#include <safecu/memory/buffer.hpp>

namespace safecu {

/// Hints about how managed memory is used.
enum class MemoryAdvice {
  set_read_mostly = CU_MEM_ADVISE_SET_READ_MOSTLY,      ///< Keep a copy wherever it is read.
  unset_read_mostly = CU_MEM_ADVISE_UNSET_READ_MOSTLY,  ///< Undoes `set_read_mostly`.
  /// Avoid moving it away from there.
  set_preferred_location = CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
  /// Undoes `set_preferred_location`.
  unset_preferred_location = CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
  set_accessed_by = CU_MEM_ADVISE_SET_ACCESSED_BY,      ///< Keep it mapped there, wherever it is.
  unset_accessed_by = CU_MEM_ADVISE_UNSET_ACCESSED_BY,  ///< Undoes `set_accessed_by`.
};

/// What the driver has been told about managed memory. Each field holds for all of its pages.
struct ManagedAdvice {
  bool read_mostly = false;                   ///< See `MemoryAdvice::set_read_mostly`.
  MemoryLocation preferred_location{};        ///< No place if there is none, or several.
  MemoryLocation last_prefetch_location{};    ///< The same; the prefetch may not have run yet.
  std::vector<MemoryLocation> accessed_by{};  ///< See `MemoryAdvice::set_accessed_by`.
};

namespace detail {
SAFECU_API Result<Bytes> allocate_for_host(const MemoryPool& pool, MemoryKind kind,
                                           std::size_t count, std::size_t element);
SAFECU_API Result<Bytes> pin_memory(const Device& device, const void* address, std::size_t count,
                                    std::size_t element, bool writable, const KeepAlive& keep);
SAFECU_API Result<ManagedAdvice> read_advice(const Bytes& bytes);
SAFECU_API Result<void> advise(const Bytes& bytes, MemoryAdvice advice, MemoryLocation location);
SAFECU_API bool host_visible(const Bytes& bytes) noexcept;
SAFECU_API Result<void> wait_idle(const Bytes& bytes);
SAFECU_API Result<void> prefetch(const Stream& stream, const Bytes& bytes, bool to_host);
}  // namespace detail

/// What `PinnedBuffer` and `ManagedBuffer` share: they are slices to kernels and copies, and
/// arrays to the host. Outside a pool, freeing either blocks: see `set_release_when_idle`.
template <BufferElement T>
class HostBuffer : public BufferSlice<T> {
 public:
  /// The elements, for as long as the buffer lives. Touching them while queued work uses them is a
  /// data race: see `wait_idle`.
  std::span<T> span() const& noexcept SAFECU_LIFETIMEBOUND {
    // Device memory can be assigned through a reference to the slice.
    if (!detail::host_visible(detail::Access::state(*this))) return {};
    return {this->data(), this->size()};
  }
  /// The span of a temporary would dangle.
  void span() const&& = delete;

  /// Waits for the work that safecu has queued on this memory, on any stream and in any
  /// `ExecutableGraph`. It cannot see raw launches, of an executable or of a graph that other code
  /// owns. For managed memory it also waits for all work on devices without
  /// `concurrent_managed_access`, and is refused while one of their streams is capturing.
  [[nodiscard]] Result<void> wait_idle() const {
    return detail::wait_idle(detail::Access::state(*this));
  }

 protected:
  /// For the two kinds.
  explicit HostBuffer(detail::Bytes bytes) noexcept : BufferSlice<T>(std::move(bytes)) {}
  /// Only the two kinds can be moved.
  HostBuffer(HostBuffer&&) noexcept = default;
  /// Only the two kinds can be moved.
  HostBuffer& operator=(HostBuffer&&) noexcept = default;
};

/// Uninitialized page-locked host memory, which every device can reach. Copies with it are
/// asynchronous and can be captured.
template <BufferElement T>
class PinnedBuffer : public HostBuffer<T> {
 public:
  /// Allocates `count` elements. Fails as `Buffer::allocate` does.
  [[nodiscard]] static Result<PinnedBuffer> allocate(const Device& device, std::size_t count) {
    return PinnedBuffer(
        SAFECU_DETAIL_TRY(detail::allocate_now(device, MemoryKind::pinned, count, sizeof(T))));
  }

  /// Allocates from a pool of pinned memory, which is quick and whose frees do not block. The host
  /// may use the memory at once. Kernels reach it from the pool's device and those given access.
  [[nodiscard]] static Result<PinnedBuffer> allocate(const MemoryPool& pool, std::size_t count) {
    return PinnedBuffer(
        SAFECU_DETAIL_TRY(detail::allocate_for_host(pool, MemoryKind::pinned, count, sizeof(T))));
  }

  /// Pins the elements of `values` where they are, and takes them over unless it fails. See
  /// `unsafe::pin_memory` for memory that is not a vector's.
  [[nodiscard]] static Result<PinnedBuffer> pin(const Device& device, std::vector<T>&& values) {
    const auto owner = std::make_shared<std::vector<T>>();
    PinnedBuffer pinned(SAFECU_DETAIL_TRY(
        detail::pin_memory(device, values.data(), values.size(), sizeof(T), true, owner)));
    *owner = std::move(values);
    return pinned;
  }

  /// As `BufferSlice::from_ipc_descriptor`, for a writable slice from a pool of pinned memory.
  [[nodiscard]] static Result<PinnedBuffer> from_ipc_descriptor(const Device& device,
                                                                const IpcDescriptor& descriptor) {
    return PinnedBuffer(SAFECU_DETAIL_TRY(
        detail::import_memory(device, descriptor, {sizeof(T), alignof(T), true, true})));
  }

 private:
  friend detail::Access;
  explicit PinnedBuffer(detail::Bytes bytes) noexcept : HostBuffer<T>(std::move(bytes)) {}
};

/// Uninitialized memory that migrates to whichever processor touches it.
template <BufferElement T>
class ManagedBuffer : public HostBuffer<T> {
 public:
  /// Allocates `count` elements. Fails as `Buffer::allocate` does.
  [[nodiscard]] static Result<ManagedBuffer> allocate(const Device& device, std::size_t count) {
    return ManagedBuffer(
        SAFECU_DETAIL_TRY(detail::allocate_now(device, MemoryKind::managed, count, sizeof(T))));
  }

  /// Allocates from a pool of managed memory, whose frees do not block. The host may use the memory
  /// at once.
  [[nodiscard]] static Result<ManagedBuffer> allocate(const MemoryPool& pool, std::size_t count) {
    return ManagedBuffer(
        SAFECU_DETAIL_TRY(detail::allocate_for_host(pool, MemoryKind::managed, count, sizeof(T))));
  }

  /// Queues a migration to the stream's device. Refused in a capture, and `not_supported` on a
  /// device without `concurrent_managed_access`.
  [[nodiscard]] Result<void> prefetch(const Stream& stream) const {
    return detail::prefetch(stream, detail::Access::state(*this), false);
  }

  /// Queues a migration to the host. Refused as `prefetch` is.
  [[nodiscard]] Result<void> prefetch_to_host(const Stream& stream) const {
    return detail::prefetch(stream, detail::Access::state(*this), true);
  }

  /// Queues a migration to any device or NUMA node. Refused as `prefetch` is.
  [[nodiscard]] Result<void> prefetch(const Stream& stream, MemoryLocation location) const {
    return prefetch_batch(stream, {ManagedRange(*this, location)});
  }

  /// Queues giving up the contents: see `discard_batch`.
  [[nodiscard]] Result<void> discard(const Stream& stream) const {
    return discard_batch(stream, {ManagedRange(*this)});
  }

  /// The hints that are in force, and where it was last prefetched to.
  [[nodiscard]] Result<ManagedAdvice> advice() const {
    return detail::read_advice(detail::Access::state(*this));
  }

  /// Gives a hint about any place. `accessed_by` takes no NUMA node.
  [[nodiscard]] Result<void> advise(MemoryAdvice advice, MemoryLocation location) const {
    return detail::advise(detail::Access::state(*this), advice, location);
  }

  /// Gives a hint about `device`.
  [[nodiscard]] Result<void> advise(MemoryAdvice advice, const Device& device) const {
    return advise(advice, MemoryLocation::of(device));
  }

  /// Gives a hint about the host, or one that names no place.
  [[nodiscard]] Result<void> advise(MemoryAdvice advice) const {
    return advise(advice, MemoryLocation::host());
  }

 private:
  explicit ManagedBuffer(detail::Bytes bytes) noexcept : HostBuffer<T>(std::move(bytes)) {}
};

}  // namespace safecu
