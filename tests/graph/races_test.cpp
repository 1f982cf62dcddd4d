#include "operation/pointers.hpp"

using namespace safecu;
using kernels::Job;
using test::contains;
using test::fails_with;
using test::must;
using test::one_thread;
using test::Pointers;

namespace {

struct Racing : Pointers {
  BufferSlice<unsigned char> part(std::size_t first, std::size_t count) const {
    return must(bytes.slice(first, count));
  }
  /// A node that reads the one and writes the other.
  GraphNode add(Graph& to, Dependencies after, const BufferSlice<unsigned char>& read,
                const BufferSlice<unsigned char>& written) const {
    return must(touch.add_to_graph(to, after, one_thread, read, written));
  }
  std::size_t count() const { return must(graph.races()).size(); }

  LibraryKernel touch = must(structs.kernel("touch"));
  Buffer<unsigned char> bytes = zeros<unsigned char>(4096);
  BufferSlice<unsigned char> none = part(0, 0);
  Graph graph = must(Graph::create(device));
};

}  // namespace

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(
      Racing, "a missing edge is a race, which names the kernels, arguments, buffer and bytes") {
    must(bytes.set_name("cache"));
    must(graph.set_name("layer"));
    const GraphNode writer = add(graph, {}, none, part(8, 16));
    const GraphNode reader = add(graph, {}, part(20, 100), none);
    const std::vector<Race> races = must(graph.races());
    REQUIRE(races.size() == 1);
    CHECK((races[0].first == writer && races[0].second == reader));
    CHECK(contains(to_string(races[0]),
                   {R"(race on bytes 20 to 23 of buffer "cache" (4096 bytes at 0x)",
                    R"(node 0 (kernel touch) of graph "layer" writes through argument 1)",
                    "node 1 (kernel touch) reads through argument 0"}));
    must(graph.add_edge(reader, writer));
    CHECK(count() == 0);
    must(graph.add_edge(writer, reader));
    CHECK(fails_with(graph.races(), Errc::invalid_argument, "cycle"));
  }

  TEST_CASE_FIXTURE(Racing, "readers and disjoint slices do not race, and one shared byte does") {
    add(graph, {}, part(0, 8), part(8, 8));
    add(graph, {}, part(0, 8), part(16, 8));
    // Its binary says nothing of const, but the slice does.
    must(kernel("step_buffer")
             .add_to_graph(graph, {}, one_thread, state, must(part(0, 8).as<const unsigned>())));
    CHECK(count() == 0);
    add(graph, {}, part(23, 8), none);
    REQUIRE(count() == 1);
    CHECK(contains(to_string(must(graph.races())[0]), {"on byte 23 of"}));
  }

  TEST_CASE_FIXTURE(
      Racing, "an address in a struct writes all of its buffer, unless uses names its slice") {
    const auto words = must(bytes.as<unsigned>());
    const auto input = must(words.slice(0, 1)).as_const();
    const auto job_on = [&](std::size_t index) { return Job{words.data() + index, input.data()}; };
    const auto declared = [&](std::size_t index) {
      return uses(job_on(index), input, must(words.slice(index, 1)));
    };
    const GraphNode first = must(job.add_to_graph(graph, {}, one_thread, declared(1)));
    must(job.add_to_graph(graph, {}, one_thread, declared(2)));
    CHECK(count() == 0);
    must(graph.set_arg(first, 0, job_on(1)));
    REQUIRE(count() == 1);
    CHECK(contains(to_string(must(graph.races())[0]),
                   {"writes through an address in argument 0 (uses can narrow that)"}));
    must(graph.set_arg(first, 0, declared(1)));
    CHECK(count() == 0);
  }

  TEST_CASE_FIXTURE(Racing, "a missing wait in a capture is a race, between raw nodes too") {
    const test::RawContext context;
    const auto value = word(1);
    const auto copy = word(0);
    const auto read_into = [&](CUstream on, unsigned* to, const unsigned* from) {
      return launch_raw(on, {to, from});
    };
    bool waits = false;
    SUBCASE("without") {}
    SUBCASE("with") { waits = true; }
    auto capture = must(GraphCapture::begin(stream));
    must(other.wait(stream));
    must(stream.enqueue(read_into, state, value.as_const()));
    must(other.enqueue(read_into, copy, value.as_const()));
    if (waits) must(other.wait(stream));
    must(test::raw().MemcpyAsync(copy.native_handle(), state.native_handle(), 4,
                                 other.native_handle()));
    must(stream.wait(other));
    graph = must(capture.end());
    REQUIRE(count() == (waits ? 0 : 1));
    if (!waits)
      CHECK(contains(to_string(must(graph.races())[0]),
                     {"(kernel step_job) writes", "(copy) reads"}));
  }

  TEST_CASE_FIXTURE(Racing, "the nodes of one enqueue do not race with each other") {
    auto capture = must(GraphCapture::begin(stream));
    must(stream.enqueue(
        [&](CUstream on, unsigned* to) {
          must(other.wait(stream));
          must(launch_raw(on, {to, to}));
          must(launch_raw(other.native_handle(), {to, to}));
          return stream.wait(other);
        },
        state));
    graph = must(capture.end());
    CHECK(must(graph.edges()).empty());
    CHECK(count() == 0);
    must(job.set_graph_node_params(graph, must(graph.nodes())[0], one_thread,
                                   Job{state.data(), state.data()}));
    CHECK(count() == 1);
  }

  TEST_CASE_FIXTURE(Racing, "an address of graph memory races with the node that allocates it") {
    const auto inner = must(graph.add_allocate<unsigned>({}, 1));
    const GraphNode user =
        must(job.add_to_graph(graph, {}, one_thread, Job{inner.memory.data(), state.data()}));
    CHECK(count() == 1);
    must(graph.add_edge(inner.node, user));
    CHECK(count() == 0);
  }

  TEST_CASE_FIXTURE(Racing,
                    "races inside children and bodies are found, and named by their paths") {
    Graph child = must(Graph::create(device));
    add(child, {}, none, part(0, 1));
    must(child.add_fill({}, part(0, 2), 1));
    const GraphNode nested = must(graph.add_child_graph({}, child));
    auto branch = must(graph.add_if({}, must(graph.create_condition())));
    const GraphNode inner = add(branch.bodies[0], {}, part(1, 1), none);
    const std::vector<Race> races = must(graph.races());
    REQUIRE(races.size() == 2);
    CHECK((races[0].first == nested && races[0].second == nested));
    CHECK((races[1].first == nested && races[1].second == inner));
    CHECK(contains(to_string(races[1]),
                   {"node 1 (fill) in node 0 (child_graph) writes",
                    "node 0 (kernel touch) in body 0 of node 1 (conditional) reads"}));
    CHECK(fails_with(branch.bodies[0].races(), Errc::invalid_argument, "body"));
  }

  TEST_CASE_FIXTURE(Racing, "the list of races ends at 1,000") {
    for (int i = 0; i < 45; ++i) add(graph, {}, none, bytes);
    CHECK(count() == 990);
    add(graph, {}, none, bytes);
    CHECK(count() == 1000);
  }
}
