// What graphs and executables keep alive, for how long, and on which threads.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <thread>

#include "graph/rig.hpp"
#include "support/child.hpp"

namespace graph_test {
namespace {

bool released(const test::Watch& watch) {
  must(collect());
  return !watch.alive();
}

/// The libraries, graphs and executables in the test driver. A GPU cannot count them.
std::array<std::int64_t, 3> live_objects() {
  if (!test::simulated()) return {};
  auto& driver = test::driver();
  return {driver.live(test::Object::library), driver.live(test::Object::graph),
          driver.live(test::Object::executable)};
}

enum class Flavour { plain, patched, conditional };

/// A kernel of 300 ms and then 40 steps, with their own code and input.
struct SlowJob {
  SlowJob(const Rig& rig, Flavour flavour)
      : library(must(Library::load_file(rig.device, test::kernel_path("basic.fatbin")))),
        input(rig.word(1)),
        graph(must(Graph::create(rig.device))),
        executable(must(rig.graph.instantiate())) {
    std::vector<Graph> bodies;
    if (flavour == Flavour::conditional) {
      bodies = must(graph.add_if({}, must(graph.create_condition(1)))).bodies;
    }
    Graph& inner = bodies.empty() ? graph : bodies[0];
    const auto step = must(library.kernel("step_buffer"));
    Nodes nodes{must(must(library.kernel("spin")).add_to_graph(inner, {}, one, 0U, nullptr))};
    for (int i = 0; i < 40; ++i) {
      nodes.push_back(must(step.add_to_graph(inner, {nodes.back()}, one, rig.state, rig.state)));
    }
    executable = must(graph.instantiate({.batch_updates = flavour == Flavour::patched}));
    rig.run(executable);
    must(executable.set_arg(nodes[0], 0, test::simulated() ? 0U : 300U));
    for (const GraphNode node : std::span(nodes).subspan(1)) {
      must(executable.set_arg(node, 1, input));
    }
  }

