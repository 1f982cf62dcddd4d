#include "operation/recorder.hpp"

#include "resource/registry.hpp"

namespace safecu::detail {

// The newest is right: the address of a graph that the driver has just destroyed may be in use
// again.
Ref<Recorder> Recorder::of(CUgraph graph) {
  return registry<Recorder>().find(
      [&](const Recorder& each) { return each.target.graph == graph; });
}

Ref<Recorder> Recorder::begun_on(const Timeline& origin) {
  return registry<Recorder>().find(
      [&](const Recorder& each) { return each.target.origin == &origin; });
}

void Recorder::open() {
  open_ = true;
  registry<Recorder>().add(*this);
}

void Recorder::close() {
  open_ = false;
  registry<Recorder>().remove(*this);
}

}  // namespace safecu::detail
