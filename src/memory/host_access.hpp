// Memory that the host shares with devices.
#pragma once

#include "memory/allocation.hpp"

namespace safecu::detail {

/// The device of `context`, or the host if that is null.
CUmemLocation location_of(const Context* context);

/// Fails for a type or a device that does not exist. No place is allowed.
[[nodiscard]] Result<CUmemLocation> native_location(MemoryLocation location);

/// Whether `address` lies in ordinary host memory, or any other that the driver does not know.
[[nodiscard]] Result<bool> is_pageable(CUdeviceptr address);

/// Fails unless the device shares managed memory with the host while its kernels run, which
/// `feature` needs.
[[nodiscard]] Result<void> require_concurrent_access(const Context& context, const char* feature);

}  // namespace safecu::detail
