// Stream capture: ours, and other people's.
#include <algorithm>
#include <array>
#include <memory>
#include <thread>

#include "graph/rig.hpp"
#include "support/allocations.hpp"
#include "support/child.hpp"

namespace graph_test {
namespace {

constexpr std::array modes{CaptureMode::global, CaptureMode::this_thread, CaptureMode::relaxed};

void check_works_again(const Rig& rig, const Stream& stream) {
  CHECK_FALSE(must(stream.is_capturing()));
  must(rig.step.launch(stream, one, rig.state, 9U));
  must(stream.sync());
  CHECK(rig.take() == 9);
}

/// A new buffer and, in a capture, a node that fills it.
Buffer<unsigned> filled(const Stream& stream, unsigned value) {
  auto buffer = must(Buffer<unsigned>::allocate(stream, 1));
  must(buffer.fill(stream, value));
  return buffer;
}

/// One of each kind of owner, all used on the rig's stream.
struct Owners {
  explicit Owners(const Rig& rig)
      : own(must(Stream::create(rig.device))),
        event(must(rig.stream.record())),
        pool(must(MemoryPool::create(rig.device))),
        pooled(must(Buffer<unsigned>::allocate(rig.stream, 1, pool))),
        plain(must(Buffer<unsigned>::allocate_plain(rig.device, 1))),
        pinned(must(PinnedBuffer<unsigned>::allocate(rig.device, 1))),
        managed(must(ManagedBuffer<unsigned>::allocate(rig.device, 1))),
        library(must(Library::load_file(rig.device, test::kernel_path("basic.fatbin")))),
        kernel(must(library.kernel<>("step_scalar"))),
        graph(must(Graph::create(rig.device))),
        executable(must(graph.instantiate())) {
    for (const auto& memory :
         std::array<BufferSlice<unsigned>, 4>{pooled, plain, pinned, managed}) {
      must(memory.fill(rig.stream, 0));
      must(kernel.launch(rig.stream, one, memory, 1U));
    }
    must(own.wait(rig.stream));
    must(kernel.add_to_graph(graph, {}, one, pooled, 1U));
    executable = must(graph.instantiate(batched));
    must(executable.launch(rig.stream));
  }

