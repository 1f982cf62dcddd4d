// What a step's changes cost, and the two ways in which they reach the GPU.
#include <algorithm>
#include <array>

#include "graph/rig.hpp"
#include "support/allocations.hpp"

namespace graph_test {
namespace {

/// Changes that go by host calls, in the patch kernel's parameters, and through pinned memory.
constexpr std::array<std::size_t, 3> change_counts{4, 64, 400};

/// A chain of 400 steps, and the values that its executable should hold.
struct ChainRig : Rig {
  /// Calls `set_arg` on every node, with new values for the first `count`.
  void change(ExecutableGraph& executable, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) values[i] = ++last_value;
    for (std::size_t i = 0; i < nodes.size(); ++i) must(executable.set_arg(nodes[i], 1, values[i]));
  }

  unsigned last_value = 0;
  Words values = Words(400, 0);
  Nodes nodes = add_chain(graph, values);
};

std::uint64_t update_calls() {
  auto& driver = test::driver();
  return driver.calls("cuGraphExecKernelNodeSetParams") + driver.calls("cuGraphExecNodeSetParams") +
         driver.calls("cuGraphNodeSetEnabled");
}

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(ChainRig, "setting what a node already holds makes no driver call") {
  SIMULATED_ONLY();
  const auto set_same = [&](UpdatableGraph& in) {
    must(in.set_arg(nodes[0], 0, state));
    must(in.set_arg(nodes[0], 1, 0U));
    must(in.set_arg_at(nodes[1], 1, 2, std::uint16_t{0}));
    must(in.set_grid(nodes[2], 1));
    must(step.set_graph_node_params(in, nodes[3], one, state, 0U));
  };
  for (const bool batch : {false, true}) {
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    run(executable);
    const test::CallCounter alone;
    must(executable.launch(stream));
    const std::uint64_t launch_calls = alone.count();

    const test::CallCounter calls;
    set_same(graph);
    set_same(executable);
    must(executable.set_enabled(nodes[4], true));
    CHECK(calls.count() == 0);
    must(executable.launch(stream));
    CHECK(calls.count() == launch_calls);
  }
}

TEST_CASE_FIXTURE(ChainRig, "a changed node costs exactly one update call") {
  auto executable = must(graph.instantiate());
  const auto check_step = [&](std::uint64_t expected) {
    const std::uint64_t counted = must(executable.batching()).host_updates;
    const std::uint64_t seen = test::simulated() ? update_calls() : 0;
    CHECK(run(executable) == steps(values));
    CHECK(must(executable.batching()).host_updates - counted == expected);
    if (test::simulated()) CHECK(update_calls() - seen == expected);
  };
  for (const std::size_t count : {1, 20, 400, 0}) {
    change(executable, count);
    check_step(count);
  }
  change(executable, 3);
  change(executable, 3);
  must(executable.set_grid(nodes[0], 2));
  check_step(3);
  must(executable.set_enabled(nodes.back(), false));
  values.pop_back();
  check_step(1);
  CHECK(must(executable.batching()).patch_launches == 0);
}

TEST_CASE_FIXTURE(Rig, "a launch that repeats the last is one driver call, and is still checked") {
  SIMULATED_ONLY();
  const GraphNode node = must(step_buffer.add_to_graph(graph, {}, one, state, word(1)));
  auto executable = must(graph.instantiate());
  CHECK(run(executable) == 1);
  const test::CallCounter calls;
  must(executable.launch(stream));
  if (must(driver_version()) >= 13000) CHECK(calls.count() == 1);
  CHECK(take() == 1);

  must(stream.launch_host_callback(
      [&] { CHECK(fails_with(executable.launch(stream), Errc::invalid_state, "host callback")); }));
  must(stream.sync());
  {
    auto capture = must(GraphCapture::begin(stream));
    must(executable.launch(stream));
    CHECK(must(must(capture.end()).nodes()).size() == 1);
  }
  CHECK(run(executable) == 1);
  must(executable.set_arg(node, 1, word(2)));
  CHECK(run(executable) == 2);
}

TEST_CASE_FIXTURE(ChainRig, "a batched step is host calls for a few changes, else one patch") {
  auto executable = must(graph.instantiate(batched));
  using Cost = std::pair<std::uint64_t, std::uint64_t>;  // Patches and host updates.
  const auto cost_of = [&](std::size_t count) {
    const BatchingInfo before = must(executable.batching());
    change(executable, count);
    CHECK(run(executable) == steps(values));
    const BatchingInfo after = must(executable.batching());
    return Cost(after.patch_launches - before.patch_launches,
                after.host_updates - before.host_updates);
  };
  for (const std::size_t count : {4, 0, 1}) CHECK(cost_of(count) == Cost(0, count));
  for (const std::size_t count : {64, 400, 64}) CHECK(cost_of(count) == Cost(1, 0));

  // Going back to host calls sends all 400 nodes, so it waits until that pays.
  int patched_steps = 0;
  while (patched_steps < 100 && cost_of(4) == Cost(1, 0)) ++patched_steps;
  CHECK(patched_steps > 0);
  CHECK(patched_steps < 100);
  for (const std::size_t count : {4, 0, 1}) CHECK(cost_of(count) == Cost(0, count));
  CHECK(cost_of(64) == Cost(1, 0));
}

TEST_CASE_FIXTURE(ChainRig, "a patch waits for earlier launches on any stream") {
  for (const std::size_t count : change_counts) {
    auto executable = must(graph.instantiate(batched));
    change(executable, values.size());
    run(executable);
    Words expected = values;
    Busy busy(*this, other);
    must(executable.launch(other));
    change(executable, count);
    must(executable.launch(stream));
    expected.insert(expected.end(), values.begin(), values.end());
    if (test::simulated()) test::driver().finish_work();
    busy.end();
    CHECK(take() == steps(expected));
  }
}

TEST_CASE_FIXTURE(ChainRig, "an upload's patch on one stream is seen by a launch on another") {
  auto executable = must(graph.instantiate(batched));
  change(executable, 64);
  run(executable);
  Busy busy(*this, other);
  change(executable, 64);
  must(executable.upload(other));
  must(executable.launch(stream));
  if (test::simulated()) test::driver().finish_work();
  busy.end();
  CHECK(take() == steps(values));
}

TEST_CASE_FIXTURE(ChainRig, "a host update after a patch keeps the patched values") {
  auto executable = must(graph.instantiate(batched));
  change(executable, 64);
  for (std::size_t i = 0; i < 8; ++i) must(executable.set_enabled(nodes[i], false));
  CHECK(run(executable) == steps({values.begin() + 8, values.end()}));

  must(executable.set_grid(nodes[0], 2));
  must(executable.set_grid(nodes[8], 2));
  must(executable.set_enabled(nodes[7], true));
  CHECK(run(executable) == steps({values.begin() + 7, values.end()}));

  // The driver's own record of this node is still its first value, and enabled.
  must(step.set_graph_node_params(executable, nodes[9], {.block = 2}, state, values[9] = 0));
  must(executable.set_enabled(nodes[6], true));
  CHECK(run(executable) == steps({values.begin() + 6, values.end()}));
}

TEST_CASE_FIXTURE(Rig, "a steady-state step allocates nothing") {
  const std::array inputs{word(1), word(2)};
  Nodes scalars;
  Nodes readers{must(graph.add_empty({}))};
  for (int i = 0; i < 400; ++i) {
    scalars.push_back(add_step(graph, {readers.back()}, 0));
    readers.push_back(must(step_buffer.add_to_graph(graph, {scalars.back()}, one, state, state)));
  }
  readers.erase(readers.begin());

  for (const bool batch : {false, true}) {
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    for (const std::size_t count : change_counts) {
      for (const bool with_buffers : {false, true}) {
        std::uint64_t allocations = 0;
        for (unsigned turn = 0; turn < 16; ++turn) {
          const test::AllocationCounter counter;
          for (std::size_t i = 0; i < count; ++i) {
            must(with_buffers ? executable.set_arg(readers[i], 1, inputs[turn % 2])
                              : executable.set_arg(scalars[i], 1, turn));
          }
          must(executable.set_grid(scalars[0], 1 + turn % 2));
          must(executable.set_enabled(scalars[1], turn % 2 == 0));
          must(step.set_graph_node_params(executable, scalars[2], one, state, turn));
          must(executable.launch(stream));
          if (turn >= 10) allocations += counter.count();
          if (turn % 2 == 1) must(stream.sync());
        }
        CAPTURE(batch);
        CAPTURE(count);
        CAPTURE(with_buffers);
        CHECK(allocations == 0);
      }
    }
  }
}

TEST_CASE_FIXTURE(Rig, "a launch waits for the allocation of a buffer that an update gave it") {
  const auto fill = must(graph.add_fill({}, state, 1));
  const auto reader = must(step_buffer.add_to_graph(graph, {fill}, one, state, state));
  auto executable = must(graph.instantiate());
  run(executable);
  Busy busy(*this, other);
  const auto fresh = must(Buffer<unsigned>::allocate(other, 1));
  must(executable.set_fill(fill, fresh, 6));
  must(executable.set_arg(reader, 1, fresh));
  must(executable.launch(stream));
  for (int poll = 0; poll < 100; ++poll) REQUIRE_FALSE(must(stream.is_done()));
  busy.end();
  CHECK(take() == 6);
}

TEST_CASE_FIXTURE(Rig, "one field of a struct argument can be set") {
  using kernels::Fields;
  const auto kernel = must(library.kernel("step_fields"));
  const auto node = must(kernel.add_to_graph(graph, {}, one, state, Fields{1, 2, 3, 4}));
  check_update([&](UpdatableGraph& in) { return in.set_arg(node, 1, &Fields::fourth, 5ULL << 32); },
               steps({1, 2, 3, 4, 0}), steps({1, 2, 3, 0, 5}));
  check_update([&](UpdatableGraph& in) { return in.set_arg_at(node, 1, 6, std::uint8_t{7}); },
               steps({1, 2, 3, 0, 5}), steps({1, 2, 7, 0, 5}));

  auto executable = must(graph.instantiate());
  CHECK(fails_with(executable.set_arg(node, 1, &kernels::Triple::x, 1), Errc::argument_mismatch,
                   "12", "16"));
  CHECK(fails_with(executable.set_arg(node, 2, &Fields::first, 1U), Errc::out_of_range));
  CHECK(fails_with(executable.set_arg_at(node, 1, 13, 1U), Errc::out_of_range, "13", "16"));
  CHECK(fails_with(executable.set_arg_at(node, 1, SIZE_MAX, 1U), Errc::out_of_range));
  CHECK(run(executable) == steps({1, 2, 7, 0, 5}));
}

TEST_CASE_FIXTURE(Rig, "a buffer in a field is kept until that field or its argument is set") {
  using kernels::Indirect;
  const auto kernel = must(library.kernel("step_indirect"));
  const Indirect direct{reinterpret_cast<unsigned*>(state.native_handle()), 1};
  const auto node = must(kernel.add_to_graph(graph, {}, one, direct));
  auto executable = must(graph.instantiate());
  const std::size_t before = buffers();
  const auto held_after = [&](const Result<void>& change) {
    must(change);
    run(executable);
    return buffers() - before;
  };
  must(executable.set_arg(node, 0, &Indirect::state, word(0)));
  CHECK(held_after(executable.set_arg(node, 0, &Indirect::value, 2U)) == 1);
  CHECK(held_after(executable.set_arg(node, 0, &Indirect::state, state)) == 0);
  must(executable.set_arg(node, 0, &Indirect::state, word(0)));
  CHECK(held_after(executable.set_arg(node, 0, direct)) == 0);
  CHECK(run(executable) == 1);
}

TEST_CASE_FIXTURE(Rig, "an unchanged address still gets the keep-alive that comes with it") {
  const auto node = add_step(graph, {}, 1);
  auto executable = must(graph.instantiate());
  test::Watch watch;
  must(executable.set_arg(node, 0, unsafe::pointer(state.native_handle(), watch.token())));
  CHECK(run(executable) == 1);
  CHECK(watch.alive());
  must(executable.set_arg(node, 0, state));
  CHECK(run(executable) == 1);
  CHECK_FALSE(watch.alive());
}

TEST_CASE_FIXTURE(ChainRig, "an executable says whether it batches, and why not") {
  const BatchingInfo plain = must(must(graph.instantiate()).batching());
  CHECK_FALSE(plain.active);
  CHECK(test::contains(plain.reason, {"batch_updates"}));
  CHECK(must(must(graph.instantiate(batched)).batching()).active);

  const auto check_falls_back = [&](const auto& spoil, std::string_view reason) {
    graph = must(Graph::create(device));
    nodes = add_chain(graph, values);
    spoil();
    auto executable = must(graph.instantiate(batched));
    change(executable, 64);
    CHECK(run(executable) == steps(values));
    const BatchingInfo batching = must(executable.batching());
    CHECK_FALSE(batching.active);
    CHECK(batching.host_updates == 64);
    CHECK(test::contains(batching.reason, {reason}));
  };
  check_falls_back(
      [&] { add_step(must(graph.add_if({}, must(graph.create_condition()))).bodies[0], {}, 1); },
      "conditional");
  check_falls_back([&] { must(graph.add_allocate<int>({}, 1)); }, "allocat");
  check_falls_back([&] { must(graph.make_device_updatable(nodes.back())); }, "device-updatable");
}

TEST_CASE_FIXTURE(ChainRig, "batching rules out update, and spares the graph") {
  auto executable = must(graph.instantiate(batched));
  change(executable, 64);
  CHECK(fails_with(executable.update(graph), Errc::update_refused, "batch_updates"));
  CHECK(run(executable) == steps(values));

  auto plain = must(graph.instantiate());
  must(plain.update(graph));
  must(graph.remove_node(nodes.back()));
  nodes.pop_back();
  values.assign(nodes.size(), 0);
  CHECK(must(executable.update_or_reinstantiate(graph)) == UpdateOutcome::reinstantiated);
  change(executable, 32);
  CHECK(run(executable) == steps(values));
  CHECK(must(executable.batching()).active);
}

TEST_CASE_FIXTURE(ChainRig, "a batched executable's native handle has every change made so far") {
  auto executable = must(graph.instantiate(batched));
  change(executable, 400);
  run(executable);
  change(executable, 64);
  CUgraphExec native = executable.native_handle();
  CHECK_FALSE(must(executable.batching()).active);
  for (int turn = 0; turn < 2; ++turn) {
    must(raw().GraphLaunch(native, stream.native_handle()));
    CHECK(take() == steps(values));
    change(executable, 32);
  }
}

TEST_CASE_FIXTURE(ChainRig, "a failed patch is a Status") {
  SIMULATED_ONLY();
  auto executable = must(graph.instantiate(batched));
  change(executable, 64);
  test::driver().fail_patches(1);
  must(executable.launch(stream));
  CHECK(fails_with(stream.sync(), Errc::driver_error, "batched update"));
  test::driver().fail_patches(0);
  CHECK(fails_with(executable.launch(stream), Errc::driver_error, "batched update"));
  take();
  CHECK_FALSE(must(executable.batching()).active);
  CHECK(run(executable) == steps(values));
}

TEST_CASE_FIXTURE(ChainRig, "a launch that fails in any driver call loses no change") {
  SIMULATED_ONLY();
  const auto fill = must(graph.add_fill({}, word(0), 1));
  for (const std::size_t count : change_counts) {
    for (std::uint64_t nth = 1;; ++nth) {
      auto executable = must(graph.instantiate(batched));
      must(executable.upload(other));
      must(executable.set_enabled(fill, false));
      change(executable, count);
      test::driver().fail_call("", CUDA_ERROR_OUT_OF_MEMORY, nth);
      const bool launched = executable.launch(stream).has_value();
      const std::string_view failed = test::driver().stop_failing();
      CAPTURE(failed);
      CAPTURE(count);
      CHECK(take() == (launched ? steps(values) : 0));
      CHECK(run(executable) == steps(values));
      if (failed.empty()) break;
    }
  }
}

TEST_CASE_FIXTURE(ChainRig, "the host neither updates a node under a patch, nor waits for that") {
  auto executable = must(graph.instantiate(batched));
  change(executable, 400);
  run(executable);
  const Words first = Words(values.size(), 7);
  Busy busy(*this, stream);
  for (const GraphNode& node : nodes) must(executable.set_arg(node, 1, 7U));
  must(executable.launch(stream));
  change(executable, 400);
  must(step.set_graph_node_params(executable, nodes[9], {.block = 2}, state, values[9]));
  const std::uint64_t patches = must(executable.batching()).patch_launches;
  must(executable.launch(stream));
  if (test::simulated()) CHECK(must(executable.batching()).patch_launches == patches);
  busy.end();
  Words both = first;
  both.insert(both.end(), values.begin(), values.end());
  CHECK(take() == steps(both));

  change(executable, 400);
  CHECK(run(executable) == steps(values));
  CHECK(must(executable.batching()).patch_launches > patches);
}

TEST_CASE_FIXTURE(ChainRig,
                  "a replaced kernel stays loaded until both native executables lose it") {
  SIMULATED_ONLY();
  auto executable = must(graph.instantiate(batched));
  const auto libraries_after = [&](std::size_t changes) {
    change(executable, changes);
    CHECK(run(executable) == steps(values));
    must(collect());
    return test::driver().live(test_driver::Object::library);
  };
  const auto before = libraries_after(64);
  auto second = must(Library::load_file(device, test::kernel_path("basic.fatbin")));
  must(must(second.kernel(must(step.name())))
           .set_graph_node_params(executable, nodes[0], one, state, 0U));
  drop(second);
  CHECK(libraries_after(64) == before + 1);
  must(step.set_graph_node_params(executable, nodes[0], one, state, 0U));
  must(collect());
  CHECK(test::driver().live(test_driver::Object::library) == before + 1);
  CHECK(libraries_after(64) == before);
}

TEST_SUITE_END();
}  // namespace graph_test
