// An allocator of a user's, over the raw driver.
#pragma once

#include <atomic>
#include <safecu/memory/unsafe.hpp>

#include "support/raw.hpp"

namespace test {

/// Allocates in stream order, and counts what it has given out.
class RawResource : public safecu::unsafe::MemoryResource {
 public:
  safecu::Result<void*> allocate(CUstream stream, std::size_t bytes) override {
    CUdeviceptr address = 0;
    if (const CUresult result = raw().MemAllocAsync(&address, bytes, stream)) {
      return tl::unexpected(safecu::Status(safecu::Errc::driver_error, "no memory", result));
    }
    out += bytes;
    return reinterpret_cast<void*>(address);
  }

  void deallocate(CUstream idle, void* address, std::size_t bytes) noexcept override {
    const auto start = reinterpret_cast<CUdeviceptr>(address);
    CUresult result = raw().MemFreeAsync(start, idle);
    if (result != CUDA_SUCCESS) result = raw().MemFreeAsync(start, idle);  // It was injected.
    if (result == CUDA_SUCCESS) out -= bytes;
  }

  std::atomic<std::size_t> out{0};
};

}  // namespace test