  Stream own;
  Event event;
  MemoryPool pool;
  Buffer<unsigned> pooled;
  Buffer<unsigned> plain;
  PinnedBuffer<unsigned> pinned;
  ManagedBuffer<unsigned> managed;
  Library library;
  Kernel<> kernel;
  Graph graph;
  ExecutableGraph executable;
};

/// Everything but the stream is made, and every call first made, inside a global capture.
void first_calls_in_a_capture() {
  const auto device = must(Device::open(0));
  const auto stream = must(Stream::create(device));
  auto capture = must(GraphCapture::begin(stream, CaptureMode::global));
  const auto pool = must(MemoryPool::create(device));
  const auto state = must(Buffer<unsigned>::allocate(stream, 1));
  const auto library = must(Library::load_file(device, test::kernel_path("basic.ptx")));
  const auto step = must(library.kernel("step_scalar"));
  must(state.fill(stream, 1));
  must(step.launch(stream, {.shared_bytes = 60'000}, state, 2U));
  must(step.info());
  must(step.set_cache_config(FunctionCache::prefer_l1));
  must(library.kernels());
  must(device.memory_info());
  must(memory_report(device));
  must(allocation_info(state.native_handle()));
  {
    Rig rig;
    const Owners owners(rig);
    const Nodes nodes = rig.add_chain(rig.graph, Words(400, 1));
    must(rig.graph.add_host_callback({}, [] {}));
    must(rig.graph.to_dot());
    auto executable = must(must(rig.graph.clone()).instantiate());
    must(executable.update(rig.graph));
    executable = must(rig.graph.instantiate(batched));
    for (const GraphNode node : nodes) must(executable.set_arg(node, 1, 2U));
    CHECK(rig.run(executable) == steps(Words(400, 2)));
    must(must(rig.stream.record()).sync());
    must(owners.pinned.wait_idle());
  }
  must(collect());
  must(step.launch(stream, one, state, 3U));

  const auto graph = must(capture.end());
  CHECK(must(graph.nodes()).size() == 3);
  must(must(graph.instantiate()).launch(stream));
  CHECK(must(state.to_vector(stream)).front() == steps({1, 2, 3}));
}

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Rig, "capturing a step again and updating asks the heap for no large block") {
  SIMULATED_ONLY();
  std::vector<Buffer<unsigned>> inputs;
  while (inputs.size() < 100) inputs.push_back(word(1));
  const auto capture_step = [&] {
    auto capture = must(GraphCapture::begin(stream));
    for (std::size_t i = 0; i < 1000; ++i) {
      must(step_buffer.launch(stream, one, state, inputs[i % inputs.size()]));
    }
    return must(capture.end());
  };
  auto executable = must(capture_step().instantiate());
  for (int warm = 0; warm < 3; ++warm) must(executable.update(capture_step()));
  const test::AllocationCounter counter;
  must(executable.update(capture_step()));
  const std::size_t largest = test::AllocationCounter::largest();
  CHECK(largest < 1000);
}

TEST_CASE_FIXTURE(Rig, "captured work runs only at a launch, and its nodes take updates") {
  const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
  const auto eight = word(8);
  for (const CaptureMode mode : modes) {
    auto capture = must(GraphCapture::begin(stream, mode));
    CHECK(must(stream.is_capturing()));
    CHECK(fails_with(capture.last_node(), Errc::not_found));
    const auto scratch = must(Buffer<unsigned>::allocate(stream, 1));
    must(stream.launch_host_callback([&] { pinned.span()[0] = 1; }));
    must(state.copy_from(stream, pinned));
    must(scratch.fill(stream, 2));
    const auto fill = must(capture.last_node());
    must(step_buffer.launch(stream, one, state, scratch));
    const auto reader = must(capture.last_node());
    must(step.launch(stream, one, state, 3U));
    const auto last = must(capture.last_node());
    graph = must(capture.end());
    CHECK(fails_with(capture.end(), Errc::invalid_state));

    CHECK(take() == 0);
    CHECK(must(graph.nodes()).size() == 5);  // The buffer is ordinary memory, and no node.
    check_update([&](UpdatableGraph& in) { return in.set_arg(last, 1, 4U); }, steps({1, 2, 3}),
                 steps({1, 2, 4}));
    check_update([&](UpdatableGraph& in) { return in.set_fill(fill, scratch, 5); },
                 steps({1, 2, 4}), steps({1, 5, 4}));
    check_update([&](UpdatableGraph& in) { return in.set_arg(reader, 1, eight); }, steps({1, 5, 4}),
                 steps({1, 8, 4}));
    CHECK(must(scratch.to_vector(stream)).front() == 5);
  }
}

TEST_CASE_FIXTURE(Rig, "a fill with a wide value can be captured") {
  const auto wide = must(Buffer<std::uint64_t>::allocate(stream, 5));
  auto capture = must(GraphCapture::begin(stream));
  must(wide.fill(stream, 0x0102030405060708));
  run(must(capture.end()));
  CHECK(must(wide.to_vector(stream)) == std::vector<std::uint64_t>(5, 0x0102030405060708));
}

TEST_CASE_FIXTURE(Rig, "streams fork from a capture and join it again") {
  const auto side = word(0);
  auto capture = must(GraphCapture::begin(stream));
  must(step.launch(stream, one, state, 1U));
  const auto root = must(capture.last_node());
  CHECK_FALSE(capture.last_node(other));
  must(other.wait(must(stream.record())));
  CHECK(must(capture.last_node(other)) == root);
  must(step_buffer.launch(other, one, side, filled(other, 2)));
  const auto right = must(capture.last_node(other));
  must(step.launch(stream, one, state, 3U));
  const auto left = must(capture.last_node());
  must(stream.wait(other));
  CHECK(fails_with(capture.last_node(), Errc::ambiguous));
  CHECK(std::ranges::is_permutation(must(capture.last_nodes(stream)), Nodes{left, right}));
  must(step_buffer.launch(stream, one, state, side));
  graph = must(capture.end());

  CHECK(must(graph.edges()).size() == 5);
  CHECK_FALSE(must(other.is_capturing()));
  CHECK(run(graph) == steps({1, 3, 2}));
}

TEST_CASE_FIXTURE(Rig, "a capture extends an existing graph, which cannot be changed meanwhile") {
  const auto first = add_step(graph, {}, 1);
  must(graph.add_empty({}));  // A leaf that the capture never joins.
  auto earlier = must(graph.instantiate());
  auto capture = must(GraphCapture::begin(stream, graph, {first}));
  CHECK(must(capture.last_node()) == first);
  must(step.launch(stream, one, state, 2U));
  const auto second = must(capture.last_node());
  CHECK(fails_with(graph.add_empty({}), Errc::invalid_state));
  CHECK(fails_with(graph.set_arg(first, 1, 7U), Errc::invalid_state));
  CHECK(fails_with(earlier.set_arg(first, 1, 7U), Errc::invalid_state));
  CHECK(fails_with(graph.instantiate(), Errc::invalid_state));
  CHECK(fails_with(GraphCapture::begin(other, graph), Errc::invalid_state));

  auto same = must(capture.end());
  add_step(same, {second}, 3);
  drop(same);
  CHECK(run(graph) == steps({1, 2, 3}));
  CHECK(run(earlier) == 1);
}

TEST_CASE_FIXTURE(Rig, "calls that would wait in a capture are refused, and the capture survives") {
  auto executable = must(chain({5}).instantiate());
  for (const CaptureMode mode : modes) {
    auto capture = must(GraphCapture::begin(stream, mode));
    must(step.launch(stream, one, state, 1U));
    must(other.wait(stream));
    const auto event = must(stream.record());
    Words host{0};
    CHECK(fails_with(stream.sync(), Errc::invalid_state, "captur"));
    CHECK(fails_with(other.sync(), Errc::invalid_state));
    CHECK(fails_with(stream.is_done(), Errc::invalid_state));
    CHECK(fails_with(device.sync(), Errc::invalid_state));
    CHECK(fails_with(event.sync(), Errc::invalid_state));
    CHECK(fails_with(event.is_done(), Errc::invalid_state));
    CHECK(fails_with(state.to_vector(stream), Errc::invalid_state));
    CHECK(fails_with(state.copy_from(stream, host), Errc::invalid_state));
    CHECK(fails_with(executable.upload(stream), Errc::invalid_state));
    CHECK(fails_with(executable.upload(stream), Errc::invalid_state));
    CHECK(fails_with(GraphCapture::begin(stream), Errc::invalid_state));
    CHECK_FALSE(step.launch(stream, {.block = 4096}, state, 1U));
    must(stream.wait(other));
    CHECK(run(must(capture.end())) == 1);
  }
}

TEST_CASE_FIXTURE(Rig, "a capture that is left early is discarded, with all that it held") {
  const std::size_t before = buffers();
  for (const CaptureMode mode : modes) {
    const auto leave_early = [&]() -> Result<Graph> {
      auto capture = SAFECU_TRY(GraphCapture::begin(stream, mode));
      SAFECU_TRY(other.wait(stream));
      SAFECU_TRY(step_buffer.launch(other, one, state, filled(other, 1)));
      SAFECU_TRY(step.launch(stream, one, state, 1.0));
      return capture.end();
    };
    CHECK(fails_with(leave_early(), Errc::argument_mismatch));
    check_works_again(*this, stream);
    check_works_again(*this, other);
  }
  CHECK(eventually([&] { return buffers() == before; }));
}

TEST_CASE_FIXTURE(Rig, "a dropped or unjoined capture leaves an existing graph as it was") {
  const auto first = add_step(graph, {}, 1);
  for (const bool ended : {false, true}) {
    auto capture = must(GraphCapture::begin(stream, graph, {first}));
    must(other.wait(stream));
    must(step.launch(other, one, state, 2U));
    if (ended) CHECK(fails_with(capture.end(), Errc::capture_invalidated, "join"));
    drop(capture);
    check_works_again(*this, other);
    CHECK(must(graph.nodes()) == Nodes{first});
    CHECK(run(graph) == 1);
  }
}

TEST_CASE_FIXTURE(Rig, "after an unjoined or invalidated capture the streams work again") {
  auto capture = must(GraphCapture::begin(stream));
  must(other.wait(stream));
  must(step.launch(other, one, state, 1U));
  CHECK(fails_with(capture.end(), Errc::capture_invalidated, "join"));
  check_works_again(*this, stream);
  check_works_again(*this, other);

  for (const bool ended : {true, false}) {
    capture = must(GraphCapture::begin(stream));
    must(step_buffer.launch(stream, one, state, filled(stream, 1)));
    invalidate(stream);
    CHECK(must(stream.is_capturing()));
    CHECK(fails_with(step.launch(stream, one, state, 1U), Errc::capture_invalidated));
    CHECK(fails_with(capture.last_node(), Errc::capture_invalidated));
    if (ended) CHECK(fails_with(capture.end(), Errc::capture_invalidated));
    drop(capture);
    check_works_again(*this, stream);
  }
}

TEST_CASE_FIXTURE(Rig, "an invalidated capture takes an existing graph, but not its executables") {
  const auto node = must(step_buffer.add_to_graph(graph, {}, one, state, word(1)));
  auto executable = must(graph.instantiate());
  auto capture = must(GraphCapture::begin(stream, graph, {node}));
  invalidate(stream);
  CHECK(fails_with(capture.end(), Errc::capture_invalidated));
  CHECK(fails_with(graph.nodes(), Errc::capture_invalidated));
  CHECK(fails_with(graph.instantiate(), Errc::capture_invalidated));
  CHECK_FALSE(executable.set_arg(node, 1, state));
  drop(graph);
  const auto reused = word(9);
  CHECK(run(executable) == 1);
}

TEST_CASE_FIXTURE(Rig, "another thread can end only a relaxed capture, but drop any") {
  for (const CaptureMode mode : modes) {
    auto capture = must(GraphCapture::begin(stream, mode));
    must(step.launch(stream, one, state, 1U));
    Result<Graph> ended = Graph::create(device);
    std::thread([&] { ended = capture.end(); }).join();
    if (mode != CaptureMode::relaxed) {
      CHECK(fails_with(ended, Errc::invalid_state, "thread"));
      ended = capture.end();
    }
    CHECK(run(must(std::move(ended))) == 1);

    capture = must(GraphCapture::begin(stream, mode));
    must(step.launch(stream, one, state, 1U));
    std::thread([&] { drop(capture); }).join();
    check_works_again(*this, stream);
  }
}

TEST_CASE_FIXTURE(Rig, "a capture outlives its stream's handle and its graph's") {
  auto capture = must(GraphCapture::begin(other, graph));
  must(step.launch(other, one, state, 1U));
  drop(other);
  drop(graph);
  must(collect());
  CHECK(run(must(capture.end())) == 1);
}

TEST_CASE_FIXTURE(Rig, "every kind of owner can be dropped during a capture, on any thread") {
  const std::size_t before = buffers();
  for (const CaptureMode mode : modes) {
    for (const bool elsewhere : {false, true}) {
      auto owners = std::make_unique<Owners>(*this);
      auto capture = must(GraphCapture::begin(stream, mode));
      must(step.launch(stream, one, state, 1U));
      const auto release = [&] {
        owners.reset();
        CHECK(succeeds(collect()));
      };
      elsewhere ? std::thread(release).join() : release();
      must(step.launch(stream, one, state, 2U));
      graph = must(capture.end());
      CHECK(must(graph.nodes()).size() == 2);
      CHECK(run(graph) == steps({1, 2}));
      CHECK(buffers() == before);
    }
  }
}

TEST_CASE("the first call of each kind leaves a global capture intact") {
  CHECK(test::run_child(first_calls_in_a_capture).passed());
}

TEST_CASE_FIXTURE(Rig, "raw launches in our capture are found by name and updated") {
  const test::RawContext context;
  CUfunction function = must(step_grid.function(device));
  struct {
    CUdeviceptr address;
    unsigned value;
  } block{state.native_handle(), 1};
  std::size_t size = 12;
  std::array<void*, 2> listed{&block.address, &block.value};
  std::array<void*, 5> packed{CU_LAUNCH_PARAM_BUFFER_POINTER, &block, CU_LAUNCH_PARAM_BUFFER_SIZE,
                              &size, CU_LAUNCH_PARAM_END};

  for (const bool as_block : {false, true}) {
    auto capture = must(GraphCapture::begin(stream));
    must(raw().LaunchKernel(function, 2, 1, 1, 3, 1, 1, 0, stream.native_handle(),
                            as_block ? nullptr : listed.data(),
                            as_block ? packed.data() : nullptr));
    must(step.launch(stream, one, state, 4U));
    graph = must(capture.end());

    const auto node = must(graph.find_kernel_nodes("step_grid")).at(0);
    const KernelNodeInfo info = must(graph.kernel_node(node));
    CHECK(info.config == LaunchConfig{.grid = 2, .block = 3});
    CHECK(must(info.argument<unsigned>(1)) == 1);
    CHECK(fails_with(graph.set_arg(node, 1, 5.0), Errc::argument_mismatch));
    check_update(
        [&](UpdatableGraph& in) -> Result<void> {
          SAFECU_TRY(in.set_grid(node, 6));
          return in.set_arg(node, 1, 5U);
        },
        steps({1, 2, 1, 1, 3, 4}), steps({5, 6, 1, 1, 3, 4}));
  }
}

TEST_CASE_FIXTURE(Rig, "somebody else's capture keeps our code and buffers, but owns no library") {
  const test::RawContext context;
  const std::size_t before = buffers();
  test::Watch watch;
  must(raw().StreamBeginCapture(stream.native_handle(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  must(step_buffer.launch(stream, one, state, filled(stream, 1)));
  must(stream.keep_alive(watch.token()));
  drop(library);
  CHECK(fails_with(step.name(), Errc::expired));
  CHECK(fails_with(stream.sync(), Errc::invalid_state));
  must(collect());
  CUgraph theirs = nullptr;
  must(raw().StreamEndCapture(stream.native_handle(), &theirs));
  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  must(raw().GraphInstantiateWithParams(&executable, theirs, &params));
  must(raw().GraphDestroy(theirs));

  CHECK(buffers() == before + 1);
  CHECK(watch.alive());
  for (int i = 0; i < 2; ++i) must(raw().GraphLaunch(executable, stream.native_handle()));
  must(raw().GraphExecDestroy(executable));
  CHECK(take() == steps({1, 1}));
  CHECK(eventually([&] { return !watch.alive() && buffers() == before; }));
}

TEST_SUITE_END();
}  // namespace graph_test
