// Enabling and disabling nodes, where raw calls give wrong results.
#include <array>

#include "graph/rig.hpp"

namespace graph_test {
namespace {

enum class Way { staged, batched, exposed };
constexpr std::array ways{Way::staged, Way::batched, Way::exposed};

struct Enabling : Rig {
  ExecutableGraph instantiate(Way way) const {
    auto executable = must(graph.instantiate({.batch_updates = way == Way::batched}));
    if (way == Way::exposed) REQUIRE(executable.native_handle() != nullptr);
    return executable;
  }

  /// Makes `into` a slow step of 1, a fill of `target` with `value`, and a step of `target`.
  GraphNode around_fill(Graph& into, const BufferSlice<unsigned>& target, unsigned value) const {
    const auto slow = must(spin.add_to_graph(into, {}, one, 2U, nullptr));
    const auto fill = must(into.add_fill({add_step(into, {slow}, 1)}, target, value));
    must(step_buffer.add_to_graph(into, {fill}, one, state, target));
    return fill;
  }

  /// One launch, with `target` at 5 before it.
  unsigned run_from_five(ExecutableGraph& executable, const BufferSlice<unsigned>& target) const {
    must(target.fill(stream, 5));
    return run(executable);
  }

  /// Disables `node` for a launch that must give `without`, and gives the next launch's result.
  unsigned run_after_a_pause(ExecutableGraph& executable, GraphNode node, unsigned without) const {
    must(executable.set_enabled(node, false));
    CHECK(run(executable) == without);
    must(executable.set_enabled(node, true));
    return run(executable);
  }
};

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Enabling, "a disabled fill still orders its neighbours, in any kind of memory") {
  const auto pooled = must(Buffer<unsigned>::allocate(stream, 1 << 20));
  const auto plain = must(Buffer<unsigned>::allocate_plain(device, 1));
  const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 3));
  const auto managed = must(ManagedBuffer<unsigned>::allocate(device, 1));
  for (const auto& target :
       std::array<BufferSlice<unsigned>, 5>{word(0), pooled, plain, pinned, managed}) {
    graph = must(Graph::create(device));
    const GraphNode fill = around_fill(graph, target, 6);
    for (const Way way : ways) {
      CAPTURE(target.size());
      CAPTURE(way);
      auto executable = instantiate(way);
      for (const bool enabled : {false, false, true, true, false}) {
        must(executable.set_enabled(fill, enabled));
        CHECK(must(executable.is_enabled(fill)) == enabled);
        CHECK(run_from_five(executable, target) == steps({1, enabled ? 6U : 5U}));
        CHECK(must(target.to_vector(stream)).back() == (enabled ? 6U : 5U));
      }
    }
  }
}

TEST_CASE_FIXTURE(Enabling, "a disabled fill stays so through every kind of update") {
  const auto target = must(Buffer<unsigned>::allocate(stream, 1000));
  const GraphNode fill = around_fill(graph, target, 6);
  auto twin = must(Graph::create(device));
  around_fill(twin, target, 9);
  for (const Way way : ways) {
    CAPTURE(way);
    auto executable = instantiate(way);
    const auto check_off_then_on = [&](unsigned value) {
      CHECK(run_from_five(executable, target) == steps({1, 5}));
      must(executable.set_enabled(fill, true));
      CHECK(run_from_five(executable, target) == steps({1, value}));
      must(executable.set_enabled(fill, false));
    };
    must(executable.set_enabled(fill, false));
    must(executable.set_fill(fill, target, 7));
    check_off_then_on(7);
    if (way == Way::batched) continue;

    must(graph.set_fill(fill, target, 8));
    must(executable.update(graph));
    check_off_then_on(8);

    must(executable.update(twin));
    CHECK(run_from_five(executable, target) == steps({1, 5}));
    CHECK(fails_with(executable.set_enabled(fill, true), Errc::update_refused, "set_fill"));
    must(executable.set_fill(fill, target, 10));
    check_off_then_on(10);
  }
}

