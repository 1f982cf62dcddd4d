// Running our code on the driver's threads.
#pragma once

#include "resource/context.hpp"

namespace safecu::detail {

/// A user's callable as a resource, so that it is destroyed by the drop path.
class HostCallback final : public Resource {
 public:
  [[nodiscard]] static Result<Ref<HostCallback>> make(Ref<Context> context, Callback callback);

  Result<void> call() const { return call_(const_cast<void*>(callable_.get().get())); }
  /// The `CUhostFn`; its argument is the `HostCallback`.
  static void run(void* self) noexcept;

 private:
  HostCallback(Ref<Context> context, Callback callback)
      : Resource(std::move(context)), call_(callback.call), callable_(std::move(callback.object)) {}

  decltype(Callback::call) call_;
  UserObject callable_;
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
