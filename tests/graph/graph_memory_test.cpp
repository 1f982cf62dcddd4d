// Graph memory outside the graph that allocates it: in a child, and after the launch.
#include "graph/rig.hpp"

namespace graph_test {
namespace {

struct Producer : Rig {
  GraphAllocation<unsigned> made = must(graph.add_allocate<unsigned>({}, 2));
  GraphNode fill = must(graph.add_fill({made.node}, made.memory, 1));
  ExecutableGraph producer = must(graph.instantiate());
};

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Rig, "a child uses its parent's graph memory, but only while that exists") {
  const auto scratch = must(graph.add_allocate<unsigned>({}, 1));
  Graph child = must(Graph::create(device));
  must(step_buffer.add_to_graph(child, {must(child.add_fill({}, scratch.memory, 6))}, one, state,
                                scratch.memory));
  Graph middle = must(Graph::create(device));
  must(middle.add_child_graph({}, child));
  CHECK(fails_with(child.instantiate(), Errc::invalid_argument, "another graph"));
  CHECK(fails_with(middle.instantiate(), Errc::invalid_argument, "another graph"));

  const GraphNode nested = must(graph.add_child_graph({}, middle));
  CHECK(fails_with(graph.instantiate(), Errc::invalid_argument, "does not depend"));
  must(graph.add_edge(scratch.node, nested));
  must(graph.add_free({nested}, scratch.memory));
  CHECK(run(graph) == 6);
  CHECK(fails_with(must(graph.child_graph(nested)).instantiate(), Errc::invalid_argument,
                   "another graph"));
}

TEST_CASE_FIXTURE(Producer, "what a launch leaves allocated serves streams and other graphs") {
  for (const unsigned value : {2U, 3U}) {
    must(producer.set_fill(fill, made.memory, value));
    must(spin.launch(other, one, 10U, nullptr));
    must(producer.launch(other));
    const auto result = must(producer.memory_after_launch(stream, made.memory));
    CHECK(must(result.to_vector(stream)) == Words{value, value});
    Graph consumer = must(Graph::create(device));
    const auto second = must(producer.memory_after_launch(other, must(made.memory.slice(1, 1))));
    must(step_buffer.add_to_graph(consumer, {}, one, state, second));
    CHECK(run(consumer) == value);
  }
}

TEST_CASE_FIXTURE(Producer,
                  "the next launch waits until that memory is dropped, and for its work") {
  must(producer.launch(other));
  auto result = must(producer.memory_after_launch(stream, made.memory));
  must(spin.launch(stream, one, 30U, nullptr));
  must(step_buffer.launch(stream, one, state, result));
  must(producer.set_fill(fill, made.memory, 9));
  CHECK(fails_with(producer.launch(other), Errc::invalid_state, "8 bytes", "still holds"));
  drop(result);
  must(producer.launch(other));
  must(other.sync());
  CHECK(take() == 1);
}

TEST_CASE_FIXTURE(Producer, "an executable that is given its own memory does not launch or leak") {
  must(producer.launch(stream));
  must(producer.set_fill(fill, must(producer.memory_after_launch(stream, made.memory)), 2));
  CHECK(fails_with(producer.launch(stream), Errc::invalid_state, "still holds"));
}

TEST_CASE_FIXTURE(Producer, "that memory is lent only through a stream of the graph's device") {
  NEEDS_TWO_DEVICES();
  must(producer.launch(stream));
  const auto far = must(Stream::create(test::open_device(1)));
  CHECK(fails_with(producer.memory_after_launch(far, made.memory), Errc::invalid_argument,
                   "another context"));
}

TEST_CASE_FIXTURE(Producer, "that memory outlives its graph and executable") {
  must(producer.launch(stream));
  const auto result = must(producer.memory_after_launch(stream, made.memory));
  drop(producer);
  drop(graph);
  must(collect());
  must(trim_graph_memory(device));
  CHECK(must(result.to_vector(other)) == Words{1, 1});
}

TEST_CASE_FIXTURE(Producer, "only memory that a launch has left allocated is lent") {
  CHECK(fails_with(producer.memory_after_launch(stream, made.memory), Errc::invalid_state,
                   "first launch"));
  must(producer.launch(stream));
  CHECK(fails_with(producer.memory_after_launch(stream, state), Errc::invalid_argument));
  CHECK(fails_with(made.memory.to_vector(stream), Errc::invalid_argument, "memory_after_launch"));
  Graph tidy = must(Graph::create(device));
  const auto scratch = must(tidy.add_allocate<unsigned>({}, 1));
  must(tidy.add_free({scratch.node}, scratch.memory));
  auto executable = must(tidy.instantiate());
  must(executable.launch(stream));
  CHECK(fails_with(executable.memory_after_launch(stream, scratch.memory), Errc::invalid_argument));
}

TEST_CASE_FIXTURE(Rig, "the statistics of graph memory follow a launch, a trim and a reset") {
  constexpr std::size_t size = 40 * test::mib;
  const auto scratch = must(graph.add_allocate<std::byte>({}, size));
  must(graph.add_free({scratch.node}, scratch.memory));
  run(graph);
  CHECK(must(graph_memory_statistics(device)).reserved_bytes >= size);
  drop(graph);
  must(collect());
  must(trim_graph_memory(device));
  const MemoryPoolStatistics trimmed = must(graph_memory_statistics(device));
  CHECK(trimmed.reserved_bytes < size);
  CHECK(trimmed.used_bytes < size);
  CHECK(trimmed.peak_used_bytes >= size);
  CHECK(trimmed.peak_reserved_bytes >= size);
  must(reset_graph_memory_peaks(device));
  CHECK(must(graph_memory_statistics(device)).peak_used_bytes < size);
  CHECK(must(graph_memory_statistics(device)).peak_reserved_bytes < size);
}

TEST_SUITE_END();

}  // namespace graph_test
