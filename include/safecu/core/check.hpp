/// \file
/// The statuses of raw calls, as results.
#pragma once

#include <concepts>
#include <cstdint>
#include <safecu/core/result.hpp>
#include <safecu/detail/type_name.hpp>
#include <string_view>

namespace safecu {

/// What the driver, the runtime and CUDA's libraries return: an enum or an `int`, where zero is
/// success.
template <class T>
concept RawStatus = std::is_enum_v<T> || std::same_as<T, int>;

namespace detail {
[[gnu::cold]] SAFECU_API Status raw_failure(std::int64_t status, std::string_view type,
                                            std::string_view what);
}

/// Success for a status of zero. Otherwise the message begins with `what`. A `CUresult` or
/// `cudaError_t` fails as safecu's own driver calls do, and any other with `raw_call_failed`.
///
///     SAFECU_TRY(cu::check(cublasCreate(&blas), "cublasCreate"));
template <RawStatus T>
[[nodiscard]] Result<void> check(T status, std::string_view what) {
  if (status == T{}) return {};
  return tl::unexpected<Status>(
      detail::raw_failure(static_cast<std::int64_t>(status), detail::type_name<T>(), what));
}

}  // namespace safecu
