// Turning the driver's codes into failures.
#pragma once

#include "core/fail.hpp"
#include "driver/api.hpp"

namespace safecu::detail {

/// Whether `result` means that the context is lost: nothing more runs in it, and all calls fail.
bool is_fatal(CUresult result);

/// Whether that is because of what a kernel did, and not of the hardware or the host.
bool is_kernel_fault(CUresult result);

/// It calls a kernel's fault one of earlier work, since any later call may be the first to hear.
[[nodiscard, gnu::cold]] Failure driver_failure(CUresult result, Pieces action);
/// For a fault whose origin is known.
[[nodiscard, gnu::cold]] Failure fault_of(CUresult result, std::string_view culprit);

/// `SAFECU_TRY(check(api().MemAlloc(&address, bytes), "allocation of ", bytes, " bytes"));`
template <class... Parts>
[[nodiscard]] Result<void> check(CUresult result, const Parts&... action) {
  if (result != CUDA_SUCCESS) [[unlikely]]
    return driver_failure(result, {Piece(action)...});
  return {};
}

}  // namespace safecu::detail
