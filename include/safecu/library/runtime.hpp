/// \file
/// Kernels compiled into the program. `safecu.hpp` leaves this header out, because a program that
/// uses it must link the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <safecu/library/unsafe.hpp>
#include <string>

namespace safecu::unsafe {

/// A typed `Kernel` for a `__global__` function. Fails with `not_found` for any other function.
/// \par Safety
/// The program or shared object that holds the function must stay loaded.
template <class... Params>
[[nodiscard]] Result<Kernel<void(Params...)>> runtime_kernel(const Device& device,
                                                             void (*function)(Params...)) {
  cudaKernel_t kernel = nullptr;
  cudaError_t error = cudaSuccess;
  // With no context current, the runtime would make one current and leave it so.
  const detail::Callback lookup = detail::erase(
      [&] { error = cudaGetKernel(&kernel, reinterpret_cast<const void*>(function)); });
  SAFECU_DETAIL_TRY(detail::in_context(device, lookup));
  if (error != cudaSuccess) {
    static_cast<void>(cudaGetLastError());  // Or the runtime's next check would report it again.
    return tl::unexpected(Status(Errc::not_found, std::string("finding a __global__ function: ") +
                                                      cudaGetErrorString(error)));
  }
  return SAFECU_DETAIL_TRY(borrow_kernel(device, kernel)).template to_owned<void(Params...)>();
}

}  // namespace safecu::unsafe
