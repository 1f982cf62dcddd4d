// What the benchmarks of Replay share.
#pragma once

#include "comparison.hpp"
#include "raw.hpp"

namespace bench {

/// Times `count` steps that are each waited for, and then as many in a row. `advance()` comes
/// before each `step()`, and the host's time leaves it out.
template <class Advance, class Step, class Wait>
Sample time_steps(int count, const Advance& advance, const Step& step, const Wait& wait) {
  double host = 0;
  double done = 0;
  advance();
  step();  // It finds the caches as another contender has left them.
  wait();
  for (int i = 0; i < count; ++i) {
    advance();
    const Stopwatch watch;
    step();
    host += watch.ns();
    wait();
    done += watch.ns();
  }
  // A row begins with the GPU idle, so the time of a row of one is taken off.
  const auto queue = [&](int steps) {
    for (int i = 0; i < steps; ++i) {
      advance();
      step();
    }
    wait();
  };
  const Stopwatch once;
  queue(1);
  const double first = once.ns();
  const Stopwatch watch;
  queue(2 * count + 1);
  return {{"ns", host / count},
          {"done_ns", done / count},
          {"busy_ns", (watch.ns() - first) / (2 * count)}};
}

/// The usual way with the raw driver: capture each step, update one executable from it, and launch.
class Recapture {
 public:
  explicit Recapture(CUstream stream) : stream_(stream) {}

  template <class Queue>
  void step(Queue queue) {
    must(driver.StreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_RELAXED));
    queue();
    CUgraph captured = nullptr;
    must(driver.StreamEndCapture(stream_, &captured));
    const Owned<CUgraph> graph(captured, driver.GraphDestroy);
    CUgraphExecUpdateResultInfo result{};
    if (executable_) {
      must(driver.GraphExecUpdate(executable_.get(), captured, &result));
    } else {
      executable_ = instantiate(captured);
    }
    must(driver.GraphLaunch(executable_.get(), stream_));
  }

 private:
  CUstream stream_;
  Owned<CUgraphExec> executable_{nullptr, nullptr};
};

}  // namespace bench
