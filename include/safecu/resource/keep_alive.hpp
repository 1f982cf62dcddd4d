/// \file
/// Handing users' objects and callables to the library.
#pragma once

#include <concepts>
#include <memory>
#include <safecu/core/result.hpp>
#include <safecu/detail/ref.hpp>
#include <type_traits>
#include <utility>

namespace safecu {

/// Any object whose life safecu should extend. It is destroyed outside safecu's locks, never on the
/// driver's thread, and possibly on a thread other than the one that made it.
using KeepAlive = std::shared_ptr<const void>;

/// A movable callable that takes nothing and returns nothing or a `Result<void>`.
template <class F>
concept HostCallable = std::constructible_from<std::decay_t<F>, F> &&
                       (std::is_void_v<std::invoke_result_t<std::decay_t<F>&>> ||
                        std::same_as<std::invoke_result_t<std::decay_t<F>&>, Result<void>>);

namespace detail {

class Resource;

SAFECU_API Ref<Resource> hold_object(KeepAlive object);

/// A handle's own resource, or a copy or move of any other object. Null for a dead handle.
template <class T>
Ref<Resource> keep(T&& object) {
  if constexpr (requires { Access::kept(object); }) {
    return Access::kept(object);
  } else {
    static_assert(
        !std::is_trivially_destructible_v<std::decay_t<T>>,
        "keep_alive needs something that owns: a copy of a pointer or view keeps nothing");
    return hold_object(std::make_shared<std::decay_t<T>>(std::forward<T>(object)));
  }
}

/// A callable with its type erased.
struct Callback {
  std::shared_ptr<void> object;
  Result<void> (*call)(void* object) = nullptr;
};

/// `call` is null for a null function pointer or an empty `std::function`.
template <class F>
Callback erase(F&& callable) {
  using Stored = std::decay_t<F>;
  auto stored = std::make_shared<Stored>(std::forward<F>(callable));
  if constexpr (std::is_pointer_v<Stored> || requires { stored->operator bool(); }) {
    if (!*stored) return {};
  }
  return {std::move(stored), [](void* object) -> Result<void> {
            if constexpr (std::is_void_v<std::invoke_result_t<Stored&>>) {
              (*static_cast<Stored*>(object))();
              return {};
            } else {
              return (*static_cast<Stored*>(object))();
            }
          }};
}

}  // namespace detail
}  // namespace safecu
