#include "operation/recorder.hpp"

#include "resource/registry.hpp"

namespace safecu::detail {

// The newest is right: the address of a graph that the driver has just destroyed may be in use
// again.
Ref<Recorder> Recorder::of(CUgraph graph) {
  return registry<Recorder>().find(
      [&](const Recorder& each) { return each.target.graph == graph; });
}

void Recorder::open() {
  is_open_ = true;
  if (target.origin.get() == target.outermost.get()) target.origin->recorder_slot().recorder = this;
  registry<Recorder>().add(*this);
}

void Recorder::close() {
  RecorderSlot& slot = target.outermost->recorder_slot();
  if (slot.recorder == this) slot.recorder = nullptr;
  is_open_ = false;
  registry<Recorder>().remove(*this);
}

}  // namespace safecu::detail
