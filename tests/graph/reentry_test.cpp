// A call may release a user's object, whose destructor may assign to the handles of that very call.
#include "graph/rig.hpp"

namespace {

using namespace graph_test;

/// An object whose destructor calls `action`.
std::shared_ptr<void> on_destruction(std::function<void()> action) {
  return {nullptr, [action = std::move(action)](void* /*null*/) { action(); }};
}

struct Reentry : Rig {
  /// Has the next call that serves the drops run `action`.
  void in_next_call(std::function<void()> action) {
    must(other.launch_host_callback([token = on_destruction([this, action = std::move(action)] {
                                       ++calls;
                                       action();
                                     })] {}));
    test::driver().finish_work();
    REQUIRE(calls == 0);
  }

  int calls = 0;
  GraphNode node = add_step(graph, {}, 1);
  ExecutableGraph executable = must(graph.instantiate());
};

}  // namespace

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(Reentry, "a destructor can replace the stream of the call that runs it") {
    SIMULATED_ONLY();
    Stream replaced = must(Stream::create(device));
    const auto wide = must(Buffer<double>::allocate(stream, 4));
    in_next_call([&] { replaced = must(Stream::create(device)); });
    SUBCASE("an allocation") { must(Buffer<int>::allocate(replaced, 1)); }
    SUBCASE("a callback") {
      must(replaced.launch_host_callback([] {}));
    }
    SUBCASE("a keep-alive") { must(replaced.keep_alive(state)); }
    SUBCASE("a wide fill") { must(wide.fill(replaced, 0.1)); }
    SUBCASE("a capture") { must(must(GraphCapture::begin(replaced)).end()); }
    SUBCASE("a sync") { must(replaced.sync()); }
    CHECK(calls == 1);
    CHECK(succeeds(replaced.sync()));
  }

  TEST_CASE_FIXTURE(Reentry, "a destructor can replace the stream of a call that makes room") {
    SIMULATED_ONLY();
    Stream replaced = must(Stream::create(device));
    in_next_call([&] { replaced = must(Stream::create(device)); });
    test::driver().fail_call("cuLaunchKernel", CUDA_ERROR_OUT_OF_MEMORY);
    must(step.launch(replaced, one, state, 5U));
    CHECK(calls == 1);
    must(replaced.sync());
    CHECK(take() == 5);
  }

  TEST_CASE_FIXTURE(Reentry, "a destructor can replace the executable or graph of a call") {
    SIMULATED_ONLY();
    const Graph longer = chain({2, 3});
    SUBCASE("update") {
      const Graph same = chain({4});
      in_next_call([&] { executable = must(graph.instantiate()); });
      must(executable.update(same));
      CHECK(run(executable) == 4);
    }
    SUBCASE("update_or_reinstantiate") {
      in_next_call([&] { must(executable.update_or_reinstantiate(longer)); });
      must(executable.update_or_reinstantiate(longer));
      CHECK(run(executable) == steps({2, 3}));
    }
    SUBCASE("instantiate") {
      in_next_call([&] { graph = chain({6}); });
      CHECK(run(graph) == 6);
    }
    CHECK(calls == 1);
  }

  TEST_CASE_FIXTURE(Reentry, "the destructor of a replaced argument can replace its executable") {
    const auto token = [&] {
      return on_destruction([&] {
        ++calls;
        executable = must(chain({7}).instantiate());
      });
    };
    must(executable.set_arg(node, 0, unsafe::pointer(state.native_handle(), token())));
    SUBCASE("by a buffer") { must(executable.set_arg(node, 0, state)); }
    SUBCASE("by null") { must(executable.set_arg(node, 0, nullptr)); }
    SUBCASE("by a launch") { must(step.set_graph_node_params(executable, node, one, state, 2U)); }
    must(collect());
    CHECK(calls == 1);
    CHECK(run(executable) == 7);
  }
}
