/// \file
/// Memory that other code allocated.
#pragma once

#include <safecu/memory/host_buffer.hpp>

namespace safecu {

namespace detail {
SAFECU_API Result<Bytes> wrap_memory(const Device& device, CUdeviceptr address, std::size_t count,
                                     std::size_t element, std::size_t alignment, KeepAlive keep,
                                     bool adopt);
}

namespace unsafe {

/// A raw address as a kernel argument; `pointer()` makes one.
template <class T>
class Pointer {
 private:
  friend detail::Access;
  Pointer(CUdeviceptr address, KeepAlive keep)
      : state_{address, keep.use_count() != 0 ? detail::hold_object(std::move(keep))
                                              : detail::Ref<detail::Resource>()} {}

  struct State {
    CUdeviceptr address;
    detail::Ref<detail::Resource> keep;
  };
  State state_;
};

/// Passes `address` to a kernel. `keep` lives as long as the work and the graphs that name it.
/// \par Safety
/// The memory must be reachable from the device and outlive that work and those graphs.
template <class T>
Pointer<T> pointer(T* address, KeepAlive keep = {}) {
  return detail::Access::make<Pointer<T>>(reinterpret_cast<CUdeviceptr>(address), std::move(keep));
}

/// The same for an untyped address.
/// \par Safety
/// As for the typed form.
inline Pointer<void> pointer(CUdeviceptr address, KeepAlive keep = {}) {
  return detail::Access::make<Pointer<void>>(address, std::move(keep));
}

/// A slice over `count` elements at `address`, which safecu never frees. `keep` is destroyed once
/// the slices and the work that uses them are gone. The range is checked against the driver's
/// record of the allocation.
/// \par Safety
/// The memory must outlive the slices, the graphs that name them and the work that uses them.
template <DeviceValue T>
[[nodiscard]] Result<BufferSlice<T>> borrow_memory(const Device& device, T* address,
                                                   std::size_t count, KeepAlive keep = {}) {
  return detail::Access::make<BufferSlice<T>>(
      SAFECU_DETAIL_TRY(detail::wrap_memory(device, reinterpret_cast<CUdeviceptr>(address), count,
                                            sizeof(T), alignof(T), std::move(keep), false)));
}

/// Takes over the allocation that starts at `address`. On failure the caller still owns it.
/// `keep` is destroyed once the memory is freed.
/// \par Safety
/// Nobody else may free it, and work queued outside safecu must have ended before it is dropped.
template <BufferElement T>
[[nodiscard]] Result<Buffer<T>> adopt_memory(const Device& device, T* address, std::size_t count,
                                             KeepAlive keep = {}) {
  return detail::Access::make<Buffer<T>>(
      SAFECU_DETAIL_TRY(detail::wrap_memory(device, reinterpret_cast<CUdeviceptr>(address), count,
                                            sizeof(T), alignof(T), std::move(keep), true)));
}

/// Pins `count` elements of ordinary host memory where they are, such as a mapped file. `keep` is
/// destroyed once they are unpinned, which blocks: see `set_release_when_idle`.
/// \par Safety
/// The memory must stay until then: pass its owner as `keep`, or call `collect()` before freeing
/// it.
template <BufferElement T>
[[nodiscard]] Result<PinnedBuffer<T>> pin_memory(const Device& device, T* address,
                                                 std::size_t count, const KeepAlive& keep = {}) {
  return detail::Access::make<PinnedBuffer<T>>(
      SAFECU_DETAIL_TRY(detail::pin_memory(device, address, count, sizeof(T), true, keep)));
}

/// The same for memory that is only read, and may be mapped read-only. It needs
/// `read_only_host_register_supported`.
/// \par Safety
/// As for the writable form.
template <BufferElement T>
[[nodiscard]] Result<BufferSlice<const T>> pin_memory(const Device& device, const T* address,
                                                      std::size_t count,
                                                      const KeepAlive& keep = {}) {
  return detail::Access::make<BufferSlice<const T>>(
      SAFECU_DETAIL_TRY(detail::pin_memory(device, address, count, sizeof(T), false, keep)));
}

/// The base of an allocator of yours, such as RMM's or PyTorch's, for `Buffer::allocate`. Both
/// calls are made with the context current, outside safecu's locks, and on any threads at once.
/// \par Safety
/// Memory that `allocate` has given out must stay valid and unshared until `deallocate` gets it.
class MemoryResource {
 public:
  /// Runs once the last buffer's memory has come back.
  virtual ~MemoryResource() = default;

  /// Gives device, pinned or managed memory that work queued on `stream` from now on can use.
  /// `bytes` is not 0, and the stream is not capturing. After `out_of_memory` or `std::bad_alloc`,
  /// safecu makes room and asks once more. Any other exception becomes `callback_failed`.
  [[nodiscard]] virtual Result<void*> allocate(CUstream stream, std::size_t bytes) = 0;

  /// Takes back memory that no work uses any more. `idle` is a stream without work, for allocators
  /// that need one. This is part of a drop, so it should not wait for the GPU.
  virtual void deallocate(CUstream idle, void* address, std::size_t bytes) noexcept = 0;
};

}  // namespace unsafe
}  // namespace safecu
