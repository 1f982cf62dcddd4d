// What a kernel's code fixes about its launches. The driver enforces it but has no attribute for
// it, and the image may be compressed or somebody else's, so these find out by asking what it
// accepts.
#pragma once

#include "launch/kernel_state.hpp"

namespace safecu::detail {

/// The blocks that one step of the driver's grid stands for: the cluster of a `__block_size__`, or
/// else (1, 1, 1). It needs a relaxed scope.
[[nodiscard]] Result<Dim3> find_grid_unit(const Context& context, CUfunction function);

/// The block that `__block_size__` or PTX's `.reqntid` gives the kernel, if any. The driver takes a
/// block of (1, 1, 1) to mean that one.
[[nodiscard]] Result<std::optional<Dim3>> fixed_block(KernelState& kernel, const Binding& binding,
                                                      const Context& context);

}  // namespace safecu::detail