TEST_CASE_FIXTURE(Enabling, "an update cannot enable a disabled fill whose node is gone") {
  const auto target = word(0);
  auto twin = must(Graph::create(device));
  around_fill(twin, target, 9);
  for (const bool enabled : {false, true}) {
    CAPTURE(enabled);
    graph = must(Graph::create(device));
    const GraphNode fill = around_fill(graph, target, 6);
    auto executable = must(graph.instantiate());
    must(executable.set_enabled(fill, enabled));
    must(graph.remove_node(fill));
    const auto updated = executable.update(twin);
    CHECK((enabled ? succeeds(updated) : fails_with(updated, Errc::update_refused, "removed")));
    CHECK(run_from_five(executable, target) == steps({1, enabled ? 9U : 5U}));
  }
}

TEST_CASE_FIXTURE(Enabling, "a fill of several rows cannot be disabled, and goes on working") {
  const auto wide = must(Buffer<std::uint64_t>::allocate(stream, 8));
  constexpr std::uint64_t value = 0x100000002;
  auto capture = must(GraphCapture::begin(stream));
  must(wide.fill(stream, value));
  const GraphNode fill = must(capture.last_node());
  auto executable = must(must(capture.end()).instantiate());
  CHECK(fails_with(executable.set_enabled(fill, false), Errc::not_supported, "rows"));
  CHECK(must(executable.is_enabled(fill)));
  must(executable.launch(stream));
  CHECK(must(wide.to_vector(stream)) == std::vector(8, value));
}

TEST_CASE_FIXTURE(Enabling, "an update is not lost if its node is disabled for the next launch") {
  const auto copy = must(graph.add_copy({}, state, word(1)));
  const auto kernel = add_step(graph, {copy}, 2);
  auto twin = must(Graph::create(device));
  add_step(twin, {must(twin.add_copy({}, state, word(7)))}, 8);
  for (const Way way : ways) {
    CAPTURE(way);
    auto executable = instantiate(way);
    CHECK(run(executable) == steps({1, 2}));
    must(executable.set_copy(copy, state, word(3)));
    CHECK(run_after_a_pause(executable, copy, 2) == steps({3, 2}));
    must(executable.set_arg(kernel, 1, 4U));
    CHECK(run_after_a_pause(executable, kernel, 3) == steps({3, 4}));
    must(step_buffer.set_graph_node_params(executable, kernel, one, state, word(5)));
    CHECK(run_after_a_pause(executable, kernel, 3) == steps({3, 5}));
    if (way == Way::batched) continue;

    must(executable.update(twin));
    CHECK(run_after_a_pause(executable, kernel, 7) == steps({7, 8}));
    must(executable.update(graph));
    must(executable.set_enabled(copy, false));
    must(executable.update(graph));  // This sends the enabled state, with no stream at hand.
    CHECK(run_after_a_pause(executable, copy, 2) == steps({1, 2}));
  }
}

TEST_CASE_FIXTURE(Enabling, "batched enabled states hold across streams of unlike priority") {
  const auto urgent = must(Stream::create(device, {.priority = -1}));
  Words values(40, 1);
  const Nodes nodes = add_chain(graph, values);
  for (const bool urgent_first : {false, true}) {
    auto executable = instantiate(Way::batched);
    for (unsigned turn = 0; turn < 6; ++turn) {
      for (const GraphNode node : nodes) must(executable.set_arg(node, 1, turn + 2));
      must(executable.set_enabled(nodes[turn], false));
      if (turn % 3 == 2) must(executable.set_enabled(nodes[turn - 1], true));
      values.assign(nodes.size() - (turn + 1) + (turn + 1) / 3, turn + 2);
      for (const bool on_urgent : {urgent_first, !urgent_first, urgent_first}) {
        CAPTURE(turn);
        must(executable.launch(on_urgent ? urgent : stream));
        must(urgent.sync());
        CHECK(take() == steps(values));
      }
    }
    CHECK(must(executable.batching()).patch_launches > 0);
  }
}

TEST_SUITE_END();
}  // namespace graph_test
