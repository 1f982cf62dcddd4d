// The buffers of the nodes that other code adds to our captures.
#include "operation/pointers.hpp"

using namespace safecu;
using kernels::Job;
using test::drop;
using test::must;
using test::one_thread;
using test::Pointers;
using test::raw;

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(
      Pointers,
      "other code's kernels, copies and fills keep their buffers, even those dropped meanwhile") {
    const test::RawContext context;
    auto filled = word(0);
    auto copied = word(0);
    auto unused = word(0);
    const unsigned* const addresses[] = {filled.data(), copied.data()};  // NOLINT(*-avoid-c-arrays)
    const unsigned* const unused_address = unused.data();
    Graph graph = must(Graph::create(device));
    bool existing = false;
    const Stream* on = &stream;
    SUBCASE("into a new graph") {}
    SUBCASE("into an existing one") { existing = true; }
    SUBCASE("on a forked stream") { on = &other; }
    auto capture =
        must(existing ? GraphCapture::begin(stream, graph) : GraphCapture::begin(stream));
    if (on != &stream) must(other.wait(stream));
    must(raw().MemsetD32Async(filled.native_handle(), 5, 1, on->native_handle()));
    must(raw().MemcpyAsync(copied.native_handle(), filled.native_handle(), 4, on->native_handle()));
    drop(filled);
    drop(unused);
    must(launch_raw(on->native_handle(), {state.data(), copied.data()}));
    if (on != &stream) must(stream.wait(other));
    CHECK(held(addresses[0]));
    graph = must(capture.end());
    drop(copied);
    CHECK_FALSE(held(unused_address));
    auto executable = must(graph.instantiate());
    drop(graph);
    for (const unsigned* address : addresses) CHECK(held(address));
    CHECK(run(executable) == 5);
    drop(executable);
    for (const unsigned* address : addresses) CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers, "each kind of raw node keeps its buffer by itself") {
    const test::RawContext context;
    auto value = word(5);
    const unsigned* address = value.data();
    const CUstream on = stream.native_handle();
    auto capture = must(GraphCapture::begin(stream));
    SUBCASE("a fill") { must(raw().MemsetD8Async(value.native_handle() + 3, 1, 1, on)); }
    SUBCASE("a copy's source") {
      must(raw().MemcpyAsync(state.native_handle(), value.native_handle(), 4, on));
    }
    SUBCASE("a copy's target") {
      must(raw().MemcpyAsync(value.native_handle(), state.native_handle(), 4, on));
    }
    SUBCASE("a kernel") { must(launch_raw(on, {state.data(), address})); }
    drop(value);
    Graph graph = must(capture.end());
    CHECK(held(address));
    must(graph.remove_node(must(graph.nodes()).at(0)));
    CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers,
                    "a capture keeps dropped buffers only while other code can reach it") {
    auto value = word(5);
    const unsigned* address = value.data();
    const Stream unshared = new_stream();
    auto capture = must(GraphCapture::begin(unshared));
    drop(value);
    CHECK_FALSE(held(address));

    value = word(6);
    address = value.data();
    unshared.native_handle();
    drop(value);
    CHECK(held(address));
    CHECK(test::fails_with(Buffer<char>::allocate(stream, std::size_t{1} << 46),
                           Errc::out_of_memory, "a running capture keeps 4 bytes"));
    // One that begins later does not take it over.
    other.native_handle();
    const auto later = must(GraphCapture::begin(other));
    drop(capture);
    CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers,
                    "enqueue in a capture gives its nodes the buffers that they do not show") {
    const test::RawContext context;
    auto page = word(5);
    const unsigned* address = page.data();
    auto capture = must(GraphCapture::begin(stream));
    must(launch_raw(stream.native_handle(), {state.data(), state.data()}));
    const GraphNode before = must(capture.last_node());
    must(stream.enqueue(
        [&](CUstream on, unsigned* to) {
          must(launch_raw(on, {to, to}));
          must(job.launch(stream, one_thread, Job{to, to}));
          return launch_raw(on, {to, to});
        },
        uses(state, page)));
    drop(page);
    Graph graph = must(capture.end());
    const std::vector<GraphNode> nodes = must(graph.nodes());
    REQUIRE(nodes.size() == 4);
    REQUIRE(nodes[0] == before);
    must(graph.remove_node(nodes[3]));
    CHECK(held(address));
    must(graph.remove_node(nodes[1]));
    CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers, "enqueue that adds no node leaves its buffers to the whole graph") {
    auto page = word(5);
    const unsigned* address = page.data();
    auto capture = must(GraphCapture::begin(stream));
    must(stream.enqueue([](CUstream, unsigned*) {}, page));
    drop(page);
    Graph graph = must(capture.end());
    CHECK(held(address));
    drop(graph);
    CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers, "enqueue that joins a capture leaves its buffers to that graph") {
    auto page = word(5);
    const unsigned* address = page.data();
    auto capture = must(GraphCapture::begin(stream));
    must(other.enqueue(
        [&](CUstream on, unsigned* to) {
          must(other.wait(stream));
          return launch_raw(on, {to, to});
        },
        uses(state, page)));
    must(stream.wait(other));
    drop(page);
    const Graph graph = must(capture.end());
    CHECK(held(address));
  }

  TEST_CASE_FIXTURE(Pointers, "an update of other code's node lets its old buffer go") {
    auto value = word(5);
    const unsigned* address = value.data();
    auto capture = must(GraphCapture::begin(stream));
    must(launch_raw(stream.native_handle(), {state.data(), address}));
    const GraphNode node = must(capture.last_node());
    auto executable = must(must(capture.end()).instantiate());
    drop(value);
    CHECK(run(executable) == 5);
    must(executable.set_arg(node, 0, &Job::value, word(6)));
    CHECK_FALSE(held(address));
    CHECK(run(executable) == 6);
  }

  TEST_CASE_FIXTURE(Pointers, "a borrowed graph keeps the buffers of what is captured into it") {
    const test::RawContext context;
    auto value = word(5);
    const unsigned* address = value.data();
    CUgraph native = nullptr;
    must(raw().GraphCreate(&native, 0));
    {
      Graph graph = must(unsafe::borrow_graph(device, native));
      auto capture = must(GraphCapture::begin(stream, graph));
      must(launch_raw(stream.native_handle(), {state.data(), address}));
      drop(value);
      must(capture.end());
    }
    CHECK(held(address));
    must(raw().GraphDestroy(native));
    if (test::simulated()) test::driver().finish_work();
  }

  TEST_CASE_FIXTURE(Pointers, "a graph whose nodes cannot be read keeps all that they may name") {
    SIMULATED_ONLY();
    test::Hook hook;
    auto value = word(5);
    const unsigned* address = value.data();
    auto capture = must(GraphCapture::begin(stream));
    must(launch_raw(stream.native_handle(), {state.data(), address}));
    drop(value);
    test::driver().keep_failing("cuGraphKernelNodeGetParams", CUDA_ERROR_UNKNOWN);
    const Graph graph = must(capture.end());
    test::driver().stop_failing();
    CHECK(hook.take().size() == 1);
    auto executable = must(graph.instantiate());
    CHECK(held(address));
    CHECK(run(executable) == 5);
  }
}
