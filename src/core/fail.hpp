// Building failures. Callers pass the pieces of a message; it is joined out of line.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <safecu/core/result.hpp>
#include <string>
#include <string_view>

// A trace has only the user's lines.
#undef SAFECU_TRY
#define SAFECU_TRY SAFECU_DETAIL_TRY

namespace safecu::detail {

/// One piece of a message: text, a whole number or an address. It does not own its text.
class Piece {
 public:
  Piece(const char* text) : text_(text) {}
  Piece(std::string_view text) : text_(text) {}
  Piece(const std::string& text) : text_(text) {}
  Piece(const void* address)
      : kind_(Kind::address), number_(reinterpret_cast<std::uintptr_t>(address)) {}
  template <std::integral T>
  Piece(T number)
      : kind_(std::signed_integral<T> ? Kind::signed_number : Kind::unsigned_number),
        number_(static_cast<std::uint64_t>(number)) {}
  /// For text that is worth making only once a call has failed.
  template <std::invocable Make>
  Piece(const Make& make)
      : kind_(Kind::made),
        number_(reinterpret_cast<std::uintptr_t>(&make)),
        make_([](const void* erased) -> std::string {
          return (*static_cast<const Make*>(erased))();
        }) {}

  void append_to(std::string& out) const;

 private:
  enum class Kind { text, signed_number, unsigned_number, address, made };
  Kind kind_ = Kind::text;
  std::string_view text_;
  std::uint64_t number_ = 0;
  std::string (*make_)(const void*) = nullptr;
};

using Pieces = std::initializer_list<Piece>;
using Failure = tl::unexpected<Status>;

std::string join(Pieces pieces);

template <class... Parts>
std::string text(const Parts&... parts) {
  return join({Piece(parts)...});
}

/// `return fail(Errc::out_of_range, "slice of ", size, " elements: ...");`
template <class... Parts>
[[nodiscard, gnu::cold, gnu::noinline]] Failure fail(Errc code, const Parts&... parts) {
  return Failure(Status(code, text(parts...)));
}

/// The same failure with the action that it stopped in front: "launch of axpy: " and the cause.
template <class... Parts>
[[nodiscard, gnu::cold, gnu::noinline]] Failure fail_in(const Status& cause,
                                                        const Parts&... action) {
  return Failure(Status(cause.code(), text(action..., ": ", cause.message()), cause.driver_code()));
}

/// Passes `result` through, with `remark` after its message if it is a failure.
template <class T>
[[nodiscard]] Result<T> with_remark(Result<T> result, std::string_view remark) {
  if (result || remark.empty()) return result;
  const Status& cause = result.error();
  return Failure(Status(cause.code(), text(cause.message(), "; ", remark), cause.driver_code()));
}

/// Passes `result` through, naming the action if it is a failure.
template <class T, class... Parts>
[[nodiscard]] Result<T> during(Result<T>&& result, const Parts&... action) {
  if (!result) [[unlikely]]
    return fail_in(result.error(), action...);
  return std::move(result);
}

}  // namespace safecu::detail
