/// \file
/// Many copies, prefetches or discards in one call.
#pragma once

#include <safecu/memory/kind.hpp>
#include <safecu/memory/slice.hpp>

namespace safecu {

/// One copy of a `copy_batch`. It keeps both slices alive.
class SliceCopy {
 public:
  /// A copy to `target` from `source`.
  template <class T, detail::SameElement<T> U>
    requires(!std::is_const_v<T>)
  SliceCopy(const BufferSlice<T>& target, const BufferSlice<U>& source) noexcept
      : state_{detail::Access::state(target), detail::Access::state(source), sizeof(T)} {}

 private:
  friend detail::Access;
  struct State {
    detail::Bytes target;
    detail::Bytes source;
    std::size_t element;
  };
  State state_;
};

/// Hints for `copy_batch`, which the driver is free to ignore.
struct CopyOptions {
  bool prefer_overlap_with_compute = false;  ///< Leaves the multiprocessors to kernels.
  MemoryLocation source_location_hint{};     ///< Where the sources in managed memory are.
  MemoryLocation target_location_hint{};     ///< Where the targets in managed memory are.
};

/// Queues copies that may run in any order, as one call of a driver for CUDA 13.0. With an older
/// one, on the legacy stream, in a capture and in a replay's body, they are queued one by one.
///
///     SAFECU_TRY(copy_batch(stream, {{keys, staged_keys}, {values, staged_values}}));
///
/// All are checked first: a pair of unlike sizes is `out_of_range`, and a target that overlaps any
/// other slice of the batch is `invalid_argument`.
[[nodiscard]] SAFECU_API Result<void> copy_batch(const Stream& stream,
                                                 const std::vector<SliceCopy>& copies,
                                                 const CopyOptions& options = {});

/// A slice of managed memory in a batch, and where a prefetch moves it. It keeps the slice alive.
class ManagedRange {
 public:
  /// Without a location, a prefetch moves it to the stream's device.
  template <class T>
  ManagedRange(const BufferSlice<T>& slice, MemoryLocation location = {}) noexcept
      : state_{detail::Access::state(slice), location, !std::is_const_v<T>} {}

 private:
  friend detail::Access;
  struct State {
    detail::Bytes bytes;
    MemoryLocation location;
    bool writable;
  };
  State state_;
};

/// Queues a migration of each range, as one call where `copy_batch` would make one. Refused in a
/// capture, and `not_supported` on a device without `concurrent_managed_access`.
[[nodiscard]] SAFECU_API Result<void> prefetch_batch(const Stream& stream,
                                                     const std::vector<ManagedRange>& ranges);

/// Queues telling the driver that the contents of the ranges are no longer needed, so that it need
/// not move them. They are uninitialized afterwards, so no slice may be read-only. It needs a
/// driver for CUDA 13.0, and is refused on the legacy stream and where `prefetch_batch` is.
[[nodiscard]] SAFECU_API Result<void> discard_batch(const Stream& stream,
                                                    const std::vector<ManagedRange>& ranges);

/// `discard_batch` and then `prefetch_batch`, which gives the ranges a new place without a copy.
[[nodiscard]] SAFECU_API Result<void> discard_prefetch_batch(
    const Stream& stream, const std::vector<ManagedRange>& ranges);

}  // namespace safecu
