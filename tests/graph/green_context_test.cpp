// Work stays on its part of the device. On a GPU, the multiprocessors that ran it show that.
#include <set>

#include "graph/rig.hpp"

#define NEEDS_GREEN_CONTEXTS() SKIP_UNLESS(must(driver_version()) >= 12050, "needs CUDA 12.5")

namespace graph_test {
namespace {

constexpr LaunchConfig everywhere{.grid = 4000, .block = 256};

struct Parts : Rig {
  static LaunchConfig wide() { return test::simulated() ? one : everywhere; }

  /// The multiprocessors that have run `note_sm` since the last call.
  std::set<std::size_t> take_sms() const {
    must(device.sync());
    const Words flags = must(seen.to_vector(stream));
    std::set<std::size_t> sms;
    for (std::size_t sm = 0; sm < flags.size(); ++sm) {
      if (flags[sm] != 0) sms.insert(sm);
    }
    must(seen.fill(stream, 0));
    must(stream.sync());
    return sms;
  }

  bool ran_on(std::size_t part) const { return take_sms() == sms_of[part]; }

  Graph captured_on(const Stream& on, GraphNode* node = nullptr) const {
    auto capture = must(GraphCapture::begin(on));
    must(note_sm.launch(on, wide(), seen));
    if (node != nullptr) *node = must(capture.last_node());
    return must(capture.end());
  }

  Parts() {
    must(seen.fill(stream, 0));
    must(stream.sync());
    for (const GreenContext& part : parts) {
      must(note_sm.launch(streams.emplace_back(must(Stream::create_on(part))), wide(), seen));
      sms_of.push_back(take_sms());
    }
  }

