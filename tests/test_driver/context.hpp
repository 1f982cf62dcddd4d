// Devices and contexts.
#pragma once

#include <map>
#include <set>

#include "test_driver/core.hpp"

namespace test_driver {

struct Stream;

inline constexpr std::size_t mebibyte = std::size_t{1} << 20;

/// Device 0 is like an H100 and device 1 like an A100. Fails for an ordinal that does not exist.
int attribute(CUdevice device, CUdevice_attribute which);
void check_device(CUdevice device);
std::size_t total_memory(CUdevice device);

/// 90 for compute capability 9.0.
int architecture(CUdevice device);

/// One life of a context. A primary context keeps its handle from one life to the next.
struct Context {
  static constexpr const char* noun = "context";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_CONTEXT;

  CUcontext handle = nullptr;
  CUdevice device = 0;
  std::uint64_t id = tick();
  bool primary = false;
  bool destroyed = false;
  int retains = 0;
  int blocked_calls = 0;  ///< Those that wait for room in one of its streams.
  CUresult fault = CUDA_SUCCESS;
  CUfunc_cache cache_config = CU_FUNC_CACHE_PREFER_NONE;
  std::array<std::size_t, 7> limits{1024, 8'650'752, 8 * mebibyte, 2, 2048, 64, 0};  // By CUlimit.
  std::set<std::uint64_t> peers;                         ///< The ids of those it may access.
  std::map<const Thread*, Ref<Stream>> default_streams;  ///< The legacy stream is under null.

  void check_fault() const { require(fault == CUDA_SUCCESS, fault); }

  /// The device memory that it takes, local memory included.
  std::size_t footprint() const;

  /// Raises the stack limit, and with it the local memory of all threads that could be resident.
  void reserve_stack(std::size_t bytes);
};

/// Fails for a destroyed one.
Ref<Context> live_context(CUcontext handle);
Ref<Context> current_context();

/// The given context or, for null, the current one.
Ref<Context> context_or_current(CUcontext handle);

}  // namespace test_driver
