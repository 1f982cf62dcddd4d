// Each plain kind of node and its updates, and the launch that a kernel node carries.
#include <array>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "graph/rig.hpp"

namespace graph_test {
TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Rig, "nodes run in the order of their dependencies, at every launch") {
  CHECK(run(graph) == 0);
  const auto side = word(0);
  const auto first = add_step(graph, {}, 1);
  const auto left = add_step(graph, {first}, 2);
  const auto right = must(graph.add_fill({first}, side, 3));
  const auto join = must(graph.add_empty(Nodes{left, right}));
  must(step_buffer.add_to_graph(graph, std::array{join}, one, state, side));

  auto executable = must(graph.instantiate());
  must(executable.upload(stream));
  CHECK(take() == 0);
  must(executable.launch(stream));
  CHECK(run(executable) == steps({1, 2, 3, 1, 2, 3}));
}

TEST_CASE_FIXTURE(Rig, "a kernel node takes a new scalar, buffer, grid, block and kernel") {
  const auto five = word(5);
  const auto six = word(6);
  const auto first = must(step_grid.add_to_graph(graph, {}, {.grid = 2, .block = 3}, state, 1U));
  const auto second = must(step_buffer.add_to_graph(graph, {first}, one, state, five));

  check_update([&](UpdatableGraph& in) { return in.set_arg(first, 1, 9U); },
               steps({1, 2, 1, 1, 3, 5}), steps({9, 2, 1, 1, 3, 5}));
  check_update([&](UpdatableGraph& in) { return in.set_arg(second, 1, six); },
               steps({9, 2, 1, 1, 3, 5}), steps({9, 2, 1, 1, 3, 6}));
  check_update([&](UpdatableGraph& in) { return in.set_grid(first, {4, 3, 2}); },
               steps({9, 2, 1, 1, 3, 6}), steps({9, 4, 3, 2, 3, 6}));
  check_update(
      [&](UpdatableGraph& in) {
        return step_grid.set_graph_node_params(in, first, {.block = 7}, state, 8U);
      },
      steps({9, 4, 3, 2, 3, 6}), steps({8, 1, 1, 1, 7, 6}));
  check_update(
      [&](UpdatableGraph& in) -> Result<void> {
        SAFECU_TRY(step.set_graph_node_params(in, second, one, state, 3U));
        return in.set_arg(second, 1, 4U);  // Checked against the new kernel.
      },
      steps({8, 1, 1, 1, 7, 6}), steps({8, 1, 1, 1, 7, 4}));
}

TEST_CASE_FIXTURE(Rig, "typed kernels and argument packs add and update nodes") {
  const auto typed = must(library.kernel<void(unsigned*, unsigned)>("step_scalar"));
  ArgumentPack pack;
  const auto first = must(typed.add_to_graph(graph, {}, one, state, std::uint8_t{1}));
  const auto second = must(step.add_to_graph(graph, {first}, one, pack.add(state).add(2U)));
  pack.clear();
  pack.add(state).add(4U);
  check_update(
      [&](UpdatableGraph& in) -> Result<void> {
        SAFECU_TRY(typed.set_graph_node_params(in, first, one, state, std::uint16_t{3}));
        return step.set_graph_node_params(in, second, one, pack);
      },
      steps({1, 2}), steps({3, 4}));
}

