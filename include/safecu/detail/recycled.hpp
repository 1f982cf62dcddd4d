/// \file
/// Heap blocks that are kept for reuse. Nothing here is public.
#pragma once

#include <cstddef>
#include <safecu/core/macros.hpp>

namespace safecu::detail {

// For a request of 1 KiB or more, glibc's malloc first merges the small free blocks that it has set
// aside. The driver makes each graph node of several, so one such request for each graph makes it
// up to half as slow again to capture the next. So blocks of 1 to 64 KiB are kept, 1.5 MiB at most.
SAFECU_API void* take_block(std::size_t size);
SAFECU_API void return_block(void* block, std::size_t size) noexcept;

/// An allocator of such blocks.
template <class T>
struct Recycled {
  using value_type = T;

  Recycled() = default;
  template <class U>
  Recycled(Recycled<U> /*other*/) noexcept {}

  T* allocate(std::size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { return_block(block, count * sizeof(T)); }
  friend bool operator==(Recycled, Recycled) = default;
};

}  // namespace safecu::detail
