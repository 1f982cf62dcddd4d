/// \file
/// Code that other code loaded.
#pragma once

#include <safecu/device/unsafe.hpp>
#include <safecu/library/library.hpp>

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