TEST_CASE_FIXTURE(Rig, "wrong arguments are refused by node add and by both updates") {
  const auto axpy = must(library.kernel("axpy"));
  const auto y = must(Buffer<float>::allocate(stream, 1));
  must(y.fill(stream, 1));
  const auto node = must(axpy.add_to_graph(graph, {}, one, 1, 2.0F, y, y));
  auto executable = must(graph.instantiate());

  const auto check_all = [&](const auto& call) {
    CHECK(fails_with(call(1, 2.0F, y), Errc::argument_mismatch, "axpy", "3", "4"));
    CHECK(fails_with(call(1, 2.0F, y, y, 0), Errc::argument_mismatch, "axpy", "5", "4"));
    CHECK(fails_with(call(1, 2.0, y, y), Errc::argument_mismatch, "argument 1", "8 bytes", "4"));
  };
  check_all([&](const auto&... args) { return axpy.add_to_graph(graph, {}, one, args...); });
  for (UpdatableGraph* in : std::array<UpdatableGraph*, 2>{&graph, &executable}) {
    check_all(
        [&](const auto&... args) { return axpy.set_graph_node_params(*in, node, one, args...); });
    CHECK(fails_with(in->set_arg(node, 1, 5.0), Errc::argument_mismatch, "argument 1", "8 bytes"));
    CHECK(fails_with(in->set_arg(node, 4, 5.0F), Errc::out_of_range, "axpy", "4"));
    CHECK_FALSE(in->set_grid(node, 0));
    CHECK(fails_with(in->set_grid(node, {1, 65536}), Errc::out_of_range, "65535"));
    CHECK_FALSE(axpy.set_graph_node_params(*in, node, {.block = 2048}, 1, 5.0F, y, y));
  }

  CHECK(must(graph.nodes()).size() == 1);
  run(graph);
  run(executable);
  CHECK(must(y.to_vector(stream)).front() == 9);
}

TEST_CASE_FIXTURE(Rig, "an over-aligned struct and 32 KB of arguments arrive through updates") {
  const auto echo = must(library.kernel("echo_aligned"));
  const auto step_large = must(library.kernel("step_large"));
  const auto out = must(Buffer<unsigned>::allocate(stream, 33));
  kernels::Aligned aligned{};
  const auto large = std::make_unique<kernels::Large>();
  const auto echoes = must(echo.add_to_graph(graph, {}, one, 'a', aligned, out));
  const auto folds = must(step_large.add_to_graph(graph, {}, one, state, *large));
  const Nodes padding = add_chain(graph, Words(40, 1));  // Enough changes for a patch.
  must(graph.add_edge(folds, padding.front()));

  std::iota(std::begin(aligned.words), std::end(aligned.words), 'z' - 32U);
  std::iota(std::begin(large->words), std::end(large->words), 1U);
  Words echoed(33);
  std::iota(echoed.begin(), echoed.end(), 'z' - 32U);
  Words folded(std::begin(large->words), std::end(large->words));
  folded.insert(folded.end(), padding.size(), 2);

  for (const bool batch : {false, true}) {
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    run(executable);
    must(executable.set_arg(echoes, 0, 'z'));
    must(executable.set_arg(echoes, 1, aligned));
    must(executable.set_arg(folds, 1, *large));
    for (const GraphNode node : padding) must(executable.set_arg(node, 1, 2U));
    CHECK(run(executable) == steps(folded));
    CHECK(must(out.to_vector(stream)) == echoed);
  }
}

TEST_CASE_FIXTURE(Rig, "copy and fill nodes take new memory and values") {
  const auto five = word(5);
  const auto six = word(6);
  const auto copied = word(0);
  const auto filled = word(0);
  const auto copy = must(graph.add_copy({}, copied, five));
  const auto fill = must(graph.add_fill({copy}, filled, 7));
  const auto read = must(step_buffer.add_to_graph(graph, {fill}, one, state, copied));
  must(step_buffer.add_to_graph(graph, {read}, one, state, filled));

  check_update([&](UpdatableGraph& in) { return in.set_copy(copy, copied, six); }, steps({5, 7}),
               steps({6, 7}));
  check_update([&](UpdatableGraph& in) { return in.set_fill(fill, filled, 8); }, steps({6, 7}),
               steps({6, 8}));
  check_update([&](UpdatableGraph& in) { return in.set_fill(fill, copied, 9); }, steps({6, 8}),
               steps({9, 8}));
}

