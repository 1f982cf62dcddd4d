// SAFECU_DEBUG=races. Each case runs in a process of its own, which reads the mode.
#include <algorithm>
#include <random>
#include <set>

#include "operation/pointers.hpp"

using namespace safecu;
using namespace test;

namespace {

/// Collects the races that the hook is told of.
struct Watching : Pointers {
  Watching() {
    set_race_hook([this](const Race& race) { seen.push_back(race); });
  }
  Watching(const Watching&) = delete;
  Watching& operator=(const Watching&) = delete;
  ~Watching() { set_race_hook(nullptr); }

  /// How many there have been. It then waits for all work.
  std::size_t count() {
    must(device.sync());
    return std::exchange(seen, {}).size();
  }
  void step(const Stream& on) const {
    must(kernel("step_scalar").launch(on, one_thread, state, 1U));
  }
  Graph one_step() const {
    Graph graph = must(Graph::create(device));
    must(kernel("step_scalar").add_to_graph(graph, {}, one_thread, state, 1U));
    return graph;
  }

  std::vector<Race> seen;
};

Verdict passes_with_races(void (*scenario)()) {
  return run_child(scenario, {"SAFECU_DEBUG=races"}).passed();
}

void each_kind_of_order() {
  Watching rig;
  const auto pinned = must(PinnedBuffer<unsigned>::allocate(rig.device, 1));
  const std::vector<std::function<void()>> orders{
      [&] { must(rig.other.wait(rig.stream)); },
      [&] { must(rig.other.wait(must(rig.stream.record()))); },
      [&] { must(rig.stream.sync()); },
      [&] { must(rig.device.sync()); },
      [&] { must(must(rig.stream.record()).sync()); },
      [&] { static_cast<void>(rig.first(rig.state)); },
      [&] {
        while (!must(rig.stream.is_done())) std::this_thread::yield();
      },
      [&] {
        for (const Event event = must(rig.stream.record()); !must(event.is_done());)
          std::this_thread::yield();
      },
      [&] {
        must(pinned.fill(rig.stream, 1));
        must(pinned.wait_idle());
      },
      [&] {
        const Stream between = rig.new_stream();
        must(between.wait(rig.stream));
        must(rig.other.wait(between));
      }};
  for (const auto& order : orders) {
    rig.step(rig.stream);
    order();
    rig.step(rig.other);
    CHECK(rig.count() == 0);
  }
  const Event too_early = must(rig.stream.record());
  rig.step(rig.stream);
  must(rig.other.wait(too_early));
  rig.step(rig.other);
  CHECK(rig.count() == 1);

  // Two handles of one stream, and the legacy stream with one that blocks.
  const Stream same = must(unsafe::borrow_stream(rig.device, rig.stream.native_handle()));
  const Stream legacy = must(unsafe::borrow_stream(rig.device, nullptr));
  const Stream blocking = must(Stream::create(rig.device, {.nonblocking = false}));
  for (const Stream* on : {&same, &std::as_const(rig.stream), &same}) rig.step(*on);
  CHECK(rig.count() == 0);
  for (const Stream* on : {&blocking, &legacy, &blocking}) rig.step(*on);
  CHECK(rig.count() == 0);
  for (const Stream* on : {&legacy, &same}) rig.step(*on);
  CHECK(rig.count() == 1);
}

void each_kind_of_work() {
  Watching rig;
  const auto spare = rig.word(1);
  auto executable = must(rig.one_step().instantiate());
  auto updated = must(rig.one_step().instantiate());
  must(updated.update(rig.one_step()));
  Graph outer = must(Graph::create(rig.device));
  must(outer.add_child_graph({}, rig.one_step()));
  auto nesting = must(outer.instantiate());
  const std::vector<std::pair<const char*, std::function<Result<void>()>>> work{
      {"a fill", [&] { return rig.state.fill(rig.other, 1); }},
      {"a copy on", [&] { return spare.copy_from(rig.other, rig.state); }},
      {"a copy from the host", [&] { return rig.state.copy_from(rig.other, std::vector{1U}); }},
      {"a copy to the host", [&] { return rig.state.to_vector(rig.other).map([](auto&&) {}); }},
      {"an address in argument 0",
       [&] {
         return rig.job.launch(rig.other, one_thread, kernels::Job{spare.data(), rig.state.data()});
       }},
      {"enqueue",
       [&] { return rig.other.enqueue([](CUstream, const unsigned*) {}, rig.state.as_const()); }},
      {"node 0 (kernel step_scalar) of a graph", [&] { return executable.launch(rig.other); }},
      {"node 0 (kernel step_scalar) of a graph", [&] { return updated.launch(rig.other); }},
      {"(kernel step_scalar) in node 0 (child_graph)", [&] { return nesting.launch(rig.other); }}};
  for (const auto& [name, queue] : work) {
    rig.step(rig.stream);
    must(queue());
    REQUIRE(rig.seen.size() == 1);
    CHECK(contains(to_string(rig.seen[0]), {"kernel step_scalar on stream 0x", name}));
    rig.count();
  }
}

void executables_and_events() {
  Watching rig;
  Graph graph = must(Graph::create(rig.device));
  const Event event = must(Event::create(rig.device));
  const GraphNode node = must(graph.add_fill({}, rig.state, 1U));
  must(graph.add_event_record({node}, event));
  auto executable = must(graph.instantiate());
  must(executable.launch(rig.stream));
  must(executable.launch(rig.other));
  must(rig.stream.wait(event));
  rig.step(rig.stream);
  CHECK(rig.count() == 0);

  Graph waiting = must(Graph::create(rig.device));
  must(waiting.add_fill({must(waiting.add_event_wait({}, event))}, rig.state, 1U));
  rig.step(rig.stream);
  must(rig.stream.record(event));
  must(must(waiting.instantiate()).launch(rig.other));
  CHECK(rig.count() == 0);

  must(executable.set_enabled(node, false));
  rig.step(rig.stream);
  must(executable.launch(rig.other));
  CHECK(rig.count() == 0);

  const GraphNode second = must(graph.add_fill({}, rig.state, 2U));
  auto racy = must(graph.instantiate());
  REQUIRE(rig.seen.size() == 1);
  CHECK((rig.seen[0].first == node && rig.seen[0].second == second));
  must(racy.update(graph));
  CHECK(rig.count() == 2);
}

void events_among_nodes() {
  Watching rig;
  const Event event = must(Event::create(rig.device));
  const auto early = rig.word(0);
  Graph recording = must(Graph::create(rig.device));
  const GraphNode record =
      must(recording.add_event_record({must(recording.add_fill({}, early, 1U))}, event));
  must(recording.add_fill({record}, rig.state, 1U));
  must(must(recording.instantiate()).launch(rig.stream));
  must(rig.other.wait(event));
  must(early.fill(rig.other, 2));
  CHECK(rig.seen.empty());
  rig.step(rig.other);
  CHECK(rig.count() == 1);

  Graph waiting = must(Graph::create(rig.device));
  const GraphNode wait =
      must(waiting.add_event_wait({must(waiting.add_fill({}, early, 1U))}, event));
  must(waiting.add_fill({wait}, rig.state, 1U));
  must(early.fill(rig.stream, 2));
  rig.step(rig.stream);
  must(rig.stream.record(event));
  must(must(waiting.instantiate()).launch(rig.other));
  REQUIRE(rig.seen.size() == 1);
  CHECK(contains(to_string(rig.seen[0]), {"node 0 (fill)"}));
}

void node_updates_after_another_graph() {
  Watching rig;
  const auto spare = rig.word(0);
  const Graph graph = rig.one_step();
  auto executable = must(graph.instantiate());
  must(executable.update(rig.one_step()));
  must(rig.kernel("step_scalar")
           .set_graph_node_params(executable, must(graph.nodes())[0], one_thread, spare, 1U));
  must(executable.launch(rig.other));
  rig.step(rig.stream);
  CHECK(rig.seen.empty());
  must(spare.fill(rig.stream, 1));
  CHECK(rig.count() == 1);
}

void what_callables_do() {
  Watching rig;
  const auto after_step = [&](auto callable) {
    rig.step(rig.other);
    try {
      static_cast<void>(rig.stream.enqueue(callable, rig.state));
    } catch (const std::bad_cast&) {  // NOLINT(bugprone-empty-catch)
    }
    return rig.count();
  };
  CHECK(after_step([](CUstream, unsigned*) { return 1; }) == 1);
  CHECK(after_step([](CUstream, unsigned*) { throw std::bad_cast(); }) == 1);
  CHECK(after_step([&](CUstream, unsigned*) { return rig.stream.wait(rig.other); }) == 0);
  must(rig.stream.enqueue([&](CUstream, unsigned*) { return rig.other.wait(rig.stream); },
                          rig.state));
  rig.step(rig.other);
  CHECK(rig.count() == 0);

  int calls = 0;
  set_race_hook([&](auto& /*race*/) {
    ++calls;
    must(rig.state.to_vector(rig.new_stream()));
  });
  rig.step(rig.stream);
  rig.step(rig.other);
  CHECK(calls == 1);
}

/// Each reported pair must race, and each operation that races with an earlier one must be
/// reported.
void random_work(unsigned seed) {
  Watching rig;
  std::mt19937 random(seed);
  const LibraryKernel touch = must(rig.structs.kernel("touch"));
  const auto bytes = rig.zeros<unsigned char>(24 + random() % 100);
  using Known = std::set<std::size_t>;
  struct Operation {
    std::size_t read, written, size;
  };
  std::vector<Operation> operations;
  std::vector<Stream> streams;
  std::vector<Event> events;
  for (int i = 0; i < 3; ++i) {
    streams.push_back(rig.new_stream());
    events.push_back(must(Event::create(rig.device)));
  }
  std::array<Known, 3> of_stream;
  std::array<Known, 3> of_event;
  const auto learn = [](Known& into, const Known& from) { into.insert(from.begin(), from.end()); };
  const auto host_learns = [&](const Known from) {  // NOLINT(performance-unnecessary-value-param)
    for (Known& each : of_stream) learn(each, from);
  };
  for (int step = 0; step < 150; ++step) {
    const std::size_t on = random() % 3;
    const std::size_t event = random() % 3;
    const std::size_t choice = random() % 16;
    if (choice < 3) {
      must(streams[on].record(events[event]));
      of_event[event] = of_stream[on];
    } else if (choice < 6) {
      must(streams[on].wait(events[event]));
      learn(of_stream[on], of_event[event]);
    } else if (choice == 6) {
      must(streams[on].sync());
      host_learns(of_stream[on]);
    } else if (choice == 7) {
      must(events[event].sync());
      host_learns(of_event[event]);
    } else {
      const std::size_t size = 1 + random() % 6;
      const Operation now{random() % (bytes.size() - size), random() % (bytes.size() - size), size};
      const std::string name = "#" + std::to_string(operations.size()) + "#";
      must(streams[on].set_name(name));
      must(touch.launch(streams[on], one_thread, must(bytes.slice(now.read, size)),
                        must(bytes.slice(now.written, size))));
      Known racing;
      for (std::size_t i = 0; i < operations.size(); ++i) {
        const Operation& old = operations[i];
        const auto meet = [&](std::size_t before, std::size_t after) {
          return before < after + size && after < before + old.size;
        };
        const bool clash = meet(old.written, now.written) || meet(old.written, now.read) ||
                           meet(old.read, now.written);
        if (clash && !of_stream[on].contains(i)) racing.insert(i);
      }
      CHECK(rig.seen.empty() == racing.empty());
      for (const Race& race : std::exchange(rig.seen, {})) {
        const std::string said = to_string(race);
        CHECK(racing.erase(std::stoul(said.substr(said.find('#') + 1))) == 1);
      }
      of_stream[on].insert(operations.size());
      operations.push_back(now);
    }
  }
}

}  // namespace

