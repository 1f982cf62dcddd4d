/// \file
/// `Result<T>` and the two ways to get the value out of one.
#pragma once

#include <safecu/core/status.hpp>
#include <stdexcept>
#include <tl/expected.hpp>
#include <type_traits>
#include <utility>

namespace safecu {

/// A value or the reason why there is none. The same type in C++20 and C++23.
template <class T>
using Result = tl::expected<T, Status>;

namespace detail {

template <class R>
typename std::remove_cvref_t<R>::value_type take(R&& result) {
  if constexpr (!std::is_void_v<typename std::remove_cvref_t<R>::value_type>) {
    return *std::forward<R>(result);
  }
}

}  // namespace detail

#if defined(__cpp_exceptions) || defined(SAFECU_DOXYGEN)

/// What `unwrap` throws. Nothing else in safecu throws it.
class SAFECU_API Error : public std::runtime_error {
 public:
  /// Wraps `status`; `what()` is its message.
  explicit Error(Status status)
      : std::runtime_error(status.message()), status_(std::move(status)) {}

  /// The failure.
  const Status& status() const noexcept { return status_; }

 private:
  Status status_;
};

namespace detail {
/// It is out of line, so that `unwrap` can be inlined and its `Result` can stay in registers.
[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(Status status, const char* file,
                                                               int line) {
  throw Error(passing(std::move(status), file, line));
}
}  // namespace detail

/// The value of `result`. Throws `Error` if there is none, with the caller's line in its trace.
template <class T>
[[gnu::always_inline]] inline T unwrap(Result<T> result, const char* file = __builtin_FILE(),
                                       int line = __builtin_LINE()) {
  if (!result) detail::throw_error(std::move(result.error()), file, line);
  return detail::take(std::move(result));
}

#endif

}  // namespace safecu

/// \def SAFECU_TRY
/// Yields the value of a `Result`, or returns its error from the enclosing function, with this
/// line added to its trace.
///
/// Bind owners to locals first: g++ 12 skips the destructors of what is already built when this
/// returns from inside an aggregate initializer, an initializer list, a lambda capture or `new`.

#if defined(__CUDA_ARCH__) || defined(SAFECU_DOXYGEN)
// nvcc's device pass only parses host code, and crashes on nested statement expressions.
#define SAFECU_TRY(...) ::safecu::detail::take(__VA_ARGS__)
/// The same for safecu's own code, which leaves the trace alone.
#define SAFECU_DETAIL_TRY(...) ::safecu::detail::take(__VA_ARGS__)
#else
#define SAFECU_TRY(...) \
  SAFECU_DETAIL_TRY_AS(SAFECU_DETAIL_NAME(__COUNTER__), SAFECU_DETAIL_TRACED, __VA_ARGS__)
#define SAFECU_DETAIL_TRY(...) \
  SAFECU_DETAIL_TRY_AS(SAFECU_DETAIL_NAME(__COUNTER__), ::std::move, __VA_ARGS__)
#define SAFECU_DETAIL_TRACED(error) \
  ::safecu::detail::passing(::safecu::Status(error), __FILE__, __LINE__)
#define SAFECU_DETAIL_NAME(counter) SAFECU_DETAIL_PASTE(safecu_result_, counter)
#define SAFECU_DETAIL_PASTE(left, right) left##right
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared here.
#define SAFECU_DETAIL_TRY_AS(name, pass, ...)                                     \
  __extension__({                                                                 \
    auto name = (__VA_ARGS__);                                                    \
    if (__builtin_expect(!name.has_value(), 0))                                   \
      return ::tl::unexpected<::safecu::Status>(pass(::std::move(name.error()))); \
    ::safecu::detail::take(::std::move(name));                                    \
  })
// NOLINTEND(bugprone-macro-parentheses)
#endif
