// What stays alive for pointer fields, and for other code's copies of a graph.
#include "graph/rig.hpp"

using namespace graph_test;

namespace {

kernels::Indirect pointing_at(CUdeviceptr address, unsigned value = 1) {
  return {reinterpret_cast<unsigned*>(address), value};
}

/// A graph whose one node has a struct with a pointer, and a buffer for that field.
struct WithField : Rig {
  /// Gives the buffer to the field, and leaves `target` its only owner.
  void give(UpdatableGraph& target) {
    must(target.set_arg(node, 0, &kernels::Indirect::state, buffer));
    drop(buffer);
  }
  bool held() const {
    must(collect());
    return allocation_info(address).has_value();
  }
  Graph naming_it() const {
    Graph made = must(Graph::create(device));
    must(indirect.add_to_graph(made, {}, one, pointing_at(address)));
    return made;
  }

  LibraryKernel indirect = must(library.kernel("step_indirect"));
  Buffer<unsigned> buffer = must(Buffer<unsigned>::allocate(stream, 2));
  CUdeviceptr address = buffer.native_handle();
  GraphNode node = must(indirect.add_to_graph(graph, {}, one, pointing_at(state.native_handle())));
};

}  // namespace

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(WithField, "a field's buffer is held while node updates still point into it") {
    auto executable = must(graph.instantiate());
    UpdatableGraph* target = &executable;
    SUBCASE("an executable") {}
    SUBCASE("an executable that other code has") { executable.native_handle(); }
    SUBCASE("a graph") { target = &graph; }
    give(*target);
    must(target->set_arg(node, 0, pointing_at(address + 4, 2)));
    CHECK(held());
    must(indirect.set_graph_node_params(*target, node, one, pointing_at(address)));
    CHECK(held());
    must(indirect.set_graph_node_params(*target, node, {.block = 2}, pointing_at(address)));
    CHECK(held());
    // Another kernel, which has the address in another place.
    const kernels::Fields fields{0, 0, 0, address};
    must(must(library.kernel("step_fields"))
             .set_graph_node_params(*target, node, one, state, fields));
    CHECK(held());
    must(target->set_arg(node, 1, kernels::Fields{}));
    CHECK_FALSE(held());
  }

  TEST_CASE_FIXTURE(WithField, "a field's buffer is held through updates from whole graphs") {
    auto executable = must(graph.instantiate());
    give(executable);
    for (int round = 0; round < 2; ++round) {
      must(executable.update(naming_it()));
      CHECK(held());
    }
    must(graph.set_arg(node, 0, pointing_at(address)));
    must(executable.update(graph));
    drop(graph);
    CHECK(held());
    must(executable.set_arg(node, 0, pointing_at(state.native_handle())));
    CHECK_FALSE(held());
  }

  TEST_CASE_FIXTURE(WithField, "a field's buffer is held by an executable that is made anew") {
    auto executable = must(graph.instantiate());
    give(executable);
    Graph longer = naming_it();
    must(longer.add_empty({}));
    CHECK(must(executable.update_or_reinstantiate(longer)) == UpdateOutcome::reinstantiated);
    drop(longer);
    CHECK(held());
    CHECK(must(executable.update_or_reinstantiate(chain({1}))) == UpdateOutcome::reinstantiated);
    CHECK_FALSE(held());
  }

  TEST_CASE_FIXTURE(WithField, "what a graph keeps lasts as long as its executable") {
    must(graph.keep_alive(buffer));
    drop(buffer);
    auto executable = must(graph.instantiate());
    drop(graph);
    must(executable.update(naming_it()));
    CHECK(held());
    drop(executable);
    CHECK_FALSE(held());
  }

  TEST_CASE_FIXTURE(Rig, "an executable refuses to launch once a raw call has cost it a change") {
    const Nodes nodes = add_chain(graph, Words(30, 1));
    auto changed = must(graph.instantiate());
    auto unchanged = must(graph.instantiate());
    auto patched = must(graph.instantiate(batched));
    for (const GraphNode node : nodes) {
      must(changed.set_arg(node, 1, 2U));
      must(patched.set_arg(node, 1, 2U));
    }
    SUBCASE("with the batched one's changes staged") {}
    SUBCASE("with them patched in") { CHECK(run(patched) == steps(Words(30, 2))); }
    const test::RawContext context;
    must(raw().GraphDestroyNode(must(graph.native_node(nodes.back()))));
    must(graph.nodes());
    CHECK(fails_with(changed.launch(stream), Errc::invalid_state, "a raw call destroyed a node"));
    CHECK(run(unchanged) == steps(Words(30, 1)));

    // A batched one has a copy of the node, for as long as it goes on patching.
    Words values(30, 2);
    for (values[0] = 3; values[0] < 8; ++values[0]) {
      must(patched.set_arg(nodes[0], 1, values[0]));
      CHECK(run(patched) == steps(values));
    }
    patched.native_handle();
    CHECK(fails_with(patched.launch(stream), Errc::invalid_state, "a raw call destroyed a node"));
  }

  TEST_CASE_FIXTURE(WithField,
                    "a pointer's keep-alive is held while updates still have its address") {
    test::Watch watch;
    auto executable = must(graph.instantiate());
    auto* const elsewhere = reinterpret_cast<unsigned*>(0x1000);
    must(executable.set_arg(node, 0, &kernels::Indirect::state,
                            unsafe::pointer(elsewhere, watch.token())));
    must(indirect.set_graph_node_params(executable, node, one, kernels::Indirect{elsewhere, 2}));
    must(graph.set_arg(node, 0, kernels::Indirect{elsewhere, 3}));
    must(executable.update(graph));
    must(collect());
    CHECK(watch.alive());
    must(executable.set_arg(node, 0, kernels::Indirect{}));
    must(collect());
    CHECK_FALSE(watch.alive());
  }

  TEST_CASE_FIXTURE(WithField, "a field's buffer is held when its child graph is replaced") {
    give(graph);
    Graph outer = must(Graph::create(device));
    const GraphNode child = must(outer.add_child_graph({}, graph));
    drop(graph);
    must(outer.set_child_graph(child, naming_it()));
    CHECK(held());
    must(outer.set_child_graph(child, chain({1})));
    CHECK_FALSE(held());
  }

  TEST_CASE_FIXTURE(Rig, "a raw clone keeps the code and buffers of nodes from before and after") {
    const std::size_t before = buffers();
    Library own = must(Library::load_file(device, test::kernel_path("basic.fatbin")));
    const LibraryKernel kernel = must(own.kernel("step_buffer"));
    const GraphNode first = must(kernel.add_to_graph(graph, {}, one, state, word(1)));
    const CUgraph native = graph.native_handle();
    const GraphNode second = must(kernel.add_to_graph(graph, {first}, one, state, word(2)));
    {
      auto capture = must(GraphCapture::begin(stream, graph, {second}));
      must(kernel.launch(stream, one, state, must(Buffer<unsigned>::allocate(other, 1))));
      const GraphNode third = must(capture.last_node());
      must(capture.end());
      must(graph.set_arg(third, 1, word(3)));
    }
    const test::RawContext context;
    CUgraph clone = nullptr;
    must(raw().GraphClone(&clone, native));
    drop(graph);
    drop(own);
    CHECK(eventually([&] { return buffers() == before + 3; }));

    CUgraphExec executable = nullptr;
    CUDA_GRAPH_INSTANTIATE_PARAMS params{};
    must(raw().GraphInstantiateWithParams(&executable, clone, &params));
    must(raw().GraphLaunch(executable, stream.native_handle()));
    CHECK(take() == steps({1, 2, 3}));
    must(raw().GraphExecDestroy(executable));
    must(raw().GraphDestroy(clone));
    CHECK(eventually([&] { return buffers() == before; }));
  }

  TEST_CASE_FIXTURE(Rig, "a graph's native handle does not make its executables hold more") {
    const std::size_t before = buffers();
    const GraphNode node = must(step_buffer.add_to_graph(graph, {}, one, state, word(1)));
    graph.native_handle();
    auto executable = must(graph.instantiate());
    must(executable.update(graph));
    Graph clone = must(graph.clone());
    must(clone.set_arg(must(clone.find_in_clone(node)), 1, state));
    must(executable.set_arg(node, 1, state));
    drop(graph);
    CHECK(eventually([&] { return buffers() == before; }));
  }

  TEST_CASE_FIXTURE(Rig, "an executable that a graph keeps alive keeps its buffers") {
    const std::size_t before = buffers();
    must(step_buffer.add_to_graph(graph, {}, one, state, word(5)));
    auto executable = must(graph.instantiate());
    const CUgraphExec native = executable.native_handle();
    Graph keeper = must(Graph::create(device));
    must(keeper.keep_alive(executable));
    drop(executable);
    drop(graph);
    CHECK(buffers() == before + 1);
    must(raw().GraphLaunch(native, stream.native_handle()));
    CHECK(take() == 5);
    drop(keeper);
    CHECK(buffers() == before);
  }

  TEST_CASE_FIXTURE(Rig, "executables that keep each other or themselves alive are released") {
    test::Watch watch;
    {
      auto left = must(chain({1}).instantiate());
      auto right = must(chain({2}).instantiate());
      must(left.keep_alive(left, right, watch.token()));
      must(right.keep_alive(left));
    }
    must(collect());
    CHECK_FALSE(watch.alive());
  }

  TEST_CASE_FIXTURE(Rig, "a refused node leaves its event as it was") {
    const Event event = must(Event::create(device));
    CHECK(fails_with(graph.add_event_record({GraphNode()}, event), Errc::invalid_argument));
    CHECK(fails_with(graph.set_event(add_step(graph, {}, 1), event), Errc::invalid_argument));
    const auto capture = must(GraphCapture::begin(stream));
    const auto waited = stream.wait(event);
    CHECK((waited || waited.error().code() != Errc::invalid_state));
  }
}