  Library library;
  Buffer<unsigned> input;
  Graph graph;
  ExecutableGraph executable;
};

void long_chain_on_a_small_stack() {
  const auto work = [](void* argument) -> void* {
    const Rig& rig = *static_cast<const Rig*>(argument);
    const Words values(100'000, 1);
    CHECK(rig.run(rig.chain(values)) == steps(values));
    CHECK(succeeds(collect()));
    return nullptr;
  };
  Rig rig;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, test::mib);  // Ten bytes a node.
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, work, &rig) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Rig, "an executable outlives its library and graph, and unloads after its work") {
  const auto before = live_objects();
  const Nodes nodes = add_chain(graph, {1, 2});
  const KernelAttributes attributes = step.attributes();
  auto executable = must(graph.instantiate());
  drop(library);
  drop(graph);
  CHECK(run(executable) == steps({1, 2}));
  must(executable.set_arg(nodes[0], 1, 3U));
  must(step.set_graph_node_params(executable, nodes[1], one, state, 4U));
  CHECK(succeeds(attributes.num_regs()));

  Busy busy(*this, stream);
  must(executable.launch(stream));
  drop(executable);
  CHECK(fails_with(attributes.num_regs(), Errc::expired));
  const auto serves_the_queue = must(Event::create(device));
  CHECK(live_objects()[0] == before[0]);
  busy.end();
  CHECK(take() == steps({3, 4}));
  if (test::simulated()) CHECK(live_objects()[0] == before[0] - 1);
}

TEST_CASE_FIXTURE(Rig, "a graph owns a library for as long as one of its nodes names it") {
  auto code = must(Library::load_file(device, test::kernel_path("basic.fatbin")));
  const auto kernel = must(code.kernel("step_scalar"));
  const auto added = must(kernel.add_to_graph(graph, {}, one, state, 1U));
  auto capture = must(GraphCapture::begin(stream, graph, {added}));
  must(kernel.launch(stream, one, state, 2U));
  const auto captured = must(capture.last_node());
  must(capture.end());
  auto executable = must(graph.instantiate());
  drop(code);

  must(executable.launch(stream));
  for (const GraphNode node : {added, captured}) {
    must(step.set_graph_node_params(executable, node, one, state, 3U));
  }
  CHECK(run(executable) == steps({1, 2, 3, 3}));
  must(graph.remove_node(added));
  CHECK(succeeds(kernel.name()));
  must(step.set_graph_node_params(graph, captured, one, state, 4U));
  CHECK(fails_with(kernel.name(), Errc::expired));
  CHECK(fails_with(kernel.add_to_graph(graph, {}, one, state, 1U), Errc::expired));
  CHECK(run(graph) == 4);
}

TEST_CASE_FIXTURE(Rig, "nodes of every kind keep what they name, added or captured") {
  const std::size_t before = buffers();
  test::Watch in_callback;
  {
    const auto scratch = word(0);
    const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
    const auto event = must(Event::create(device));
    auto child = must(Graph::create(device));
    must(step_buffer.add_to_graph(child, {}, one, state, word(2)));
    auto last = must(graph.add_copy({}, scratch, word(1)));
    last = must(step_buffer.add_to_graph(graph, {last}, one, state, scratch));
    last = must(graph.add_child_graph({last}, child));
    last = must(graph.add_fill({last}, word(0), 7));
    last = must(graph.add_event_record({last}, event));
    last = must(graph.add_host_callback({last}, [kept = in_callback.token()] {}));

    const auto three = word(3);
    auto capture = must(GraphCapture::begin(stream, graph, {last}));
    must(three.copy_to(stream, pinned));
    must(step_buffer.launch(stream, one, state, pinned));
    must(capture.end());
  }
  CHECK(buffers() == before + 5);
  auto executable = must(graph.instantiate());
  drop(graph);
  CHECK(buffers() == before + 5);
  CHECK_FALSE(released(in_callback));
  CHECK(run(executable) == steps({1, 2, 3}));
  drop(executable);
  CHECK(buffers() == before);
  CHECK(released(in_callback));
}

TEST_CASE_FIXTURE(Rig, "a keep-alive lasts through the graph, its clones and their launches") {
  const auto indirect = must(library.kernel("step_indirect"));
  const std::size_t before = buffers();
  test::Watch declared;
  test::Watch captured;
  {
    const auto hidden = word(0);
    auto capture = must(GraphCapture::begin(stream));
    must(indirect.launch(
        stream, one, kernels::Indirect{reinterpret_cast<unsigned*>(hidden.native_handle()), 1}));
    must(stream.keep_alive(hidden, captured.token()));
    graph = must(capture.end());
    must(graph.keep_alive(declared.token()));
  }
  graph = must(graph.clone());
  auto executable = must(graph.instantiate());
  drop(graph);
  CHECK(buffers() == before + 1);

  Busy busy(*this, stream);
  must(executable.launch(stream));
  drop(executable);
  const auto serves_the_queue = must(Event::create(device));
  CHECK(declared.alive());
  CHECK(captured.alive());
  busy.end();
  CHECK(released(declared));
  CHECK(released(captured));
  CHECK(buffers() == before);
}

TEST_CASE_FIXTURE(Rig, "a replaced argument is dropped once the launches that used it have ended") {
  const auto fixed = word(2);
  const auto node = must(step_buffer.add_to_graph(graph, {}, one, state, fixed));
  const std::size_t before = buffers();
  for (const bool batch : {false, true}) {
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    must(executable.set_arg(node, 1, word(1)));
    Busy busy(*this, other);
    must(executable.launch(other));
    must(executable.set_arg(node, 1, fixed));
    // This would get the replaced buffer's memory, had that been freed on its own stream.
    const auto next = must(Buffer<unsigned>::allocate(stream, 1));
    must(next.fill(stream, 9));
    busy.end();
    CHECK(run(executable) == steps({1, 2}));
    CHECK(must(next.to_vector(stream)).front() == 9);
    if (!batch) CHECK(buffers() == before + 1);
  }
}

TEST_CASE_FIXTURE(Rig, "an update from another graph drops the old values after their work") {
  const std::size_t before = buffers();
  const auto reading = [&](unsigned value) {
    auto made = must(Graph::create(device));
    must(step_buffer.add_to_graph(made, {}, one, state, word(value)));
    return made;
  };
  auto executable = must(reading(0).instantiate());
  must(executable.update(reading(1)));
  const std::size_t held = buffers();
  CHECK(held <= before + 2);
  auto next = reading(2);
  Busy busy(*this, other);
  must(executable.launch(other));
  must(executable.update(next));
  drop(next);
  const auto reused = must(Buffer<unsigned>::allocate(stream, 1));
  must(reused.fill(stream, 9));
  busy.end();
  CHECK(run(executable) == steps({1, 2}));
  CHECK(buffers() == held + 1);
}

TEST_CASE_FIXTURE(Rig, "memory stays flat while a node is given 10,000 fresh buffers") {
  const auto pool = must(MemoryPool::create(device));
  const auto node = must(step_buffer.add_to_graph(graph, {}, one, state, state));
  auto executable = must(graph.instantiate());
  constexpr std::size_t count = 256;
  unsigned expected = 0;
  for (unsigned i = 0; i < 10'000; ++i) {
    const auto fresh = must(Buffer<unsigned>::allocate(stream, count, pool));
    must(fresh.fill(stream, i));
    must(executable.set_arg(node, 1, fresh));
    must(executable.launch(stream));
    expected = kernels::step(expected, i);
    if (i % 50 == 0) must(stream.sync());
  }
  CHECK(take() == expected);
  CHECK(must(pool.statistics()).peak_used_bytes <= 100 * count * sizeof(unsigned));
  CHECK(must(pool.statistics()).used_bytes == count * sizeof(unsigned));
}

TEST_CASE_FIXTURE(Rig, "a host node's last reference is freed, but not on the driver's thread") {
  const std::size_t before = buffers();
  std::atomic<std::thread::id> called_on;
  std::atomic<std::thread::id> destroyed_on;
  std::shared_ptr<void> witness(nullptr, [&](void*) { destroyed_on = std::this_thread::get_id(); });
  must(graph.add_host_callback({}, [&, dropped_inside = std::optional(word(1)), held = word(2),
                                    witness = std::move(witness)]() mutable {
    called_on = std::this_thread::get_id();
    dropped_inside.reset();
  }));
  auto executable = must(graph.instantiate());
  Busy busy(*this, stream);
  must(executable.launch(stream));
  drop(executable);
  drop(graph);
  busy.end();
  must(stream.sync());

  CHECK(buffers() == before);
  CHECK(called_on.load() != std::thread::id());
  CHECK(destroyed_on.load() == std::this_thread::get_id());
}

TEST_CASE_FIXTURE(Rig, "a host node can drop its own executable from the driver's thread") {
  const auto holder = std::make_shared<ExecutableGraph>(must(graph.instantiate()));
  const auto host = must(graph.add_host_callback({}, [holder] { drop(*holder); }));
  must(step_buffer.add_to_graph(graph, {host}, one, state, word(1)));
  *holder = must(graph.instantiate());
  drop(graph);
  Busy busy(*this, stream);
  must(holder->launch(stream));
  busy.end();
  CHECK(take() == 1);
  CHECK(eventually([&] { return holder.use_count() == 1; }));
}

TEST_CASE_FIXTURE(Rig, "drops return while the stream is still busy, and all is released later") {
  for (const Flavour flavour : {Flavour::plain, Flavour::patched, Flavour::conditional}) {
    for (const bool own_kernel : {true, false}) {
      CAPTURE(flavour);
      CAPTURE(own_kernel);
      const std::size_t buffers_before = buffers();
      const auto before = live_objects();
      SlowJob job(*this, flavour);
      test::Watch watch;
      must(job.executable.keep_alive(watch.token()));
      if (!own_kernel) CHECK(run(job.executable) == steps(Words(40, 1)));

      std::optional<Busy> busy;
      if (!own_kernel || test::simulated()) busy.emplace(*this, stream);
      if (own_kernel) must(job.executable.launch(stream));
      drop(job.input);
      drop(job.library);
      drop(job.graph);
      drop(job.executable);
      const auto serves_the_queue = must(Event::create(device));
      CHECK_FALSE(must(stream.is_done()));
      busy.reset();

      CHECK(take() == (own_kernel ? steps(Words(40, 1)) : 0));
      CHECK(released(watch));
      CHECK(buffers() == buffers_before);
      CHECK(pending_drops() == 0);
      // A device may keep the patch kernel's library.
      CHECK(live_objects()[0] <= before[0] + (flavour == Flavour::patched ? 1 : 0));
      CHECK(live_objects()[1] == before[1]);
      CHECK(live_objects()[2] == before[2]);
    }
  }
}

TEST_CASE_FIXTURE(Rig, "wait_idle waits for an executable that has since been changed or dropped") {
  const auto pinned = must(PinnedBuffer<unsigned>::allocate(device, 1));
  const auto node = add_step(graph, {}, 1);
  for (const bool dropped : {false, true}) {
    pinned.span()[0] = 0;
    auto executable = must(graph.instantiate());
    must(executable.set_arg(node, 0, pinned));
    Busy busy(*this, other);
    must(executable.launch(other));
    dropped ? drop(executable) : must(executable.set_arg(node, 0, state));
    const std::jthread opener([&] { busy.end(); });
    must(pinned.wait_idle());
    CHECK(pinned.span()[0] == 1);
  }
}

TEST_CASE_FIXTURE(Rig, "moved-from graphs, executables and captures answer with a Status") {
  const auto node = add_step(graph, {}, 1);
  auto executable = must(graph.instantiate());
  auto alive = must(graph.instantiate());
  auto capture = must(GraphCapture::begin(stream));
  auto input = must(Buffer<unsigned>::allocate(stream, 1));
  drop(capture);
  drop(executable);
  drop(graph);
  drop(input);
  drop(other);

  CHECK(graph.native_handle() == nullptr);
  CHECK(fails_with(graph.nodes(), Errc::expired));
  CHECK(fails_with(graph.add_empty({}), Errc::expired));
  CHECK(fails_with(graph.set_arg(node, 1, 2U), Errc::expired));
  CHECK(fails_with(graph.instantiate(), Errc::expired));
  CHECK(fails_with(step.add_to_graph(graph, {}, one, state, 1U), Errc::expired));
  CHECK(executable.native_handle() == nullptr);
  CHECK(fails_with(executable.launch(stream), Errc::expired));
  CHECK(fails_with(executable.set_arg(node, 1, 2U), Errc::expired));
  CHECK(fails_with(executable.set_enabled(node, false), Errc::expired));
  CHECK(fails_with(executable.batching(), Errc::expired));
  CHECK(fails_with(capture.last_node(), Errc::expired));
  CHECK(fails_with(capture.end(), Errc::expired));
  CHECK(fails_with(GraphCapture::begin(stream, graph), Errc::expired));
  CHECK(fails_with(alive.update(graph), Errc::expired));
  CHECK(fails_with(alive.launch(other), Errc::expired));
  CHECK(fails_with(alive.set_arg(node, 0, input), Errc::expired));
  CHECK(run(alive) == 1);
}

TEST_CASE("graphs and executables can be dropped after a fault") {
  const auto scenario = [] {
    Rig rig;
    const Nodes nodes = rig.add_chain(rig.graph, Words(40, 1));
    must(must(rig.library.kernel("fault")).add_to_graph(rig.graph, {nodes.back()}, one));
    auto executable = must(rig.graph.instantiate(batched));
    must(executable.launch(rig.stream));
    CHECK(fails_with(rig.stream.sync(), Errc::context_lost));
    for (const GraphNode node : nodes) must(executable.set_arg(node, 1, 2U));
    CHECK(fails_with(executable.launch(rig.stream), Errc::context_lost));
  };
  CHECK(test::run_child(scenario).passed());
}

TEST_CASE("100,000 nodes are built, run and dropped on a thread with a small stack") {
  // The test driver's checks for leaks need this process, and a real driver might overflow.
  if (test::simulated()) {
    long_chain_on_a_small_stack();
  } else {
    CHECK(test::run_child(long_chain_on_a_small_stack).passed());
  }
}

TEST_CASE_FIXTURE(Rig, "executables of one graph launch from several threads at once") {
  const auto input = word(1);
  Nodes nodes{must(graph.add_empty({}))};
  for (int i = 0; i < 20; ++i) {
    nodes.push_back(must(step_buffer.add_to_graph(graph, {nodes.back()}, one, state, input)));
  }
  std::vector<Buffer<unsigned>> results;
  std::vector<ExecutableGraph> executables;
  for (int i = 0; i < 4; ++i) {
    results.push_back(word(0));
    executables.push_back(must(graph.instantiate({.batch_updates = i % 2 == 0})));
    for (const GraphNode node : std::span(nodes).subspan(1)) {
      must(executables.back().set_arg(node, 0, results.back()));
    }
  }
  drop(graph);
  drop(library);

  std::vector<std::jthread> threads;
  threads.reserve(executables.size());
  for (ExecutableGraph& executable : executables) {
    threads.emplace_back([&, owned = std::move(executable)]() mutable {
      const auto own_stream = must(Stream::create(device));
      for (int i = 0; i < 50; ++i) CHECK(succeeds(owned.launch(own_stream)));
      drop(owned);
      CHECK(succeeds(own_stream.sync()));
      CHECK(test::current_context() == nullptr);
    });
  }
  threads.clear();
  for (const auto& result : results) {
    CHECK(must(result.to_vector(stream)).front() == steps(Words(1000, 1)));
  }
  CHECK(fails_with(step.name(), Errc::expired));
}

TEST_SUITE_END();
}  // namespace graph_test
