// The getters of nodes, and set_config.
#include "graph/rig.hpp"

namespace graph_test {
namespace {

template <class T>
std::vector<std::byte> bytes_of_value(const T& value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Rig, "copy, fill, memory and value nodes tell what they were given") {
  const auto words = must(Buffer<unsigned>::allocate_plain(device, 8));
  const auto front = must(words.slice(0, 4));
  const auto back = must(words.slice(4, 4));
  const CUdeviceptr base = words.native_handle();
  const GraphNode copy = must(graph.add_copy({}, back, front));
  const GraphNode fill = must(graph.add_fill({copy}, back, 0x01020304));
  const GraphNode wide = must(graph.add_fill({fill}, must(words.as<double>()), 0.1));
  const auto scratch = must(graph.add_allocate<unsigned>({}, 5));
  const GraphNode freeing = must(graph.add_free({scratch.node}, scratch.memory));
  const GraphNode write = must(graph.add_write_value({wide}, must(words.slice(1, 1)), 7));
  const GraphNode wait =
      must(graph.add_wait_value({write}, must(words.slice(1, 1)), 7, ValueCondition::equal));

  for (const bool from_driver : {false, true}) {
    CAPTURE(from_driver);
    if (from_driver) REQUIRE(graph.native_handle() != nullptr);
    const CopyNodeInfo copied = must(graph.copy_node(copy));
    CHECK(std::tuple(copied.target, copied.source, copied.size_bytes) ==
          std::tuple(base + 16, base, 16U));
    const FillNodeInfo filled = must(graph.fill_node(fill));
    CHECK(std::tuple(filled.target, filled.width, filled.height) == std::tuple(base + 16, 4U, 1U));
    CHECK(filled.value == bytes_of_value(0x01020304U));
    CHECK(must(graph.fill_node(wide)).value == bytes_of_value(0.1));
    CHECK(must(graph.fill_node(wide)).width == 4);
    CHECK(must(graph.memory_node(scratch.node)).size_bytes == 20);
    CHECK(must(graph.memory_node(scratch.node)).address == scratch.memory.native_handle());
    CHECK(must(graph.memory_node(freeing)).address == scratch.memory.native_handle());
    const ValueNodeInfo written = must(graph.value_node(write));
    CHECK(std::tuple(written.address, written.size_bytes, written.value) ==
          std::tuple(base + 4, 4U, 7U));
    CHECK_FALSE(written.condition.has_value());
    CHECK(must(graph.value_node(wait)).condition == ValueCondition::equal);
  }
  must(graph.set_copy(copy, front, back));
  CHECK(must(graph.copy_node(copy)).target == base);
  CHECK(fails_with(graph.copy_node(fill), Errc::invalid_argument, "fill, not copy"));
  CHECK(fails_with(graph.event(GraphNode()), Errc::invalid_argument, "no graph"));
}

TEST_CASE_FIXTURE(Rig, "a node's kernel, event and callback can be used again") {
  int calls = 0;
  const GraphNode launch = add_step(graph, {}, 1);
  const GraphNode host = must(graph.add_host_callback({launch}, [&] { ++calls; }));
  const GraphNode record = must(graph.add_event_record({host}, must(Event::create(device))));
  drop(library);
  const LibraryKernel kernel = must(graph.kernel(launch));
  const NodeCallback callback = must(graph.host_callback(host));
  const Event event = must(graph.event(record));
  Graph second = must(Graph::create(device));
  must(second.add_host_callback({must(kernel.add_to_graph(second, {}, one, state, 2U))}, callback));
  drop(graph);
  CHECK(run(second) == 2);
  must(callback());
  CHECK(calls == 2);
  CHECK(must(event.is_done()));
  drop(second);
  CHECK(fails_with(kernel.launch(stream, one, state, 1U), Errc::expired));
}

TEST_CASE_FIXTURE(Rig, "a child graph can be taken out, changed and put back") {
  Graph child = must(Graph::create(device));
  must(step_buffer.add_to_graph(child, {add_step(child, {}, 1)}, one, state, word(2)));
  const GraphNode node = must(graph.add_child_graph({}, child));
  drop(child);
  drop(library);
  Graph copy = must(graph.child_graph(node));
  const GraphNode first = must(copy.find_kernel_nodes("step_scalar")).at(0);
  must(copy.set_arg(first, 1, 3U));
  CHECK(run(graph) == steps({1, 2}));
  must(graph.set_child_graph(node, copy));
  CHECK(run(graph) == steps({3, 2}));

  Graph third = must(Graph::create(device));
  must(must(copy.kernel(first)).add_to_graph(third, {}, one, state, 4U));
  drop(graph);
  drop(copy);
  must(collect());
  CHECK(run(third) == 4);
}

TEST_CASE_FIXTURE(Rig, "the copy of a child knows each node, and lets a replaced buffer go") {
  // The nodes run in another order than that of their making, and one has taken a removed one's
  // index.
  Graph child = must(Graph::create(device));
  const GraphNode removed = add_step(child, {}, 9);
  const GraphNode last = add_step(child, {}, 3);
  const GraphNode middle = must(step_buffer.add_to_graph(child, {}, one, state, word(2)));
  must(child.remove_node(removed));
  must(child.add_fill({}, must(Buffer<double>::allocate(stream, 2)), 0.1));
  must(child.add_edge(add_step(child, {}, 1), middle));
  must(child.add_edge(middle, last));
  const GraphNode node = must(graph.add_child_graph({}, child));
  drop(child);
  const std::size_t before = buffers();
  for (unsigned value = 4; value < 8; ++value) {
    Graph copy = must(graph.child_graph(node));
    const Nodes nodes = must(copy.nodes());
    REQUIRE(nodes.size() == 4);
    CHECK(must(copy.kind(nodes[2])) == NodeKind::fill);
    must(copy.set_arg(nodes[1], 1, word(value)));
    must(copy.set_arg(nodes[3], 1, value + 10));
    must(graph.set_child_graph(node, copy));
    CHECK(run(graph) == steps({value + 10, value, 3}));
  }
  CHECK(buffers() == before);
  REQUIRE(graph.native_handle() != nullptr);
  CHECK(run(must(graph.child_graph(node))) == steps({17, 7, 3}));
}

TEST_CASE_FIXTURE(Rig, "a conditional node gives its condition and its bodies themselves") {
  const GraphCondition condition = must(graph.create_condition(1));
  const GraphNode node = must(graph.add_if({}, condition)).node;
  const GraphNode loop = must(graph.add_while({node}, must(graph.create_condition(0)))).node;
  ConditionalNodeInfo info = must(graph.conditional_node(node));
  CHECK(info.kind == ConditionalKind::if_else);
  CHECK(info.condition.handle == condition.handle);
  CHECK(must(graph.conditional_node(loop)).kind == ConditionalKind::while_loop);
  REQUIRE(info.bodies.size() == 1);
  add_step(info.bodies[0], {}, 5);
  CHECK(run(graph) == 5);
}

TEST_CASE_FIXTURE(Rig, "other code's nodes tell their addresses, but lend nothing") {
  const auto event = must(Event::create(device));
  auto capture = must(GraphCapture::begin(stream));
  const auto last_after = [&](auto call) {
    must(stream.enqueue(call));
    return must(capture.last_node());
  };
  const CUdeviceptr address = state.native_handle();
  const GraphNode fill =
      last_after([&](CUstream on) { return raw().MemsetD8Async(address, 3, 2, on); });
  const GraphNode copy =
      last_after([&](CUstream on) { return raw().MemcpyAsync(address + 2, address, 2, on); });
  const GraphNode record = last_after([&](CUstream on) {
    return raw().EventRecordWithFlags(event.native_handle(), on, CU_EVENT_RECORD_EXTERNAL);
  });
  const Graph captured = must(capture.end());
  CHECK(must(captured.fill_node(fill)).value == std::vector{std::byte{3}});
  CHECK(must(captured.copy_node(copy)).target == address + 2);
  CHECK(fails_with(captured.event(record), Errc::not_supported, "other code"));
}

TEST_CASE_FIXTURE(Rig, "set_config keeps a node's kernel and arguments") {
  const auto code = must(Library::load_file(device, test::kernel_path("chains.fatbin")));
  const auto kernel = must(code.kernel("step_all"));
  const GraphNode node =
      must(kernel.add_to_graph(graph, {}, one, state, 1U, word(2), kernels::Fields{}));
  const LaunchConfig next{.grid = 3, .block = 4, .shared_bytes = 50'000};
  check_update([&](UpdatableGraph& target) { return target.set_config(node, next); },
               steps({1, 2, 0, 0, 0, 0, 0, 1, 1, 1, 1}), steps({1, 2, 0, 0, 0, 0, 0, 3, 1, 1, 4}));
  CHECK(fails_with(graph.set_config(node, {.block = 2048}), Errc::out_of_range, "set_config",
                   "step_all"));
  CHECK(must(graph.kernel_node(node)).config == next);
}

TEST_CASE_FIXTURE(Rig, "a launch's cluster scheduling policy reaches its node") {
  SKIP_UNLESS(has_clusters(), "needs clusters");
  const auto policy_of = [&](const Graph& source, GraphNode node) {
    const test::RawContext context;
    CUlaunchAttributeValue value{};
    must(raw().GraphKernelNodeGetAttribute(must(source.native_node(node)),
                                           CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
                                           &value));
    return value.clusterSchedulingPolicyPreference;
  };
  LaunchConfig config{.cluster = 2,
                      .cluster_scheduling_policy_preference = ClusterSchedulingPolicy::spread};
  auto capture = must(GraphCapture::begin(stream));
  must(step.launch(stream, config, state, 1U));
  const GraphNode node = must(capture.last_node());
  Graph captured = must(capture.end());
  auto executable = must(captured.instantiate());
  CHECK(policy_of(captured, node) == CU_CLUSTER_SCHEDULING_POLICY_SPREAD);
  config.cluster_scheduling_policy_preference = ClusterSchedulingPolicy::load_balancing;
  must(captured.set_config(node, config));
  CHECK(policy_of(captured, node) == CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING);
  CHECK(fails_with(executable.set_config(node, config), Errc::update_refused, "scheduling"));
  CHECK(run(captured) == 1);
  config.cluster_scheduling_policy_preference = test::not_an_enumerator<ClusterSchedulingPolicy>();
  CHECK(fails_with(step.launch(stream, config, state, 1U), Errc::invalid_argument, "99"));
}

TEST_SUITE_END();

}  // namespace graph_test
