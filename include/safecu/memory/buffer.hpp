/// \file
/// Owners of device memory.
#pragma once

#include <safecu/memory/pool.hpp>
#include <safecu/memory/slice.hpp>

namespace safecu {

namespace unsafe {
class MemoryResource;
}

namespace detail {

SAFECU_API Result<Bytes> allocate_on_stream(const Stream& stream, const MemoryPool* pool,
                                            std::size_t count, std::size_t element);
SAFECU_API Result<Bytes> allocate_from_resource(const Stream& stream,
                                                std::shared_ptr<unsafe::MemoryResource> resource,
                                                std::size_t count, std::size_t element,
                                                std::size_t alignment);
SAFECU_API Result<Bytes> allocate_now(const Device& device, MemoryKind kind, std::size_t count,
                                      std::size_t element);

/// What every allocator of the driver guarantees.
inline constexpr std::size_t allocation_alignment = 256;

}  // namespace detail

/// An element type that a buffer can own.
template <class T>
concept BufferElement =
    DeviceValue<T> && !std::is_const_v<T> && alignof(T) <= detail::allocation_alignment;

/// Uninitialized device memory. It is freed once the buffer, its slices, the graphs that name it
/// and the work that uses it, on any stream, are all gone.
///
/// Allocation gives an empty buffer for a count of zero, and fails with `out_of_range` if the size
/// overflows or `out_of_memory`, after waiting for dropped memory and trying again.
template <BufferElement T>
class Buffer : public BufferSlice<T> {
 public:
  /// Allocates from the device's current pool, in stream order. Work that safecu queues on other
  /// streams waits for the allocation, unless other code has begun to capture `stream` with nothing
  /// queued or synchronized in between. In a capture this is still ordinary memory, not a node.
  /// On a device without memory pools it is plain memory. In the body of a `Replay` it is a part of
  /// that replay's scratch memory.
  [[nodiscard]] static Result<Buffer> allocate(const Stream& stream, std::size_t count) {
    return Buffer(SAFECU_DETAIL_TRY(detail::allocate_on_stream(stream, nullptr, count, sizeof(T))));
  }

  /// The same from `pool`, which must be of the stream's device. It may be a pool of pinned or
  /// managed memory.
  [[nodiscard]] static Result<Buffer> allocate(const Stream& stream, std::size_t count,
                                               const MemoryPool& pool) {
    return Buffer(SAFECU_DETAIL_TRY(detail::allocate_on_stream(stream, &pool, count, sizeof(T))));
  }

  /// The same from an allocator of yours, which the buffer keeps alive and which gets the memory
  /// back once nothing uses it.
  [[nodiscard]] static Result<Buffer> allocate(const Stream& stream, std::size_t count,
                                               std::shared_ptr<unsafe::MemoryResource> resource) {
    return Buffer(SAFECU_DETAIL_TRY(
        detail::allocate_from_resource(stream, std::move(resource), count, sizeof(T), alignof(T))));
  }

  /// Allocates outside any pool, as `cudaMalloc` does. Freeing such memory blocks: see
  /// `set_release_when_idle`.
  [[nodiscard]] static Result<Buffer> allocate_plain(const Device& device, std::size_t count) {
    return Buffer(
        SAFECU_DETAIL_TRY(detail::allocate_now(device, MemoryKind::plain, count, sizeof(T))));
  }

  /// Leaves the source empty; calls on it fail with `expired`.
  Buffer(Buffer&&) noexcept = default;
  /// Drops what this buffer owned.
  Buffer& operator=(Buffer&&) noexcept = default;

 private:
  friend detail::Access;
  explicit Buffer(detail::Bytes bytes) noexcept : BufferSlice<T>(std::move(bytes)) {}
};

}  // namespace safecu