TEST_SUITE("debug") {
  TEST_CASE("a missing stream wait is one line on stderr, and only in that mode") {
    const auto scenario = [] {
      const Pointers rig;
      must(rig.stream.set_name("main"));
      must(rig.other.set_name("side"));
      must(rig.state.set_name("state"));
      must(rig.state.fill(rig.stream, 1));
      must(rig.kernel("step_scalar").launch(rig.other, one_thread, rig.state, 1U));
    };
    CHECK(run_child(scenario).passed());
    for (const char* modes : {"SAFECU_DEBUG=races", "SAFECU_DEBUG=types,sync,races"}) {
      const Child child = run_child(scenario, {modes});
      CHECK(child.exit_code == 0);
      CHECK(std::ranges::count(child.output, '\n') == 1);
      CHECK(contains(
          child.output,
          {R"(safecu: race on bytes 0 to 3 of buffer "state")", R"(a fill on stream "main" writes)",
           R"(kernel step_scalar on stream "side" writes through argument 0)"}));
    }
  }

  TEST_CASE("a side stream that a capture never forked races with the graph's launch") {
    CHECK(passes_with_races([] {
      Watching rig;
      auto capture = must(GraphCapture::begin(rig.stream));
      rig.step(rig.stream);
      rig.step(rig.other);
      must(must(must(capture.end()).instantiate()).launch(rig.stream));
      REQUIRE(rig.seen.size() == 1);
      CHECK(
          contains(to_string(rig.seen[0]), {"outside the capture", "node 0 (kernel step_scalar)"}));
    }));
  }

  TEST_CASE("memory that a pool gives to another buffer has no past") {
    CHECK(passes_with_races([] {
      Watching rig;
      const auto memory = rig.zeros();
      for (const Stream* on : {&rig.stream, &rig.other}) {
        must(must(Buffer<unsigned>::allocate(*on, 1)).fill(*on, 1));
        must(must(unsafe::borrow_memory(rig.device, memory.data(), 1)).fill(*on, 1));
      }
      CHECK(rig.count() == 0);
      const auto alias = must(unsafe::borrow_memory(rig.device, memory.data(), 1));
      must(alias.fill(rig.stream, 1));
      must(memory.fill(rig.other, 1));
      CHECK(rig.count() == 1);
    }));
  }

  TEST_CASE("every kind of wait orders streams") { CHECK(passes_with_races(each_kind_of_order)); }
  TEST_CASE("every kind of work can race") { CHECK(passes_with_races(each_kind_of_work)); }
  TEST_CASE("executables are checked, and order streams by their launches and events") {
    CHECK(passes_with_races(executables_and_events));
  }
  TEST_CASE("an event node orders only the nodes on its side") {
    CHECK(passes_with_races(events_among_nodes));
  }
  TEST_CASE("a node that is set after an update from another graph races with its new buffers") {
    CHECK(passes_with_races(node_updates_after_another_graph));
  }
  TEST_CASE("a callable may fail or wait, and a hook may race") {
    CHECK(passes_with_races(what_callables_do));
  }
  TEST_CASE("the races of random work on streams are those of a model") {
    CHECK(passes_with_races([] {
      for (unsigned seed = 0; seed < setting("SAFECU_RACE_SEEDS", 20); ++seed) random_work(seed);
    }));
  }
}
