/// \file
/// What `Stream::enqueue` needs. Nothing here is public.
#pragma once

#include <safecu/core/check.hpp>
#include <safecu/launch/uses.hpp>

namespace safecu::detail {

/// Runs `call(callable, CUstream)` as work on `stream` that has those arguments.
SAFECU_API Result<void> queue_raw_work(const Stream& stream, std::span<const Arg> args,
                                       const void* callable,
                                       Result<void> (*call)(const void* callable, CUstream));

/// An array or a range of resources as `uses` would name it, and anything else as it is.
template <class T>
decltype(auto) declaring(const T& value) {
  if constexpr (ResourceRange<const T> || (Opaque<T> && !is_uses<T>)) {
    return safecu::uses(nullptr, value);
  } else {
    return (value);
  }
}

template <class T>
concept PointerList = requires(const T& range) {
  std::size(range);
  requires std::is_pointer_v<std::remove_cvref_t<decltype(*std::data(range))>>;
};

/// An argument of raw work as the validator needs it. It has no bytes if they could mean anything.
template <class T>
Arg raw_arg(const T& value) noexcept {
  const auto words = [](const void* first, std::size_t count) -> Arg {
    const std::size_t size = count < UINT32_MAX / sizeof first ? count * sizeof first : UINT32_MAX;
    return {first, nullptr, static_cast<std::uint32_t>(size), type_bits({})};
  };
  if constexpr (std::is_volatile_v<T> ||
                !(PointerList<T> || KernelArgument<T> || std::is_pointer_v<T>)) {
    return words(nullptr, 0);
  } else if constexpr (PointerList<T>) {
    return words(static_cast<const void*>(std::data(value)), std::size(value));
  } else if constexpr (KernelArgument<T>) {
    return detail::make_arg(value);
  } else {
    return words(static_cast<const void*>(&value), 1);
  }
}

/// The same as the callable gets it.
template <class T>
decltype(auto) raw_value(T&& value) {
  using Bare = std::remove_cvref_t<T>;
  if constexpr (is_uses<Bare>) {
    return detail::raw_value(detail::uses_in(value).argument);
  } else if constexpr (Slice<Bare>) {
    return value.data();
  } else if constexpr (Opaque<Bare>) {
    return value.native_handle();
  } else if constexpr (Address<Bare> && !std::is_null_pointer_v<Bare>) {
    return reinterpret_cast<decltype(detail::pointer_type(value))>(Access::state(value).address);
  } else {
    return std::forward<T>(value);
  }
}

template <class Callable, class... Args>
struct RawWork {
  static Result<void> queue(const Stream& stream, Callable&& callable, Args&&... args) {
    const auto call = [&](CUstream on) -> decltype(auto) {
      return std::forward<Callable>(callable)(on, detail::raw_value(std::forward<Args>(args))...);
    };
    using Closure = decltype(call);
    const auto run = [](const void* erased, CUstream on) {
      return result_of(*static_cast<Closure*>(erased), on);
    };
    using Checked = std::array<Arg, sizeof...(Args)>;
    return queue_raw_work(stream, Checked{detail::raw_arg(detail::declaring(args))...}, &call, run);
  }

  template <class Closure>
  static Result<void> result_of(const Closure& call, CUstream on) {
    using Returned = std::remove_cvref_t<decltype(call(on))>;
    if constexpr (std::is_void_v<Returned>) {
      call(on);
      return {};
    } else if constexpr (RawStatus<Returned>) {
      return safecu::check<Returned>(call(on), "enqueue");
    } else {
      static_assert(
          std::same_as<Returned, Result<void>>,
          "enqueue's callable returns nothing, a Result<void> or a CUDA library's status");
      return call(on);
    }
  }
};

}  // namespace safecu::detail
