// Living beside other captures, and beside what other code does to a graph.
#include <chrono>
#include <thread>

#include "graph/rig.hpp"

namespace graph_test {

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Rig, "somebody else's graph does not run before our buffer is allocated") {
  const test::RawContext context;
  must(step.launch(stream, one, state, 0U));
  take();
  test::Latch latch(other.native_handle());
  const auto late = must(Buffer<unsigned>::allocate(other, 1));
  std::atomic<bool> opened{false};
  const std::jthread opener([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    opened = true;
    latch.open();
  });
  must(raw().StreamBeginCapture(stream.native_handle(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  must(step.launch(stream, one, late, 1U));
  CHECK(opened);
  CUgraph theirs = nullptr;
  must(raw().StreamEndCapture(stream.native_handle(), &theirs));
  must(raw().GraphDestroy(theirs));
}

TEST_CASE_FIXTURE(Rig, "a node that other code made device-updatable is treated as one") {
  const auto node = add_step(graph, {}, 1);
  CUlaunchAttributeValue mark{};
  mark.deviceUpdatableKernelNode.deviceUpdatable = 1;
  {
    const test::RawContext context;
    must(raw().GraphKernelNodeSetAttribute(
        must(graph.native_node(node)), CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &mark));
  }
  auto executable = must(graph.instantiate());
  must(executable.set_arg(node, 1, 1U));  // A kernel may have changed it, so this is not skipped.
  CHECK(run(executable) == 1);
  CHECK(must(executable.batching()).patch_launches == 1);
}

TEST_CASE_FIXTURE(Rig, "a wait across two captures is refused, and both go on") {
  auto first = must(GraphCapture::begin(stream, graph));
  auto second = must(GraphCapture::begin(other));
  must(step.launch(stream, one, state, 1U));
  must(step.launch(other, one, state, 2U));
  CHECK(fails_with(stream.wait(other), Errc::invalid_state, "outside its capture"));
  CHECK(must(first.last_nodes()) == Nodes{must(first.last_node())});
  must(first.end());
  CHECK(run(must(second.end())) == 2);
  CHECK(run(graph) == 1);
}

TEST_CASE_FIXTURE(Rig, "a capture refuses to wait for an event that a graph records") {
  const auto event = must(Event::create(device));
  must(graph.add_event_record({}, event));
  run(graph);
  auto capture = must(GraphCapture::begin(stream));
  CHECK(fails_with(stream.wait(event), Errc::invalid_state, "outside its capture"));
  CHECK(succeeds(capture.end()));
}

TEST_CASE_FIXTURE(Rig, "no other thread's sync invalidates the capture of a per-thread stream") {
  const auto mine = must(unsafe::borrow_stream(device, CU_STREAM_PER_THREAD));
  auto capture = must(GraphCapture::begin(mine));
  must(step.launch(mine, one, state, 1U));
  const auto event = must(mine.record());
  test::on_threads(1, [&](int /*index*/) {
    CHECK(fails_with(device.sync(), Errc::invalid_state, "capturing"));
    CHECK(fails_with(event.is_done(), Errc::invalid_state, "capture"));
  });
  CHECK(run(must(capture.end())) == 1);
}

TEST_CASE_FIXTURE(Rig, "a node that other code gave clusters is read with its grid in clusters") {
  SKIP_UNLESS(has_clusters(), "needs clusters");
  const auto node = must(step_grid.add_to_graph(graph, {}, {.grid = {6, 4}}, state, 1U));
  CUlaunchAttributeValue value{};
  value.clusterDim = {2, 2, 1};
  {
    const test::RawContext context;
    must(raw().GraphKernelNodeSetAttribute(must(graph.native_node(node)),
                                           CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value));
  }
  const LaunchConfig config = must(graph.kernel_node(node)).config;
  CHECK(config.cluster == Dim3{2, 2});
  CHECK(config.grid == Dim3{3, 2});
}

TEST_CASE_FIXTURE(Rig, "a per-thread stream's capture that another thread drops ends on its own") {
  const auto mine = must(unsafe::borrow_stream(device, CU_STREAM_PER_THREAD));
  auto capture = must(GraphCapture::begin(mine));
  test::on_threads(1, [&](int /*index*/) { drop(capture); });
  CHECK(must(mine.is_capturing()));
  must(collect());
  CHECK(!must(mine.is_capturing()));
}

TEST_CASE_FIXTURE(Rig, "an event that was recorded in a capture can be used again after it") {
  const auto event = must(stream.record());
  auto capture = must(GraphCapture::begin(stream));
  must(stream.record(event));
  must(capture.end());
  CHECK(!fails_with(event.is_done(), Errc::invalid_state, "running capture"));
  must(stream.record(event));
  CHECK(succeeds(event.sync()));
}

TEST_SUITE_END();
}  // namespace graph_test
