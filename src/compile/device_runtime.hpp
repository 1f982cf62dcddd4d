// libcudadevrt.a, through which a kernel launches kernels. nvcc adds it to every link; a Linker
// adds it to those that need it, as it brings kernels of its own.
#pragma once

#include <safecu/compile/object_code.hpp>
#include <span>
#include <string_view>

#include "compile/compilers.hpp"
#include "image/info.hpp"

namespace safecu::detail {

/// Whether any of these symbols is named like a function of the device runtime.
bool needs_device_runtime(std::span<const ImageSymbol> unresolved);

/// Whether a failed link's log calls such a name undefined. Nothing else tells what LTO-IR needs.
bool misses_device_runtime(std::string_view log);

/// The archive that goes with this nvJitLink. Fails with `no_compiler` and the places searched.
[[nodiscard]] Result<ObjectCode> read_device_runtime(const NvJitLink& nvjitlink);

}  // namespace safecu::detail
