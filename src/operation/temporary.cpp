// Allocating on a stream, whose replay or capture may have memory to use again.
#include "operation/work.hpp"

namespace safecu::detail {
namespace {

Result<Bytes> in_capture(const Stream& stream, Timeline& timeline, std::size_t size) {
  // The user's destructors, which an allocation can run, may drop the stream.
  const auto kept = Ref<Timeline>::share(&timeline);
  RecorderSlot& slot = timeline.recorder_slot();
  std::unique_lock lock(slot.mutex);
  if (std::optional<Bytes> reused = slot.recorder ? slot.recorder->reuse(size) : std::nullopt) {
    return std::move(*reused);
  }
  lock.unlock();
  Bytes fresh = SAFECU_TRY(allocate_from_pool(stream, nullptr, size, 1));
  lock.lock();
  if (slot.recorder != nullptr) slot.recorder->allocated(*fresh.allocation);
  return fresh;
}

[[gnu::noinline]] Result<Bytes> allocate_temporary(const Stream& stream, std::size_t size) {
  Timeline& timeline = Access::state(stream)->timeline();
  if (timeline.is_in_our_capture()) return in_capture(stream, timeline, size);
  StepRecorder* recorder = StepRecorder::on(timeline);
  if (recorder == nullptr || timeline.is_in_users_capture().value_or(true)) {
    return allocate_from_pool(stream, nullptr, size, 1);
  }
  return recorder->allocate(stream, size);
}

}  // namespace

Result<Bytes> allocate_on_stream(const Stream& stream, const MemoryPool* pool, std::size_t count,
                                 std::size_t element) {
  StreamState* state = Access::state(stream).get();
  if (pool == nullptr && state != nullptr && state->is_recorded() && count != 0 &&
      may_call_driver()) [[unlikely]] {
    return allocate_temporary(stream, SAFECU_TRY(during(byte_count(count, element), "allocation")));
  }
  return allocate_from_pool(stream, pool, count, element);
}

}  // namespace safecu::detail