  Library code = must(Library::load_file(device, test::kernel_path("parts.fatbin")));
  LibraryKernel note_sm = must(code.kernel("note_sm"));
  Buffer<unsigned> seen = must(Buffer<unsigned>::allocate(stream, 256));
  std::vector<GreenContext> parts = must(GreenContext::split(device, {10, 8}));
  std::vector<Stream> streams;
  std::vector<std::set<std::size_t>> sms_of;
};

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE("the parts of a split are disjoint, and make up the device") {
  NEEDS_GREEN_CONTEXTS();
  const Parts p;
  REQUIRE(p.parts.size() == 3);
  CHECK(p.parts[0].sm_count() >= 10);
  CHECK(p.parts[0].device() == p.device);
  CHECK(must(p.streams[1].green_context()) == p.parts[1]);
  CHECK_FALSE(must(p.stream.green_context()).has_value());
  const int total = test::device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  CHECK(p.parts[0].sm_count() + p.parts[1].sm_count() + p.parts[2].sm_count() == total);
  CHECK(must(GreenContext::split(p.device, {total})).size() == 1);
  CHECK(fails_with(GreenContext::split(p.device, {8, total}), Errc::out_of_range, "part 1"));
  CHECK(must(GreenContext::split(p.device, {8, total - 8})).back().sm_count() == total - 8);
  CHECK(fails_with(GreenContext::split(p.device, {0}), Errc::out_of_range, "at least 1"));
  CHECK(fails_with(Stream::create_on(p.parts[0], {.nonblocking = false}), Errc::not_supported));
  if (test::simulated()) return;
  std::set<std::size_t> all;
  for (std::size_t part = 0; part < p.parts.size(); ++part) {
    CHECK(std::ssize(p.sms_of[part]) == p.parts[part].sm_count());
    all.insert(p.sms_of[part].begin(), p.sms_of[part].end());
  }
  CHECK(std::ssize(all) == total);
}

TEST_CASE("parts share the device's buffers, events and libraries, and outlive their handles") {
  NEEDS_GREEN_CONTEXTS();
  Parts p;
  p.parts.clear();
  const auto input = must(Buffer<unsigned>::allocate(p.streams[0], 1));
  must(input.fill(p.streams[0], 4));
  must(p.streams[1].wait(p.streams[0]));
  must(p.step_buffer.launch(p.streams[1], one, p.state, input));
  must(p.stream.wait(p.streams[1]));
  const auto borrowed = must(unsafe::borrow_stream(p.device, p.streams[2].native_handle()));
  CHECK(must(borrowed.green_context()) == must(p.streams[2].green_context()));
  p.streams.erase(p.streams.begin(), p.streams.begin() + 2);
  CHECK(p.take() == 4);
}

TEST_CASE("a sync of the device waits for graphs on its parts") {
  NEEDS_GREEN_CONTEXTS();
  const Parts p;
  const auto flag = must(PinnedBuffer<unsigned>::allocate(p.device, 1));
  Graph graph = must(Graph::create_on(p.parts[0]));
  const GraphNode spin = must(p.spin.add_to_graph(graph, {}, one, 5U, nullptr));
  const GraphNode last = must(p.step.add_to_graph(graph, {spin}, one, flag, 0U));
  auto executable = must(graph.instantiate());
  for (unsigned round = 1; round < 5; ++round) {
    flag.span()[0] = 0;
    must(executable.set_arg(last, 1, round));
    must(executable.launch(p.streams[0]));
    must(p.device.sync());
    CHECK(flag.span()[0] == round);
  }
}

TEST_CASE("a graph stays on its part through every kind of update") {
  NEEDS_GREEN_CONTEXTS();
  const Parts p;
  const Stream& on = p.streams[1];
  for (const bool by_capture : {false, true}) {
    for (const bool batch : {false, true}) {
      CAPTURE(by_capture);
      CAPTURE(batch);
      GraphNode node;
      Graph graph = by_capture ? p.captured_on(on, &node) : must(Graph::create_on(p.parts[1]));
      if (!by_capture) node = must(p.note_sm.add_to_graph(graph, {}, Parts::wide(), p.seen));
      const auto doubles = must(Buffer<double>::allocate(p.stream, 4));
      const GraphNode fill = must(graph.add_fill({node}, p.state, 1));
      const GraphNode copy = must(graph.add_copy({fill}, p.word(0), p.state));
      const GraphNode wide = must(graph.add_fill({copy}, doubles, 0.1));
      must(graph.set_grid(node, Parts::wide().grid.x + 1));
      auto executable = must(graph.instantiate({.batch_updates = batch}));
      const auto stays = [&](const Result<void>& change) {
        must(change);
        must(executable.launch(on));
        return p.ran_on(1);
      };
      CHECK(stays({}));
      CHECK(stays(executable.set_grid(node, Parts::wide().grid)));
      CHECK(stays(executable.set_config(node, {.grid = Parts::wide().grid, .block = 128})));
      CHECK(stays(executable.set_fill(fill, p.state, 2)));
      CHECK(stays(executable.set_enabled(fill, false)));
      CHECK(stays(executable.set_copy(copy, p.word(0), p.state)));
      CHECK(stays(executable.set_fill(wide, doubles, 0.2)));
      if (!batch) CHECK(stays(executable.update(must(graph.clone()))));
    }
  }
}

TEST_CASE("a graph is refused by a stream, a parent and an executable of another part") {
  NEEDS_GREEN_CONTEXTS();
  Parts p;
  Graph graph = p.captured_on(p.streams[0]);
  auto executable = must(graph.instantiate());
  auto whole = must(p.captured_on(p.stream).instantiate());
  CHECK(fails_with(executable.launch(p.stream), Errc::invalid_argument, "green context",
                   "whole device"));
  CHECK(fails_with(executable.launch(p.streams[1]), Errc::invalid_argument, "in another"));
  CHECK(fails_with(whole.launch(p.streams[0]), Errc::invalid_argument, "whole device"));
  CHECK(fails_with(whole.update(graph), Errc::update_refused, "another part"));
  CHECK(fails_with(p.graph.add_child_graph({}, graph), Errc::invalid_argument, "the child"));
  CHECK(fails_with(GraphCapture::begin(p.stream, graph), Errc::invalid_argument, "green context"));

  must(executable.launch(p.streams[0]));
  p.streams.clear();
  p.parts.clear();
  drop(graph);
  drop(executable);
  CHECK(p.ran_on(0));
}

TEST_CASE("a capture that forks into another part keeps each node on its own") {
  NEEDS_GREEN_CONTEXTS();
  Parts p;
  auto capture = must(GraphCapture::begin(p.stream));
  must(p.streams[1].wait(p.stream));
  must(p.note_sm.launch(p.streams[1], Parts::wide(), p.seen));
  const GraphNode node = must(capture.last_node(p.streams[1]));
  const auto always = must(GraphCapture::create_condition(p.streams[1], 1));
  must(GraphCapture::add_if(p.streams[1], always, [&](const Stream& body) {
    must(p.state.fill(body, 3));
    must(p.note_sm.launch(body, Parts::wide(), p.seen));
  }));
  must(p.stream.wait(p.streams[1]));
  Graph graph = must(capture.end());
  p.streams.clear();
  p.parts.clear();
  must(collect());
  must(graph.set_grid(node, Parts::wide().grid.x + 1));
  auto executable = must(graph.instantiate());
  must(executable.set_grid(node, Parts::wide().grid));
  CHECK(p.run(executable) == 3);
  CHECK(p.ran_on(1));
}

TEST_CASE("other code's node in a capture on a part takes updates there") {
  NEEDS_GREEN_CONTEXTS();
  const Parts p;
  auto capture = must(GraphCapture::begin(p.streams[0]));
  must(p.streams[0].enqueue(
      [&](CUstream on, unsigned* seen) {
        void* argument = static_cast<void*>(&seen);
        return raw().LaunchKernel(
            reinterpret_cast<CUfunction>(must(p.code.kernel<>("note_sm")).native_handle()), 1, 1, 1,
            256, 1, 1, 0, on, &argument, nullptr);
      },
      p.seen));
  const GraphNode node = must(capture.last_node());
  auto executable = must(must(capture.end()).instantiate());
  must(executable.set_arg(node, 0, p.seen));
  must(executable.set_grid(node, Parts::wide().grid.x + 1));
  must(executable.launch(p.streams[0]));
  CHECK(p.ran_on(0));
}

TEST_CASE("a replay runs each step on the part of its stream") {
  NEEDS_GREEN_CONTEXTS();
  const Parts p;
  auto replay = must(Replay::create(p.device));
  for (unsigned round = 0; round < 8; ++round) {
    const Stream& on = p.streams[round % 2];
    must(replay.run(on, [&]() -> Result<void> {
      SAFECU_TRY(p.state.fill(on, round));
      return p.note_sm.launch(
          on, {.grid = Parts::wide().grid.x + round, .block = Parts::wide().block}, p.seen);
    }));
    CHECK(p.ran_on(round % 2));
  }
  CHECK(must(replay.statistics()).instantiations == 2);
  CHECK(must(replay.statistics()).replayed_steps == 6);
}

TEST_CASE("a cooperative grid and clusters are measured against the part") {
  NEEDS_GREEN_CONTEXTS();
  const Parts p;
  const int each = must(p.step.occupancy().max_active_blocks_per_multiprocessor(256));
  LaunchConfig config{.grid = each * p.parts[1].sm_count(), .block = 256, .cooperative = true};
  must(p.step.launch(p.streams[1], config, p.state, 1U));
  Graph graph = must(Graph::create_on(p.parts[1]));
  const GraphNode node = must(p.step.add_to_graph(graph, {}, config, p.state, 1U));
  ++config.grid.x;
  CHECK(fails_with(p.step.launch(p.streams[1], config, p.state, 1U), Errc::out_of_range,
                   "green context"));
  CHECK(fails_with(p.step.add_to_graph(graph, {}, config, p.state, 1U), Errc::out_of_range));
  CHECK(fails_with(graph.set_grid(node, config.grid), Errc::out_of_range));
  if (!p.has_clusters()) return;
  const LaunchConfig pairs{.grid = 8, .block = 256, .cluster = 2};
  const int on_part = must(p.step.occupancy().max_active_clusters_on(p.streams[1], pairs));
  CHECK(must(p.step.occupancy().max_potential_cluster_size_on(p.streams[1], pairs)) >= 2);
  CHECK(on_part > 0);
  CHECK(on_part < must(p.step.occupancy().max_active_clusters(pairs)));
}

TEST_SUITE_END();

}  // namespace graph_test
