// Arrays, texture objects and surface objects as allocations, so that work orders, holds and
// compares them as it does buffers. An object has no bytes, and its storage is its keeper.
#pragma once

#include "memory/backing.hpp"
#include "resource/room.hpp"

namespace safecu::detail {

template <class Handle>
class OpaqueBacking final : public Backing {
 public:
  using Destroy = CUresult (*)(Handle);

  OpaqueBacking(Handle handle, Destroy destroy) : handle_(handle), destroy_(destroy) {}

  bool reachable_from(const Allocation& /*allocation*/, const Context& /*other*/) const override {
    return false;
  }
  CUresult free(const Allocation& /*allocation*/) noexcept override { return destroy_(handle_); }
  /// The driver promises of none of these that it does not wait.
  Blocking blocking() const noexcept override { return Blocking::plain; }

 private:
  Handle handle_;
  Destroy destroy_;
};

/// The start of a range that nothing else has had.
inline CUdeviceptr new_opaque_address(std::size_t size) {
  static constinit std::atomic<CUdeviceptr> next{first_opaque_address};
  return next.fetch_add(size);
}

/// Calls `create()`, which sets `handle`, and returns its owner. It serves the drops, so the caller
/// must hold `context` and whatever `create` reads.
template <class Handle, class Create>
[[nodiscard]] Result<Bytes> create_opaque(const Ref<Context>& context, Handle& handle,
                                          Create create, CUresult (*destroy)(Handle),
                                          std::size_t size, Ref<Resource> keeper = {}) {
  serve_drops({.blocking = WaitPolicy::when_idle, .only = Blocking::plain});
  SAFECU_TRY(with_room(*context, [&]() -> Result<void> {
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(context->native()));
    return check(create());
  }));
  return bytes_of(make_allocation(OpaqueBacking(handle, destroy), context,
                                  {new_opaque_address(size), size}, std::move(keeper)));
}

}  // namespace safecu::detail
