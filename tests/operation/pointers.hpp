// The fixture of the tests of addresses inside arguments.
#pragma once

#include "support/allocations.hpp"
#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace test {

struct Pointers : Rig {
  /// Whether the memory at `address` is still allocated, once all that can go has gone.
  static bool held(const void* address) {
    must(safecu::collect());
    return safecu::allocation_info(address).has_value();
  }

  safecu::Buffer<unsigned> word(unsigned value) const { return buffer(std::vector{value}); }

  /// Launches `step_job` as other code would.
  CUresult launch_raw(CUstream on, kernels::Job all) const {
    const RawContext context;
    void* argument = &all;
    return raw().LaunchKernel(raw_job, 1, 1, 1, 1, 1, 1, 0, on, &argument, nullptr);
  }

  /// Gives `state`, and sets that to zero again.
  unsigned take() const {
    const unsigned value = first(state);
    must(state.fill(stream, 0));
    return value;
  }

  unsigned run(safecu::ExecutableGraph& executable) const {
    must(executable.launch(stream));
    return take();
  }

  safecu::Library structs = load("structs.fatbin");
  safecu::LibraryKernel job = must(structs.kernel("step_job"));
  safecu::LibraryKernel blocks = must(structs.kernel("step_blocks"));
  CUfunction raw_job = must(job.function());
  safecu::Buffer<unsigned> state = zeros();
  safecu::Stream other = new_stream();
};

}  // namespace test
