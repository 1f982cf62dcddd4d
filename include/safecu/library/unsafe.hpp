/// \file
/// Code that other code loaded.
#pragma once

#include <safecu/device/unsafe.hpp>
#include <safecu/library/library.hpp>

// For runtime.hpp, which needs headers that the library does not.
namespace safecu::detail {

/// `cudaGetKernel`, which the library cannot call, as it does not link the runtime.
using GetKernel = int (*)(CUkernel* kernel, const void* function);

SAFECU_API Result<Kernel<>> find_runtime_kernel(const Device& device, const void* function,
                                                GetKernel get_kernel);

/// Keeps the shared object that holds `function`, if one does, loaded until the process exits.
SAFECU_API Result<void> pin_shared_object(const void* function);

}  // namespace safecu::detail

namespace safecu::unsafe {

/// A `Library` over `library`, as if loaded through `device`. Settable attributes are not cached.
/// \par Safety
/// It must stay loaded while the wrapper, its kernels, or graphs or work that name them exist.
[[nodiscard]] SAFECU_API Result<Library> borrow_library(const Device& device, CUlibrary library,
                                                        KeepAlive keep = {});

/// A `Library` that unloads `library`.
/// \par Safety
/// Nobody else may unload it, or use it after safecu has.
[[nodiscard]] SAFECU_API Result<Library> adopt_library(const Device& device, CUlibrary library,
                                                       KeepAlive keep = {});

/// A `Kernel` over `kernel`; `to_owned<Signature>()` gives it a signature.
/// \par Safety
/// Its library must stay loaded while the wrapper, or graphs or work that name it, exist.
[[nodiscard]] SAFECU_API Result<Kernel<>> borrow_kernel(const Device& device, CUkernel kernel,
                                                        KeepAlive keep = {});

/// A `Kernel` over `function`, which runs in `device`'s context only.
/// \par Safety
/// It must be of that context, and its module must stay loaded as for `borrow_kernel`.
[[nodiscard]] SAFECU_API Result<Kernel<>> borrow_function(const Device& device, CUfunction function,
                                                          KeepAlive keep = {});

}  // namespace safecu::unsafe