TEST_CASE_FIXTURE(Rig, "a fill node takes values of one, two, four and eight bytes") {
  const auto memory = must(Buffer<std::uint64_t>::allocate(stream, 5));
  must(memory.fill(stream, 9));
  const auto part = [&](std::size_t index) { return must(memory.slice(index, 1)); };
  must(graph.add_fill({}, must(part(0).as<std::uint8_t>()), 0xab));
  must(graph.add_fill({}, must(part(1).as<std::uint16_t>()), 0x1234));
  must(graph.add_fill({}, must(part(2).as<std::uint32_t>()), 0x12345678));
  must(graph.add_fill({}, part(3), 0x0000000700000007));
  must(graph.add_fill({}, part(4), 1));
  run(graph);
  CHECK(must(memory.to_vector(stream)) ==
        std::vector<std::uint64_t>{0xabababababababab, 0x1234123412341234, 0x1234567812345678,
                                   0x0000000700000007, 1});
}

TEST_CASE_FIXTURE(Rig, "copy nodes read and write pinned memory when they run") {
  const auto in = must(PinnedBuffer<unsigned>::allocate(device, 1));
  const auto out = must(PinnedBuffer<unsigned>::allocate(device, 1));
  const auto upload = must(graph.add_copy({}, state, in));
  must(graph.add_copy({add_step(graph, {upload}, 1)}, out, state));
  auto executable = must(graph.instantiate());

  for (const unsigned value : {4U, 5U}) {
    must(in.wait_idle());
    in.span()[0] = value;
    Busy busy(*this, other);
    must(executable.launch(other));
    const std::jthread opener([&] { busy.end(); });
    must(out.wait_idle());
    CHECK(out.span()[0] == steps({value, 1}));
  }
  CHECK(fails_with(executable.set_copy(upload, state, word(1)), Errc::update_refused));
}

TEST_CASE_FIXTURE(Rig, "a host node runs any movable callable in its place, and takes a new one") {
  const auto cell = must(PinnedBuffer<unsigned>::allocate(device, 1));
  const auto writer = [&](unsigned value) {
    return [&cell, owned = std::make_unique<unsigned>(value)] { cell.span()[0] = *owned; };
  };
  const auto host = must(graph.add_host_callback({add_step(graph, {}, 1)}, writer(2)));
  must(step_buffer.add_to_graph(graph, {host}, one, state, cell));
  check_update([&](UpdatableGraph& in) { return in.set_host_callback(host, writer(3)); },
               steps({1, 2}), steps({1, 3}));
  CHECK(fails_with(graph.add_host_callback({}, std::function<void()>()), Errc::invalid_argument));
}

TEST_CASE_FIXTURE(Rig, "an exception in a host node is reported once, and the graph goes on") {
  const auto host = must(graph.add_host_callback({}, [] { throw std::runtime_error("no luck"); }));
  add_step(graph, {host}, 1);
  auto executable = must(graph.instantiate());
  must(executable.launch(stream));
  CHECK(fails_with(stream.sync(), Errc::callback_failed, "no luck"));
  CHECK(take() == steps({1}));
}

TEST_CASE_FIXTURE(Rig, "a child node holds a copy of its graph, and takes a new one") {
  auto child = must(Graph::create(device));
  const Nodes inner = add_chain(child, {2, 3});
  const auto nested = must(graph.add_child_graph({add_step(graph, {}, 1)}, child));
  add_step(graph, {nested}, 4);
  must(child.set_arg(inner[0], 1, 7U));
  check_update([&](UpdatableGraph& in) { return in.set_child_graph(nested, child); },
               steps({1, 2, 3, 4}), steps({1, 7, 3, 4}));

  auto executable = must(graph.instantiate());
  CHECK(fails_with(executable.set_child_graph(nested, chain({5})), Errc::update_refused));
  CHECK(fails_with(executable.set_arg(inner[0], 1, 8U), Errc::invalid_argument));
  CHECK(run(executable) == steps({1, 7, 3, 4}));
  must(graph.set_child_graph(nested, chain({5})));
  CHECK(run(graph) == steps({1, 5, 4}));
}

