// What a replay does with a body.
#include <stdexcept>

#include "memory/usage.hpp"
#include "replay/fixture.hpp"

namespace replay_test {

TEST_SUITE_BEGIN("replay");

TEST_CASE_FIXTURE(Steps, "a launch like one before it in the step is still checked") {
  auto gone = zeros();
  drop(gone);
  const auto one = buffer<unsigned>({1});
  repeat(3, [&](unsigned step) {
    for (unsigned i = 0; i < 3; ++i) push(step + i);
    CHECK(fails_with(scalar.launch(stream, one_thread, gone, 1U), Errc::expired));
    CHECK(fails_with(scalar.launch(stream, one_thread, state, 1.0), Errc::argument_mismatch));
    CHECK(fails_with(scalar.launch(stream, one_thread, state), Errc::argument_mismatch));
    CHECK(fails_with(scalar.launch(stream, {.grid = 0}, state, 1U), Errc::out_of_range));
    for (int i = 0; i < 3; ++i) {
      const auto input = buffer<unsigned>({step});
      must(from_buffer.launch(stream, one_thread, state, one));
      expect(1);
      must(from_buffer.launch(stream, one_thread, state, input));
      expect(step);
    }
  });
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a step is replayed from its second time on, with its new values") {
  CHECK(counts().reason.empty());
  const auto body = [&](unsigned step) {
    for (unsigned i = 0; i < 5; ++i) push(i == 2 ? step : i);
  };
  repeat(1, body);
  CHECK(contains(counts().reason, {"not replayed", "has not occurred"}));
  CHECK(counts().instantiations == 0);
  repeat(9, body);
  CHECK(is_right());
  CHECK(counts().steps == 10);
  CHECK(counts().replayed_steps == 9);
  CHECK(counts().instantiations == 1);
  CHECK(counts().reason.empty());
}

TEST_CASE_FIXTURE(Steps, "a steady step sends only what differs") {
  SIMULATED_ONLY();
  const auto target = zeros(8);
  const auto body = [&](unsigned step) {
    for (unsigned i = 0; i < 100; ++i) push(i < 3 ? step : i);
    must(target.fill(stream, 7));
  };
  repeat(3, body);
  const CallCounter launches("cuLaunchKernel");
  const CallCounter kernels("cuGraphExecKernelNodeSetParams");
  const CallCounter others("cuGraphExecNodeSetParams");
  const CallCounter graphs("cuGraphLaunch");
  repeat(1, body);
  CHECK(launches.count() == 0);
  CHECK(kernels.count() == 3);
  CHECK(others.count() == 0);
  CHECK(graphs.count() == 1);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a steady step allocates nothing on the host") {
  for (const bool overlap : {false, true}) {
    for (const unsigned changed : {2, 200}) {
      use({.overlap = overlap});
      const auto body = [&](unsigned step) {
        for (unsigned i = 0; i < 200; ++i) push(i < changed ? step : i);
        must(job.launch(stream, one_thread, kernels::Job{state.data(), state.data()}));
        expect(expected);
        if (detail::reuse_blocks) {
          const std::array several{temporary(3), temporary(5000), temporary(1)};
          for (const Buffer<unsigned>& each : several) push_through(each, step);
        }
        must(state.copy_from(stream, std::array{expected}));
      };
      for (int round = 0; round < 2; ++round) {
        repeat(15, body);
        must(stream.sync());
      }
      const AllocationCounter counter;
      repeat(5, body);
      const std::uint64_t allocations = counter.count();
      CHECK(allocations == 0);
      CHECK(counts().reason.empty());
      CHECK(is_right());
    }
  }
}

TEST_CASE_FIXTURE(Steps, "steps that change most nodes go to the patch kernel, and come back") {
  const LibraryKernel shaped = kernel("step_grid");
  unsigned changed = 300;
  unsigned block = 1;
  const auto target = zeros(4);
  const auto body = [&](unsigned step) {
    for (unsigned i = 0; i < 300; ++i) push(i < changed ? step : i);
    must(shaped.launch(stream, {{1 + step % 3, 2, 1 + step % 2}, block}, state, step));
    for (const unsigned value : {step, 1 + step % 3, 2U, 1 + step % 2, block}) expect(value);
    push_through(target, step / 4);
  };
  const auto host_updates_in_step = [&] {
    const CallCounter updates("cuGraphExecKernelNodeSetParams");
    must(replay.run(stream, [&] { body(1000 + static_cast<unsigned>(counts().steps)); }));
    return updates.count();
  };
  repeat(30, body);
  CHECK(counts().instantiations == 2);
  if (simulated()) CHECK(host_updates_in_step() == 0);
  block = 2;  // No patch can set that.
  repeat(30, body);
  block = 1;
  repeat(30, body);
  if (simulated()) CHECK(host_updates_in_step() == 0);
  changed = 1;
  repeat(30, body);
  if (simulated()) CHECK(host_updates_in_step() == 2);
  CHECK(is_right());
  CHECK(counts().instantiations == 2);
  CHECK(counts().replayed_steps == counts().steps - 1);
}

TEST_CASE_FIXTURE(Steps, "a replayed launch keeps all of its config") {
  const Library clusters = load("clusters.fatbin");
  const auto dims = zeros<kernels::Dims>(3);
  const auto sum = zeros();
  const Library chains = load("chains.fatbin");
  const LibraryKernel early = must(chains.kernel("step_overlapped"));
  repeat(4, [&](unsigned step) {
    const auto at = [&](std::size_t i) { return must(dims.slice(i, 1)); };
    must(kernel("report_dims").launch(stream, {.grid = 1 + step, .cluster = 2}, at(0)));
    must(must(clusters.kernel("fixed_cluster")).launch(stream, {.grid = 2 + 2 * step}, at(1)));
    must(kernel("report_dims")
             .launch(stream,
                     {{3, 2, 5}, {2, 4, 1 + step}, 16 * std::size_t{step}, {0, 0, 0}, false, -1},
                     at(2)));
    must(kernel("dynamic_shared").launch(stream, {.shared_bytes = 30000 * std::size_t{step}}, sum));
    push(step);
    must(early.launch(stream, {.programmatic_stream_serialization = true}, state, step));
    expect(step);
  });
  CHECK(counts().replayed_steps == 3);
  const auto seen = read(dims);
  CHECK((seen[0].grid[0] == 8 && seen[0].cluster[0] == 2));
  CHECK((seen[1].grid[0] == 8 && seen[1].cluster[0] == 2));
  CHECK((seen[2].grid[2] == 5 && seen[2].block[1] == 4 && seen[2].block[2] == 4));
  CHECK(seen[2].shared_bytes == 48);
  CHECK(first(sum) == 90000);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a cooperative launch is replayed") {
  GPU_ONLY();
  const Library library = load("cooperative.fatbin");
  const auto sums = zeros(2);
  repeat(4, [&](unsigned step) {
    must(sums.fill(stream, 0));
    must(must(library.kernel("grid_barrier"))
             .launch(stream, {.grid = 2 + step, .block = 32, .cooperative = true}, sums));
  });
  CHECK(counts().replayed_steps == 3);
  CHECK(read(sums) == std::vector<unsigned>{5, 25});
}

TEST_CASE_FIXTURE(Steps, "fills and copies are replayed at any size") {
  const auto words = temporary(16 * mib);
  const auto copied = temporary(16 * mib);
  for (const std::size_t count :
       {1 * mib, 1 * mib, 3UL, 16 * mib, 16 * mib, 16 * mib, 1001UL, 1UL}) {
    const auto value = static_cast<unsigned>(count + counts().steps);
    must(replay.run(stream, [&] {
      must(must(words.slice(0, count)).fill(stream, value));
      must(must(copied.slice(0, count)).copy_from(stream, must(words.slice(0, count))));
    }));
    INFO(count, ": ", counts().reason);
    CHECK(first(must(copied.slice(count - 1, 1))) == value);
    CHECK(counts().reason.empty() == (counts().steps > 1));
  }
}

TEST_CASE_FIXTURE(Steps, "work that was queued before a failure or an exception still runs") {
  for (unsigned step = 0; step < 3; ++step) {
    const Result<void> failed = replay.run(stream, [&] {
      push(step);
      return scalar.launch(stream, {.block = 5000}, state, step);
    });
    CHECK(fails_with(failed, Errc::out_of_range, "step_scalar"));
    const auto throwing = [&] {
      push(step + 10);
      throw std::runtime_error("out");
    };
    CHECK_THROWS_AS(static_cast<void>(replay.run(stream, throwing)), std::runtime_error);
  }
  CHECK(is_right());
  CHECK(counts().replayed_steps == 5);
}

TEST_CASE_FIXTURE(Steps, "a failure that only the driver finds is returned by run") {
  SIMULATED_ONLY();
  driver().fail_call("cuLaunchKernelEx", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  const Result<void> failed =
      replay.run(stream, [&] { return scalar.launch(stream, one_thread, state, 1U); });
  REQUIRE_FALSE(failed);
  CHECK(contains(failed.error().message(), {"a replay's step", "launch of step_scalar"}));
  repeat(3, [&](unsigned step) { push(step); });
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a step whose patch the driver refuses runs directly") {
  SIMULATED_ONLY();
  const auto body = [&](unsigned /*step*/) { push(static_cast<unsigned>(counts().steps)); };
  repeat(2, body);
  driver().fail_call("cuGraphExecKernelNodeSetParams", CUDA_ERROR_INVALID_VALUE);
  repeat(1, body);
  CHECK(contains(counts().reason, {"not replayed", "refused", "operation 0"}));
  repeat(1, body);
  CHECK(counts().reason.empty());
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "steps run in the order of their calls, on any streams") {
  const Stream urgent = must(Stream::create(device, {.priority = -1}));
  const Stream blocking = must(Stream::create(device, {.nonblocking = false}));
  const Stream legacy = must(unsafe::borrow_stream(device, CU_STREAM_LEGACY));
  const Stream per_thread = must(unsafe::borrow_stream(device, CU_STREAM_PER_THREAD));
  for (unsigned step = 0; step < 4; ++step) {
    for (const Stream* on :
         std::array<const Stream*, 6>{&other, &urgent, &legacy, &blocking, &per_thread, &stream}) {
      must(replay.run(*on, [&] { push_on(*on, step); }));
    }
  }
  CHECK(is_right());
  CHECK(counts().instantiations == 2);  // One for each priority.
}

TEST_CASE_FIXTURE(Steps, "in a capture or another body, run only calls the body") {
  auto capture = must(GraphCapture::begin(stream));
  repeat(3, [&](unsigned step) { push(step); });
  CHECK(contains(counts().reason, {"in a capture"}));
  const Graph graph = must(capture.end());
  CHECK(must(graph.nodes()).size() == 3);
  must(must(graph.instantiate()).launch(stream));

  Replay inner = must(Replay::create(device));
  repeat(3, [&](unsigned step) {
    push(step);
    must(inner.run(stream, [&] { push(7); }));
    must(replay.run(stream, [&] { push(8); }));
  });
  CHECK(counts().reason.empty());
  CHECK(contains(must(inner.statistics()).reason, {"another step"}));
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a body may drop its replay and its stream") {
  for (const bool last : {false, false, true}) {
    must(replay.run(other, [&] {
      push_on(other, 3);
      if (!last) return;
      must(stream.wait(other));
      push(4);
      drop(replay);
      drop(other);
    }));
  }
  CHECK(is_right());
  CHECK(fails_with(replay.run(stream, [] {}), Errc::expired, "Replay"));
  CHECK(fails_with(replay.statistics(), Errc::expired, "Replay"));
  use({});
  CHECK(fails_with(replay.run(other, [] {}), Errc::expired, "Stream"));
}

TEST_CASE("SAFECU_DEBUG=races runs steps directly, and knows that they are in order") {
  const auto scenario = [] {
    Steps rig;
    for (const Stream* on : {&rig.stream, &rig.other, &rig.stream}) {
      must(rig.replay.run(*on, [&] { rig.push_on(*on, 1); }));
    }
    CHECK(rig.is_right());
    CHECK(contains(rig.counts().reason, {"SAFECU_DEBUG"}));
  };
  CHECK(run_child(scenario, {"SAFECU_DEBUG=races"}).passed());
}

TEST_SUITE_END();

}  // namespace replay_test
