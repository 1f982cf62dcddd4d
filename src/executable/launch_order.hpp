// How an executable's launches are ordered with other work.
#pragma once

#include "executable/native_executable.hpp"
#include "operation/holdings.hpp"
#include "operation/work.hpp"

namespace safecu::detail {

/// It makes a launch follow the allocations of its buffers and the earlier launches, and makes the
/// release of a resource follow the launches that may have used it.
///
/// Each launch follows the one before, on whatever stream. So a resource need not hear of any
/// launch until the executable releases it, and then only of the last.
class LaunchOrder final : public Holdings::Watcher {
 public:
  explicit LaunchOrder(NativeExecutable& native) : native_(native) {}

  void acquired(Resource& resource) override;
  void releasing(Resource& resource) override;

  /// The stream of the last launch or upload that was tried, or null.
  Timeline* stream() const { return stream_.get(); }
  /// Whether a launch on `timeline` needs no `prepare`.
  bool is_prepared(const Timeline& timeline) const {
    return stream_.get() == &timeline && waits_.empty();
  }
  /// The stream of the last launch, or null.
  Timeline* last_launch() const { return last_launch_.get(); }
  void wait_before_launch(const Fence& fence);
  /// Makes the stream wait for what the next launch must follow.
  [[nodiscard]] Result<void> prepare(Timeline& timeline);

  /// The `CUgraphExec` that was last launched or uploaded, or null.
  CUgraphExec last_instance() const { return last_instance_; }
  /// Whether the stream is known to follow all earlier launches.
  bool stream_follows() const { return stream_follows_; }
  /// The driver orders only the launches of one `CUgraphExec`. This comes before any use of `next`.
  [[nodiscard]] Result<void> follow_other_instance(CUgraphExec next, Work& work);

  // Each of these comes after the driver's call.
  void uploaded(CUgraphExec instance);
  void launched(CUgraphExec instance);
  /// This one comes before it, as a failure may leave some patches queued.
  void patching() { unfollowed_patch_ = true; }
  /// Every later launch follows what has been queued now, on whatever stream.
  void finish();

 private:
  void switch_to(Timeline& timeline);
  void note_declared_streams(Resource& resource);

  NativeExecutable& native_;
  Ref<Timeline> stream_;
  std::vector<Fence> waits_;  // What the next launch must follow.
  Ref<Timeline> last_launch_;
  CUgraphExec last_instance_ = nullptr;
  // The `wait_idle` of these must know of every stream at once.
  CountedSet<Resource> host_visible_;
  bool stream_follows_ = true;
  bool unfollowed_patch_ = false;  // A patch was queued, and the launch after it failed.
};

}  // namespace safecu::detail
