/// \file
/// Owners of memory that both the host and the GPU can address.
#pragma once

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

namespace detail {
SAFECU_API bool host_visible(const Bytes& bytes) noexcept;
SAFECU_API Result<void> wait_idle(const Bytes& bytes);
SAFECU_API Result<void> prefetch(const Stream& stream, const Bytes& bytes, bool to_host);
SAFECU_API Result<void> advise(const Bytes& bytes, MemoryAdvice advice, const Device* device);
}  // namespace detail

/// What `PinnedBuffer` and `ManagedBuffer` share: they are slices to kernels and copies, and
/// arrays to the host. Freeing either blocks: see `set_release_when_idle`.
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

 private:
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

  /// Queues a migration to the stream's device. Refused in a capture, and `not_supported` on a
  /// device without `concurrent_managed_access`.
  [[nodiscard]] Result<void> prefetch(const Stream& stream) const {
    return detail::prefetch(stream, detail::Access::state(*this), false);
  }

  /// Queues a migration to the host. Refused as `prefetch` is.
  [[nodiscard]] Result<void> prefetch_to_host(const Stream& stream) const {
    return detail::prefetch(stream, detail::Access::state(*this), true);
  }

  /// Gives a hint about `device`.
  [[nodiscard]] Result<void> advise(MemoryAdvice advice, const Device& device) const {
    return detail::advise(detail::Access::state(*this), advice, &device);
  }

  /// Gives a hint about the host, or one that names no place.
  [[nodiscard]] Result<void> advise(MemoryAdvice advice) const {
    return detail::advise(detail::Access::state(*this), advice, nullptr);
  }

 private:
  explicit ManagedBuffer(detail::Bytes bytes) noexcept : HostBuffer<T>(std::move(bytes)) {}
};

}  // namespace safecu
