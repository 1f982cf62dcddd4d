// Twins: what the test driver runs on the host in place of a kernel, found by the kernel's name.
//
// A twin is usually the kernel's own source, compiled as C++ and run for one thread after another:
//
//     #include "test_driver/twin.hpp"
//     #include "kernels/mine.cu"
//     TWIN(my_kernel);
//     TWIN(ns::my_template<float>);
//     TWIN_OVERLOAD(my_overload, int*, int);
//     TWIN_VARIABLE(my_device_variable);
//
// Threads cannot wait for each other that way. For a kernel with barriers or shuffles, write a
// function with its name and parameters that does the whole grid's work, and use TWIN_OF_GRID.
// kernels/meson.build lists the files. One name means one kernel, across all files.
//
// Before a twin runs, the driver checks the memory behind its pointer arguments, and behind
// addresses inside its other arguments, unless their type `has_no_addresses`. Accesses out of
// bounds are left to AddressSanitizer.
#pragma once

#include <driver_types.h>
#include <vector_types.h>

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "test_driver/twin_abi.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#undef __shared__
#undef __launch_bounds__
#undef __cluster_dims__
#undef __grid_constant__
#undef __forceinline__
#define __shared__ static
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __grid_constant__
#define __forceinline__ inline
// NOLINTEND(bugprone-reserved-identifier)

// The driver runs one kernel at a time.
inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address + value);
}

template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address < value ? value : *address);
}

inline void cudaGraphSetConditional(cudaGraphConditionalHandle handle, unsigned value) {
  test_driver::set_conditional(handle, value);
}

inline cudaError_t cudaGraphKernelNodeSetParam(cudaGraphDeviceNode_t node, std::size_t offset,
                                               const void* value, std::size_t size) {
  return static_cast<cudaError_t>(
      test_driver::set_node_parameter(reinterpret_cast<std::uint64_t>(node), offset, value, size));
}

// The host's side of kernels/device.cuh.
inline unsigned char* dynamic_shared_memory() { return test_driver::running_shared_memory(); }
inline unsigned dynamic_shared_bytes() { return test_driver::running_shape().shared_bytes; }
inline bool is_cooperative_launch() { return test_driver::running_shape().cooperative; }
inline void spin_for(unsigned milliseconds) { test_driver::pass_time(milliseconds); }
inline void write_to_unmapped_memory() { test_driver::raise_fault(); }
inline dim3 cluster_dim() {
  const auto [x, y, z] = test_driver::running_shape().cluster;
  return x == 0 ? dim3() : dim3(x, y, z);
}

struct CUgraphExec_st;  // A pointer to one is a handle, and no address.

namespace test_driver {

template <class T>
T read_argument(const std::byte* bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes, sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  return value;
}

/// Moves to the next index, x first. False once it has wrapped around to zero.
inline bool next_index(uint3& index, const dim3& size) {
  if (++index.x < size.x) return true;
  index.x = 0;
  if (++index.y < size.y) return true;
  index.y = 0;
  if (++index.z < size.z) return true;
  index.z = 0;
  return false;
}

template <auto Function, bool EachThread, class... Args>
void run_threads(const Args&... arguments) {
  do {
    Function(arguments...);
  } while (EachThread && (next_index(threadIdx, blockDim) || next_index(blockIdx, gridDim)));
}

template <class T>
concept HasNoAddresses = T::has_no_addresses;

template <auto Function, bool EachThread, class... Args>
bool add_twin(const char* name, void (* /*signature*/)(Args...)) {
  static constexpr std::array<TwinParameter, sizeof...(Args)> parameters{
      TwinParameter{sizeof(Args),  // NOLINT(bugprone-sizeof-expression)
                    std::is_pointer_v<Args> && !std::is_same_v<Args, CUgraphExec_st*> &&
                        !std::is_void_v<std::remove_pointer_t<Args>> &&
                        !std::is_same_v<Args, cudaGraphDeviceNode_t>,
                    HasNoAddresses<Args>}...};
  const auto run = [](const Shape& shape, [[maybe_unused]] const std::byte* const* arguments) {
    gridDim = {shape.grid[0], shape.grid[1], shape.grid[2]};
    blockDim = {shape.block[0], shape.block[1], shape.block[2]};
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      run_threads<Function, EachThread>(read_argument<Args>(arguments[Index])...);
    }(std::index_sequence_for<Args...>());
  };
  return add_twin({name, &typeid(void(Args...)), parameters, run});
}

}  // namespace test_driver

#define TWIN_PASTE(left, right) left##right
#define TWIN_AT_LOAD(number) [[maybe_unused]] static const bool TWIN_PASTE(twin_, number)
#define TWIN_ADD(name, each_thread, ...) \
  TWIN_AT_LOAD(__COUNTER__) = test_driver::add_twin<__VA_ARGS__, each_thread>(name, __VA_ARGS__)

#define TWIN(...) TWIN_ADD(#__VA_ARGS__, true, &__VA_ARGS__)
#define TWIN_OF_GRID(...) TWIN_ADD(#__VA_ARGS__, false, &__VA_ARGS__)
#define TWIN_OVERLOAD(name, ...) TWIN_ADD(#name, true, static_cast<void (*)(__VA_ARGS__)>(name))
#define TWIN_VARIABLE(name) \
  TWIN_AT_LOAD(__COUNTER__) = test_driver::add_twin_variable(#name, &(name), sizeof(name))
