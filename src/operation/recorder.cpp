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
  target.origin->recorder_slot().recorder = this;
  registry<Recorder>().add(*this);
}

void Recorder::close() {
  if (is_open()) target.origin->recorder_slot().recorder = nullptr;
  registry<Recorder>().remove(*this);
}

}  // namespace safecu::detail
