// Running our code on the driver's threads.
#pragma once

#include <bit>

#include "resource/context.hpp"

namespace safecu::detail {

/// A user's callable as a resource, so that it is destroyed by the drop path.
///
/// After a kernel's fault, driver 595 runs the callbacks behind it even once a synchronization has
/// failed, so nothing tells when the last call is over. That is why the driver gets a number that
/// is never used again, and not an address, and why a running call shares the callable.
class HostCallback final : public Resource {
 public:
  struct Body;

  [[nodiscard]] static Result<Ref<HostCallback>> make(Ref<Context> context, Callback callback);

  Result<void> call() const;
  /// The `CUhostFn`. It does nothing once the callback with that `argument()` has been destroyed.
  static void run(void* argument) noexcept;
  void* argument() const { return std::bit_cast<void*>(number_); }

 private:
  HostCallback(Ref<Context> context, Callback callback);
  ~HostCallback() override;

  const std::shared_ptr<const Body> body_;
  const std::uintptr_t number_;
};

/// Runs a user's code, and turns what it throws into `callback_failed`.
template <class Body>
[[nodiscard]] Result<void> guarded(Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    return fail(Errc::callback_failed, "it threw: ", error.what());
  } catch (...) {
    return fail(Errc::callback_failed, "it threw something that is not a std::exception");
  }
}

/// A user object with one reference, which keeps `resources` until its last is gone.
[[nodiscard]] Result<CUuserObject> make_user_object(std::vector<Ref<Resource>> resources);

/// Has a graph that others own keep `resources` for its life and that of its executables. The
/// result names that reference to `cuGraphReleaseUserObject`. It needs a scope.
[[nodiscard]] Result<CUuserObject> give_to_graph(CUgraph graph,
                                                 std::vector<Ref<Resource>> resources);

}  // namespace safecu::detail
