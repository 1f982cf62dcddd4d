#include "executable/launch_order.hpp"

namespace safecu::detail {

void LaunchOrder::wait_before_launch(const Fence& fence) {
  const auto known = std::ranges::find(waits_, fence.timeline.get(),
                                       [](const Fence& each) { return each.timeline.get(); });
  if (known == waits_.end()) return waits_.push_back(fence);
  known->position = std::max(known->position, fence.position);
}

/// `Stream::keep_alive(executable)` stands for raw launches, which may be on any of its streams.
void LaunchOrder::note_declared_streams(Resource& resource) {
  if (!native_.has_been_kept) return;
  native_.for_each_timeline([&](Timeline& timeline) { resource.note_use(timeline); });
}

void LaunchOrder::acquired(Resource& resource) {
  if (const Fence* allocation = resource.pending_allocation()) wait_before_launch(*allocation);
  if (!resource.host_visible()) return;
  host_visible_.add(resource);
  if (stream_) resource.note_use(*stream_);
  note_declared_streams(resource);
}

void LaunchOrder::releasing(Resource& resource) {
  if (resource.host_visible()) host_visible_.remove(resource);
  if (last_launch_) resource.note_use(*last_launch_);
  note_declared_streams(resource);
}

void LaunchOrder::switch_to(Timeline& timeline) {
  // An upload follows the launches before it, but not a patch that no launch has followed.
  if (unfollowed_patch_) wait_before_launch({stream_, stream_->fence()});
  stream_follows_ = !stream_;
  native_.note_use(timeline);
  stream_ = Ref<Timeline>::share(&timeline);
  host_visible_.for_each([&](Resource& resource) { resource.note_use(timeline); });
}

Result<void> LaunchOrder::prepare(Timeline& timeline) {
  if (stream_.get() != &timeline) switch_to(timeline);
  for (const Fence& fence : waits_) SAFECU_TRY(timeline.wait_for(fence));
  return {};
}

// An upload of the other instance follows its launches, and so brings their order to this stream.
Result<void> LaunchOrder::follow_other_instance(CUgraphExec next, Work& work) {
  if (last_instance_ == nullptr || last_instance_ == next || stream_follows_) return {};
  SAFECU_TRY(check(api().GraphUpload(last_instance_, work.native()), "uploading it"));
  work.queued();
  stream_follows_ = true;
  return {};
}

void LaunchOrder::uploaded(CUgraphExec instance) {
  last_instance_ = instance;
  stream_follows_ = true;
}

void LaunchOrder::launched(CUgraphExec instance) {
  uploaded(instance);
  if (last_launch_.get() != stream_.get()) last_launch_ = stream_;
}

void LaunchOrder::finish() {
  waits_.clear();
  unfollowed_patch_ = false;
}

}  // namespace safecu::detail
