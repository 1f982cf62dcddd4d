// Getting from a public handle to its state.
#pragma once

#include <safecu/detail/ref.hpp>
#include <utility>

#include "core/fail.hpp"

namespace safecu::detail {

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return Ref<T>::adopt(new T(std::forward<Args>(args)...));
}

/// The state of an owner, or `expired` if it was moved from. `type` is the owner's public name.
template <class T>
[[nodiscard]] Result<T*> live(const Ref<T>& state, const char* type) {
  if (!state) [[unlikely]]
    return fail(Errc::expired, "the ", type, " was moved from");
  return state.get();
}

/// The same for a call that goes on after it has released something. A release can run a user's
/// destructor, which may assign to the handle.
template <class T>
[[nodiscard]] Result<Ref<T>> held(const Ref<T>& state, const char* type) {
  return Ref<T>::share(SAFECU_TRY(live(state, type)));
}

/// A process-wide object that is never destroyed, since handles in statics may outlive any static.
template <class T>
T& immortal() {
  static T& object = *new T();
  return object;
}

}  // namespace safecu::detail
