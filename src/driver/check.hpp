// Turning the driver's codes into failures.
#pragma once

#include "core/fail.hpp"
#include "driver/api.hpp"

namespace safecu::detail {

/// Whether `result` means that the context is lost: nothing more runs in it, and all calls fail.
bool is_fatal(CUresult result);

[[nodiscard, gnu::cold]] Failure driver_failure(CUresult result, Pieces action);

/// `SAFECU_TRY(check(api().MemAlloc(&address, bytes), "allocation of ", bytes, " bytes"));`
template <class... Parts>
[[nodiscard]] Result<void> check(CUresult result, const Parts&... action) {
  if (result != CUDA_SUCCESS) [[unlikely]]
    return driver_failure(result, {Piece(action)...});
  return {};
}

}  // namespace safecu::detail
