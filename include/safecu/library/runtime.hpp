/// \file
/// Kernels compiled into the program. `safecu.hpp` leaves this header out, because a program that
/// uses it must link the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <safecu/library/unsafe.hpp>

namespace safecu {

namespace unsafe {

/// As `kernel_for`, but a shared object that holds the function can still be unloaded.
/// \par Safety
/// It must stay loaded while the kernel, or graphs or work that name it, exist.
template <class... Params>
[[nodiscard]] Result<Kernel<void(Params...)>> runtime_kernel(const Device& device,
                                                             void (*function)(Params...)) {
  const detail::GetKernel get_kernel = [](CUkernel* kernel, const void* address) -> int {
    const cudaError_t error = cudaGetKernel(kernel, address);
    // Or the runtime's next check would report it again.
    if (error != cudaSuccess) static_cast<void>(cudaGetLastError());
    return error;
  };
  const Kernel<> found = SAFECU_DETAIL_TRY(
      detail::find_runtime_kernel(device, reinterpret_cast<const void*>(function), get_kernel));
  return found.to_owned<void(Params...)>();
}

}  // namespace unsafe

/// A typed `Kernel` for a `__global__` function of the program. Fails with `not_found` for a host
/// function. If a shared object holds the function, `dlclose` no longer unloads that.
///
///     const auto scale = SAFECU_TRY(cu::kernel_for(device, scale_kernel<float>));
template <class... Params>
[[nodiscard]] Result<Kernel<void(Params...)>> kernel_for(const Device& device,
                                                         void (*function)(Params...)) {
  auto kernel = SAFECU_DETAIL_TRY(unsafe::runtime_kernel(device, function));
  SAFECU_DETAIL_TRY(detail::pin_shared_object(reinterpret_cast<const void*>(function)));
  return kernel;
}

}  // namespace safecu
