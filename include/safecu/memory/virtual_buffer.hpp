/// \file
/// Device memory that grows and shrinks in place.
#pragma once

#include <safecu/memory/buffer.hpp>

namespace safecu {

/// Options for `VirtualBuffer::reserve`.
struct VirtualBufferOptions {
  /// Memory is added and returned in chunks of this many bytes, rounded up to the device's
  /// granularity. With 0, each growth adds one chunk of the size that it needs.
  std::size_t chunk_size = 0;
  bool ipc_enabled = false;      ///< Allows `ipc_descriptor`.
  bool gpu_direct_rdma = false;  ///< Lets network adapters reach the memory.
};

namespace detail {
SAFECU_API Result<Bytes> reserve_virtual(const Device& device, std::size_t capacity,
                                         std::size_t element, const VirtualBufferOptions& options);
SAFECU_API Result<void> resize_virtual(Bytes& bytes, std::size_t count, std::size_t element);
SAFECU_API Result<Bytes> map_virtual_again(const Bytes& bytes, std::size_t capacity,
                                           std::size_t element);
SAFECU_API Result<void> open_virtual_to(const Bytes& bytes, const Device& peer);
SAFECU_API std::size_t virtual_capacity(const Bytes& bytes) noexcept;
}  // namespace detail

/// Device memory whose elements never move. It reserves addresses for a capacity, and takes memory
/// only for its size.
///
///     auto cache = SAFECU_TRY(VirtualBuffer<float>::reserve(device, most_tokens * width));
///     SAFECU_TRY(cache.resize(tokens * width));
///
/// A slice, a graph or queued work that names any part of it keeps all that the buffer has then or
/// gains later. So a graph's kernel may use elements that were added after the graph was made.
template <BufferElement T>
class VirtualBuffer : public BufferSlice<T> {
 public:
  /// An empty buffer that can grow to `capacity` elements. Like any empty buffer, a kernel sees it
  /// as null. A capacity of 16 TiB or more is `out_of_range`.
  [[nodiscard]] static Result<VirtualBuffer> reserve(const Device& device, std::size_t capacity,
                                                     const VirtualBufferOptions& options = {}) {
    return VirtualBuffer(
        SAFECU_DETAIL_TRY(detail::reserve_virtual(device, capacity, sizeof(T), options)));
  }

  /// Changes the size, without copying and without waiting for the GPU, in a capture or a replay's
  /// body too. New elements are uninitialized. The chunks past a smaller size are returned once the
  /// slices, graphs and work from before the call are gone. Fails with `out_of_range` beyond the
  /// capacity, or with `out_of_memory` as `Buffer::allocate` does.
  [[nodiscard]] Result<void> resize(std::size_t count) {
    return detail::resize_virtual(detail::Access::state(*this), count, sizeof(T));
  }

  /// The most elements that it can have; 0 once moved from.
  std::size_t capacity() const noexcept {
    return detail::virtual_capacity(detail::Access::state(*this)) / sizeof(T);
  }

  /// A second buffer over the same elements, at other addresses and with a capacity of its own. The
  /// chunks that either adds later are its own, and so is its access from peers. The race checks
  /// and a replay's `overlap` take the two for different memory.
  [[nodiscard]] Result<VirtualBuffer> map_again(std::size_t capacity) const {
    return VirtualBuffer(SAFECU_DETAIL_TRY(
        detail::map_virtual_again(detail::Access::state(*this), capacity, sizeof(T))));
  }

  /// Lets `peer`'s kernels use the buffer, and all that it gains later.
  [[nodiscard]] Result<void> enable_access_from(const Device& peer) const {
    return detail::open_virtual_to(detail::Access::state(*this), peer);
  }

  /// Leaves the source empty; calls on it fail with `expired`.
  VirtualBuffer(VirtualBuffer&&) noexcept = default;
  /// Drops what this buffer owned.
  VirtualBuffer& operator=(VirtualBuffer&&) noexcept = default;

 private:
  explicit VirtualBuffer(detail::Bytes bytes) noexcept : BufferSlice<T>(std::move(bytes)) {}
};

}  // namespace safecu
