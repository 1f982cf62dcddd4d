// The fixture of the tests of Replay.
#pragma once

#include "operation/pointers.hpp"

namespace replay_test {

using namespace safecu;
using namespace test;

struct Steps : Pointers {
  /// Queues one step of `state`, and notes what that should make of it.
  void push(unsigned value) { push_on(stream, value); }
  void push_on(const Stream& on, unsigned value) {
    must(scalar.launch(on, one_thread, state, value));
    expect(value);
  }
  /// The same as other code would.
  void push_raw(CUstream on, unsigned value) {
    const RawContext context;
    CUdeviceptr address = state.native_handle();
    std::array<void*, 2> args{&address, &value};
    must(raw().LaunchKernel(raw_scalar, 1, 1, 1, 1, 1, 1, 0, on, args.data(), nullptr));
    expect(value);
  }
  void expect(unsigned value) { expected = kernels::step(expected, value); }
  bool is_right() const { return first(state) == expected; }

  /// Runs `body(step)` that many times.
  template <class Body>
  void repeat(unsigned steps, Body body) {
    for (unsigned step = 0; step < steps; ++step) {
      must(replay.run(stream, [&] { body(step); }));
    }
  }

  Buffer<unsigned> temporary(std::size_t count = 1) const {
    return must(Buffer<unsigned>::allocate(stream, count));
  }
  /// Queues a step of `state` that passes `value` through `buffer`.
  void push_through(const BufferSlice<unsigned>& buffer, unsigned value) {
    const auto last = must(buffer.slice(buffer.size() - 1, 1));
    must(last.fill(stream, value));
    must(from_buffer.launch(stream, one_thread, state, last.as_const()));
    expect(value);
  }

  ReplayStatistics counts() const { return must(replay.statistics()); }
  void use(const ReplayOptions& options) { replay = must(Replay::create(device, options)); }

  LibraryKernel scalar = kernel("step_scalar");
  LibraryKernel from_buffer = kernel("step_buffer");
  Library second = load("basic.fatbin");
  CUfunction raw_scalar = must(must(second.kernel("step_scalar")).function());
  Replay replay = must(Replay::create(device));
  unsigned expected = 0;
};

}  // namespace replay_test
