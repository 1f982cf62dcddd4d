// The names of buffers, streams and graphs, in messages, DOT output and a profiler.
#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

TEST_SUITE("debug") {
  TEST_CASE_FIXTURE(Rig, "messages give the names of buffers, streams and graphs") {
    const auto keys = zeros(4);
    const auto values = zeros(2);
    must(must(keys.slice(1, 1)).set_name("keys"));
    must(values.set_name("values"));
    must(stream.set_name("decode"));
    CHECK(fails_with(keys.slice(3, 2), Errc::out_of_range, R"(the buffer "keys" has 4)"));
    CHECK(fails_with(keys.copy_from(stream, values), Errc::out_of_range,
                     R"(from "values" to "keys" on stream "decode")"));
    CHECK(fails_with(kernel("step_scalar").launch(stream, one_thread, values, keys),
                     Errc::argument_mismatch,
                     R"(launch of step_scalar on stream "decode": argument 1 (buffer "keys"))"));

    Graph graph = must(Graph::create(device));
    must(graph.set_name("layer"));
    const GraphNode node =
        must(kernel("step_scalar").add_to_graph(graph, {}, one_thread, keys, 1U));
    CHECK(fails_with(graph.add_edge(node, node), Errc::invalid_argument, R"(in graph "layer")"));
    auto executable = must(graph.instantiate());
    CHECK(fails_with(executable.set_arg(node, 2, 1), Errc::out_of_range, R"(in graph "layer")"));
    const auto capture = must(GraphCapture::begin(stream));
    CHECK(fails_with(executable.upload(stream), Errc::invalid_state,
                     R"(upload of a graph "layer" on stream "decode")"));
  }

  TEST_CASE_FIXTURE(Rig,
                    "a bad name is refused and leaves the old one, and an empty one removes it") {
    auto keys = zeros(4);
    must(keys.set_name(std::string(255, 'k')));
    CHECK(fails_with(keys.set_name(std::string(256, 'x')), Errc::out_of_range, "255"));
    CHECK(fails_with(keys.set_name("two\nlines"), Errc::invalid_argument, "line break"));
    CHECK(fails_with(keys.slice(9, 1), Errc::out_of_range, "kkk"));
    must(keys.set_name(""));
    CHECK(fails_with(keys.slice(9, 1), Errc::out_of_range, "the buffer has 4"));
    drop(keys);
    CHECK(fails_with(keys.set_name("gone"), Errc::expired));
  }

  TEST_CASE_FIXTURE(Rig, "pinned memory that is used again has lost its name") {
    auto first = must(PinnedBuffer<int>::allocate(device, 64));
    const CUdeviceptr address = first.native_handle();
    must(first.set_name("old"));
    drop(first);
    const auto second = must(PinnedBuffer<int>::allocate(device, 64));
    REQUIRE(second.native_handle() == address);
    CHECK(fails_with(second.slice(65, 1), Errc::out_of_range, "the buffer has 64"));
  }

  TEST_CASE_FIXTURE(Rig, "DOT output has the graph's name, and a note on each named buffer") {
    const auto state = zeros();
    const auto input = zeros(2);
    Graph graph = must(Graph::create(device));
    const GraphNode fill = must(graph.add_fill({}, input, 1U));
    must(kernel("step_buffer").add_to_graph(graph, {fill}, one_thread, state, input.as_const()));
    const std::string plain = must(graph.to_dot());
    CHECK_FALSE(contains(plain, {"note"}));
    must(graph.set_name("layer"));
    must(input.set_name(R"(a"b\)"));
    const std::string dot = must(graph.to_dot());
    CHECK(contains(dot, {R"(label="graph \"layer\"";)", R"(buffer \"a\"b\\\", 8 bytes)",
                         "node 0 (fill) writes it", "node 1 (kernel step_buffer) reads it"}));
    auto branch = must(graph.add_if({}, must(graph.create_condition())));
    must(state.set_name("state"));
    must(branch.bodies[0].add_fill({}, state, 1U));
    CHECK(contains(must(graph.to_dot()),
                   {"node 0 (fill) in body 0 of node 2 (conditional) writes it"}));
    CHECK_FALSE(contains(must(branch.bodies[0].to_dot()), {"8 bytes"}));
    CHECK(dot.ends_with(plain.substr(plain.rfind('}'))));
  }

  TEST_CASE("ranges and the names of streams reach a profiler") {
    const Child child = run_child(
        [] {
          const NvtxRange step("step");
          const Stream stream = must(Stream::create(open_device()));
          must(stream.set_name("decode"));
          std::printf("made %p decode\n", static_cast<void*>(stream.native_handle()));
          const NvtxRange layer(std::string_view("layer 3, and no more").substr(0, 7));
          const NvtxRange cut(std::string(1000, 'x'));
        },
        {"NVTX_INJECTION64_PATH=" SAFECU_TEST_PROFILER});
    const std::size_t made = child.output.find("made ");
    REQUIRE(made != std::string::npos);
    const std::string named =
        child.output.substr(made + 5, child.output.find('\n', made) - made - 4);
    CHECK(child.output == "push step\nstream " + named + "made " + named + "push layer 3\npush " +
                              std::string(255, 'x') + "\npop\npop\npop\n");
  }

  TEST_CASE("a debug mode that is misspelt stops the driver from opening") {
    CHECK(
        run_child(
            [] { CHECK(fails_with(Device::open(0), Errc::invalid_argument, "\"race\"", "races")); },
            {"SAFECU_DEBUG=sync,race"})
            .passed());
    CHECK(run_child([] { CHECK(succeeds(Device::open(0))); }, {"SAFECU_DEBUG= sync, types,\r"})
              .passed());
  }
}
