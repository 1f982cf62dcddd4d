/// \file
/// What happens after the last handle to something goes.
///
/// A drop never waits for the GPU: what is still in use, or whose release would block, is queued.
/// Calls that create things release what is ready; `Device::sync()` and `collect()` may wait.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <safecu/core/result.hpp>
#include <utility>

namespace safecu {

/// Releases everything that has been dropped, waiting for the work that still uses it and for what
/// other threads are releasing, and returns the idle memory that safecu keeps in default pools.
/// What a running capture or somebody else's graph holds stays. Safe during any capture. Fails with
/// `invalid_state` in a host callback or a forked child.
[[nodiscard]] SAFECU_API Result<void> collect();

/// How many dropped resources wait in the queue.
SAFECU_API std::size_t pending_drops() noexcept;

/// Releasing pinned, plain or managed memory, an array, a texture, a library, a context and a few
/// other things waits for every running kernel; docs/blocking.md lists them. At first,
/// `Stream::sync()`, loading, and calls that create the same kind of resource do it if no stream
/// that safecu knows has work. Pass false if the program has other streams: that leaves it to
/// `collect()`, `Device::sync()` and calls that run out of memory.
SAFECU_API void set_release_when_idle(bool allowed) noexcept;

namespace detail {
SAFECU_API void set_drop_hook(std::shared_ptr<void> hook, void (*call)(void*, const Status&));
}

/// Has `hook` called whenever a release fails or something is leaked to stay safe; without a hook,
/// these pass in silence. It runs outside safecu's locks, on any thread but the driver's and on
/// several at once. Exceptions from it are dropped.
template <std::invocable<const Status&> Hook>
void set_drop_error_hook(Hook hook) {
  detail::set_drop_hook(
      std::make_shared<Hook>(std::move(hook)),
      [](void* stored, const Status& status) { (*static_cast<Hook*>(stored))(status); });
}

/// Removes the hook.
inline void set_drop_error_hook(std::nullptr_t /*none*/) { detail::set_drop_hook({}, nullptr); }

}  // namespace safecu