TEST_CASE_FIXTURE(Rig, "event nodes order a graph with other streams, and take new events") {
  const auto unused = must(Event::create(device));
  const auto before = must(Event::create(device));
  const auto after = must(Event::create(device));
  const auto third = must(Stream::create(device));
  const auto wait = must(graph.add_event_wait({}, unused));
  const auto record = must(graph.add_event_record({add_step(graph, {wait}, 2)}, unused));

  const auto run_between = [&](ExecutableGraph& executable) {
    Busy busy(*this, other);
    must(step.launch(other, one, state, 1U));
    must(other.record(before));
    must(executable.launch(third));
    must(stream.wait(after));
    must(step.launch(stream, one, state, 3U));
    CHECK(must(unused.is_done()));
    busy.end();
    return take();
  };
  auto executable = must(graph.instantiate());
  for (UpdatableGraph* in : std::array<UpdatableGraph*, 2>{&executable, &graph}) {
    must(in->set_event(wait, before));
    must(in->set_event(record, after));
  }
  CHECK(run_between(executable) == steps({1, 2, 3}));
  executable = must(graph.instantiate());
  CHECK(run_between(executable) == steps({1, 2, 3}));
}

TEST_CASE_FIXTURE(Rig, "disabled nodes do nothing, and keep and take values") {
  const auto cell = word(5);
  const auto fill = must(graph.add_fill({}, cell, 6));
  const auto copy = must(graph.add_copy({fill}, state, cell));
  const auto kernel = add_step(graph, {copy}, 1);
  const auto empty = must(graph.add_empty({kernel}));

  for (const bool batch : {false, true}) {
    must(cell.fill(stream, 5));
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    must(executable.set_enabled(fill, false));
    CHECK(run(executable) == steps({5, 1}));
    must(executable.set_enabled(kernel, false));
    must(executable.set_arg(kernel, 1, 2U));
    CHECK_FALSE(must(executable.is_enabled(kernel)));
    CHECK(must(executable.is_enabled(copy)));
    CHECK(run(executable) == 5);
    must(executable.set_enabled(copy, false));
    CHECK(run(executable) == 0);
    for (const GraphNode node : {fill, copy, kernel}) must(executable.set_enabled(node, true));
    CHECK(run(executable) == steps({6, 2}));
    CHECK(fails_with(executable.set_enabled(empty, false), Errc::not_supported, "empty"));
  }
}

TEST_CASE_FIXTURE(Rig, "an update of the wrong kind or size is refused and changes nothing") {
  const auto pair = must(Buffer<unsigned>::allocate(stream, 2));
  const auto none = must(pair.slice(0, 0));
  const auto event = must(Event::create(device));
  const auto copy = must(graph.add_copy({}, state, word(5)));
  const auto kernel = add_step(graph, {copy}, 1);
  CHECK(fails_with(graph.add_copy({}, state, pair), Errc::out_of_range, "1", "2"));
  CHECK(fails_with(graph.add_copy({}, none, none), Errc::invalid_argument));
  CHECK(fails_with(graph.add_fill({}, none, 0), Errc::invalid_argument));

  auto executable = must(graph.instantiate());
  for (UpdatableGraph* in : std::array<UpdatableGraph*, 2>{&graph, &executable}) {
    CHECK(fails_with(in->set_arg(copy, 1, 2U), Errc::invalid_argument, "copy"));
    CHECK(fails_with(in->set_grid(copy, 2), Errc::invalid_argument, "copy"));
    CHECK(
        fails_with(step.set_graph_node_params(*in, copy, one, state, 2U), Errc::invalid_argument));
    CHECK(fails_with(in->set_copy(copy, state, pair), Errc::out_of_range));
    CHECK(fails_with(in->set_copy(kernel, state, word(1)), Errc::invalid_argument, "kernel"));
    CHECK(fails_with(in->set_fill(kernel, state, 1), Errc::invalid_argument, "kernel"));
    CHECK(fails_with(in->set_event(kernel, event), Errc::invalid_argument, "kernel"));
    CHECK(fails_with(in->set_host_callback(kernel, [] {}), Errc::invalid_argument, "kernel"));
    CHECK(fails_with(in->set_child_graph(kernel, chain({1})), Errc::invalid_argument, "kernel"));
  }
  CHECK(run(executable) == steps({5, 1}));
  CHECK(run(graph) == steps({5, 1}));
}

TEST_SUITE_END();
}  // namespace graph_test
