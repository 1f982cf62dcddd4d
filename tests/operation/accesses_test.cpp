// Every way to make or change a node leaves it the same accesses.

#include "graph/rig.hpp"
#include "graph/updatable.hpp"

namespace {

using namespace graph_test;

struct Touch {
  CUdeviceptr address;
  std::size_t bytes;
  bool writes;

  friend bool operator==(const Touch&, const Touch&) = default;
};
using Touches = std::vector<Touch>;

template <class T>
Touch touch(const BufferSlice<T>& slice, bool writes) {
  return {slice.native_handle(), slice.size() * sizeof(T), writes};
}

Touches touches(const UpdatableGraph& graph, GraphNode node) {
  detail::Updatable& state = *must(detail::state_of(graph));
  Touches all;
  for (const auto& access : must(state.read(detail::Access::state(node).index))->accesses) {
    CHECK(detail::resource_of(access).addresses().contains(access.address));
    all.push_back({access.address, access.size, access.writes});
  }
  return all;
}

struct Slices : Rig {
  /// Checks the node that `add` makes, the one that `queue` makes in a capture, and the first again
  /// in a clone and an executable.
  template <class Add, class Queue>
  void check_made(Add add, Queue queue, const Touches& expected) {
    const GraphNode added = must(add());
    CHECK(touches(graph, added) == expected);
    const Graph clone = must(graph.clone());
    CHECK(touches(clone, must(clone.find_in_clone(added))) == expected);
    CHECK(touches(must(graph.instantiate()), added) == expected);

    auto capture = must(GraphCapture::begin(stream));
    must(queue());
    const GraphNode captured = must(capture.last_node());
    CHECK(touches(must(capture.end()), captured) == expected);
  }

  /// Checks what `change` makes of a node, in each kind of executable and in the graph.
  template <class Change>
  void check_changed(GraphNode node, Change change, const Touches& expected) {
    for (const bool exposed : {false, true}) {
      auto executable = must(graph.instantiate());
      if (exposed) executable.native_handle();
      must(change(executable));
      CHECK(touches(executable, node) == expected);
    }
    auto updated = must(graph.instantiate());
    must(change(graph));
    CHECK(touches(graph, node) == expected);
    must(updated.update(graph));
    CHECK(touches(updated, node) == expected);
  }

  Buffer<unsigned> whole = must(Buffer<unsigned>::allocate(stream, 16));
  BufferSlice<unsigned> head = must(whole.slice(0, 3));
  BufferSlice<unsigned> middle = must(whole.slice(4, 3));
  BufferSlice<unsigned> tail = must(whole.slice(11, 5));
  BufferSlice<const unsigned> constant = tail;
};

}  // namespace

TEST_SUITE("operation") {
  TEST_CASE_FIXTURE(Slices, "a launch writes its slices, and reads those that are const") {
    check_made([&] { return step_buffer.add_to_graph(graph, {}, one, head, constant); },
               [&] { return step_buffer.launch(stream, one, head, constant); },
               {touch(head, true), touch(tail, false)});
  }

  TEST_CASE_FIXTURE(Slices, "a parameter that is known to point to const is only read") {
    // The name of an extern "C" kernel does not tell.
    const GraphNode unknown = must(step_buffer.add_to_graph(graph, {}, one, head, tail));
    CHECK(touches(graph, unknown) == Touches{touch(head, true), touch(tail, true)});

    const auto names = must(Library::load_file(device, test::kernel_path("names.fatbin")));
    const auto x = must(head.as<float>());
    const auto y = must(tail.as<float>());
    const auto add_value = must(names.kernel("add_value"));
    const GraphNode known = must(add_value.add_to_graph(graph, {}, one, 3, 1.0F, x, y));
    CHECK(touches(graph, known) == Touches{touch(x, false), touch(y, true)});
  }

  TEST_CASE_FIXTURE(Slices, "a copy writes its target and reads its source") {
    check_made([&] { return graph.add_copy({}, head, middle); },
               [&] { return head.copy_from(stream, middle); },
               {touch(head, true), touch(middle, false)});
  }

  TEST_CASE_FIXTURE(Slices, "a fill writes its target") {
    check_made([&] { return graph.add_fill({}, tail, 7U); }, [&] { return tail.fill(stream, 7U); },
               {touch(tail, true)});
  }

  TEST_CASE_FIXTURE(Slices, "an update replaces an access's range and constness") {
    const GraphNode node = must(step_buffer.add_to_graph(graph, {}, one, head, middle));
    check_changed(node, [&](UpdatableGraph& target) { return target.set_arg(node, 1, tail); },
                  {touch(head, true), touch(tail, true)});
    check_changed(node, [&](UpdatableGraph& target) { return target.set_arg(node, 1, constant); },
                  {touch(head, true), touch(tail, false)});
    // The address stays, and only the length changes.
    check_changed(node, [&](UpdatableGraph& target) { return target.set_arg(node, 0, whole); },
                  {touch(whole, true), touch(tail, false)});
    check_changed(node, [&](UpdatableGraph& target) { return target.set_arg(node, 1, nullptr); },
                  {touch(whole, true)});
    check_changed(node,
                  [&](UpdatableGraph& target) {
                    return step_buffer.set_graph_node_params(target, node, one, middle, constant);
                  },
                  {touch(middle, true), touch(tail, false)});
  }

  TEST_CASE_FIXTURE(Slices, "set_copy and set_fill replace their nodes' accesses") {
    const GraphNode copy = must(graph.add_copy({}, head, middle));
    const GraphNode fill = must(graph.add_fill({copy}, head, 7U));
    check_changed(copy, [&](UpdatableGraph& target) { return target.set_copy(copy, middle, head); },
                  {touch(middle, true), touch(head, false)});
    check_changed(fill, [&](UpdatableGraph& target) { return target.set_fill(fill, middle, 8U); },
                  {touch(middle, true)});
  }

  TEST_CASE_FIXTURE(Slices, "a child graph has each access of its nodes once") {
    Graph child = must(Graph::create(device));
    for (int i = 0; i < 3; ++i) must(step_buffer.add_to_graph(child, {}, one, head, constant));
    const GraphNode node = must(graph.add_child_graph({}, child));
    CHECK(touches(graph, node) == Touches{touch(head, true), touch(tail, false)});
  }
}
