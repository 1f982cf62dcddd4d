// Addresses inside the arguments of nodes and updates, and `uses`.
#include "operation/pointers.hpp"

using namespace safecu;
using kernels::Job;
using test::drop;
using test::must;
using test::one_thread;
using test::Pointers;

namespace {

/// Runs `check(target, node, run)` on a graph and on each kind of executable of it.
template <class Add, class Check>
void on_each_target(const Pointers& rig, Add add, Check check) {
  for (const std::string_view kind : {"graph", "exposed graph", "plain", "batched", "exposed"}) {
    INFO(kind);
    Graph graph = must(Graph::create(rig.device));
    const GraphNode node = must(add(graph));
    if (kind == "exposed graph") graph.native_handle();
    if (kind.ends_with("graph")) {
      check(graph, node, [&] {
        auto executable = must(graph.instantiate());
        return rig.run(executable);
      });
      continue;
    }
    auto executable = must(graph.instantiate({.batch_updates = kind == "batched"}));
    if (kind == "exposed") executable.native_handle();
    check(executable, node, [&] { return rig.run(executable); });
  }
}

/// An exposed graph lets go on the driver's thread.
bool is_released(const void* address) {
  for (int tries = 0; tries < 1000 && Pointers::held(address); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return !Pointers::held(address);
}

}  // namespace

TEST_SUITE("graph") {
  TEST_CASE_FIXTURE(Pointers, "a node keeps what its arguments point into, however it was made") {
    auto value = word(5);
    const unsigned* address = value.data();
    const Job first{state.data(), state.data()};
    const Job second{state.data(), address};
    Graph graph = must(Graph::create(device));
    // The second launch of a kernel takes the fast path.
    SUBCASE("added") { must(job.add_to_graph(graph, {}, one_thread, second)); }
    SUBCASE("added second") {
      must(job.add_to_graph(graph, {must(job.add_to_graph(graph, {}, one_thread, first))},
                            one_thread, second));
    }
    SUBCASE("captured") {
      auto capture = must(GraphCapture::begin(stream));
      SUBCASE("first") {}
      SUBCASE("second") { must(job.launch(stream, one_thread, first)); }
      must(job.launch(stream, one_thread, second));
      drop(value);
      graph = must(capture.end());
    }
    SUBCASE("in a child of a clone") {
      Graph child = must(Graph::create(device));
      must(job.add_to_graph(child, {}, one_thread, second));
      must(graph.add_child_graph({}, must(child.clone())));
    }
    drop(value);
    auto executable = must(graph.instantiate());
    drop(graph);
    CHECK(held(address));
    CHECK(run(executable) == 5);
    drop(executable);
    CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers, "every update holds the new buffer and lets the old one go") {
    using Set = std::function<Result<void>(UpdatableGraph&, GraphNode, const Buffer<unsigned>&)>;
    const auto as_integer = [](const Buffer<unsigned>& value) -> std::uint64_t {
      return value.native_handle();
    };
    const std::vector<Set> sets{
        [&](auto& to, auto node, auto& value) {
          return to.set_arg(node, 0, Job{state.data(), value.data()});
        },
        [&](auto& to, auto node, auto& value) { return to.set_arg(node, 0, &Job::value, value); },
        [&](auto& to, auto node, auto& value) {
          return to.set_arg_at(node, 0, 8, as_integer(value));
        },
        [&](auto& to, auto node, auto& value) {
          return to.set_arg(node, 0, &Job::value, unsafe::pointer(value.data()));
        },
        [&](auto& to, auto node, auto& value) {
          return to.set_arg(node, 0, uses(Job{state.data(), value.data()}, value.as_const()));
        },
        [&](auto& to, auto node, auto& value) {
          return job.set_graph_node_params(to, node, one_thread, Job{state.data(), value.data()});
        },
        [&](auto& to, auto node, auto& value) {
          must(to.set_arg_at(node, 0, 8, static_cast<std::uint32_t>(as_integer(value))));
          return to.set_arg_at(node, 0, 12, static_cast<std::uint32_t>(as_integer(value) >> 32));
        }};
    const auto add = [&](Graph& graph) {
      return job.add_to_graph(graph, {}, one_thread, Job{state.data(), state.data()});
    };
    on_each_target(*this, add, [&](UpdatableGraph& target, GraphNode node, auto run_it) {
      const unsigned* old = nullptr;
      for (std::size_t turn = 0; turn < 2 * sets.size() * sets.size(); ++turn) {
        const std::size_t pair = turn / 2;  // Each way comes after each other.
        auto value = word(static_cast<unsigned>(turn));
        const unsigned* address = value.data();
        must(sets[turn % 2 == 0 ? pair / sets.size() : pair % sets.size()](target, node, value));
        drop(value);
        INFO("turn ", turn);
        REQUIRE(held(address));
        // A `uses` of the whole argument stays while only a field changes.
        if (turn % 2 == 1 && pair / sets.size() != 4) CHECK(is_released(old));
        CHECK(run_it() == turn);
        old = address;
      }
    });
  }

  TEST_CASE_FIXTURE(Pointers, "the inline set_arg notices an address, and one that goes") {
    Graph graph = must(Graph::create(device));
    const GraphNode node =
        must(kernel("step_buffer").add_to_graph(graph, {}, one_thread, state, std::uint64_t{0}));
    auto executable = must(graph.instantiate());
    auto value = word(5);
    const unsigned* address = value.data();
    SUBCASE("an integer") {
      must(executable.set_arg(node, 1, std::uint64_t{value.native_handle()}));
    }
    SUBCASE("a pointer with a keep-alive") {
      must(executable.set_arg(node, 1, unsafe::pointer(value.data(), std::make_shared<int>())));
    }
    drop(value);
    CHECK(held(address));
    CHECK(run(executable) == 5);
    must(executable.set_arg(node, 1, state));
    CHECK_FALSE(held(address));
  }

  TEST_CASE_FIXTURE(Pointers, "what uses names is replaced with its argument, and only with that") {
    const auto table = buffer(std::vector<const unsigned*>(1));
    const auto add = [&](Graph& graph) {
      return blocks.add_to_graph(graph, {}, one_thread, state, table, 1);
    };
    on_each_target(*this, add, [&](UpdatableGraph& target, GraphNode node, auto run_it) {
      const auto give = [&](unsigned value) {
        std::vector<Buffer<unsigned>> pages;
        const unsigned* address = pages.emplace_back(word(value)).data();
        must(table.copy_from(stream, std::vector{address}));
        must(target.set_arg(node, 1, uses(table, pages)));
        return address;
      };
      const unsigned* const one = give(1);
      must(target.set_arg(node, 0, state));
      must(target.set_arg(node, 2, 1));
      CHECK(held(one));
      CHECK(run_it() == 1);
      const unsigned* const two = give(2);
      CHECK(is_released(one));
      CHECK(run_it() == 2);
      must(target.set_arg(node, 1, table));
      CHECK(is_released(two));
    });
  }

  TEST_CASE_FIXTURE(
      Pointers, "a struct's uses outlasts changes to its fields, and a field's its neighbours'") {
    const auto add = [&](Graph& graph) { return job.add_to_graph(graph, {}, one_thread, Job{}); };
    on_each_target(*this, add, [&](UpdatableGraph& target, GraphNode node, auto /*run*/) {
      auto of_struct = word(1);
      auto of_field = word(2);
      const unsigned* const struct_address = of_struct.data();
      const unsigned* const field_address = of_field.data();
      must(target.set_arg(node, 0, uses(Job{}, of_struct)));
      must(target.set_arg(node, 0, &Job::state, uses(state, of_field)));
      drop(of_struct);
      drop(of_field);
      must(target.set_arg(node, 0, &Job::value, state));
      CHECK(held(struct_address));
      must(target.set_arg(node, 0, Job{state.data(), nullptr}));
      CHECK(is_released(struct_address));
      CHECK(held(field_address));
      must(target.set_arg(node, 0, &Job::state, state));
      CHECK(is_released(field_address));
    });
  }

  TEST_CASE_FIXTURE(Pointers,
                    "an executable follows the allocation of a buffer that an update points into") {
    Graph graph = must(Graph::create(device));
    const GraphNode node =
        must(job.add_to_graph(graph, {}, one_thread, Job{state.data(), state.data()}));
    auto executable = must(graph.instantiate());
    must(executable.launch(other));
    must(other.sync());
    const test::Latch latch(stream.native_handle());
    const auto fresh = must(Buffer<unsigned>::allocate(stream, 1));
    must(executable.set_arg(node, 0, Job{fresh.data(), state.data()}));
    must(executable.launch(other));
    if (test::simulated()) test::driver().finish_work();
    CHECK_FALSE(must(other.is_done()));
  }

  TEST_CASE_FIXTURE(Pointers, "memory that is borrowed anew at each step is held once") {
    const test::RawContext context;
    CUdeviceptr memory = 0;
    must(test::raw().MemAlloc(&memory, 256));
    auto* const address = reinterpret_cast<unsigned*>(memory);
    {
      const auto whole = must(unsafe::borrow_memory(device, address, 64));
      Graph graph = must(Graph::create(device));
      const GraphNode node = must(job.add_to_graph(graph, {}, one_thread, Job{}));
      auto executable = must(graph.instantiate());
      const auto owners = std::make_shared<int>();
      for (int step = 0; step < 20; ++step) {
        must(executable.set_arg(
            node, 0, Job{must(unsafe::borrow_memory(device, address, 4, owners)).data(), nullptr}));
        must(collect());
        CHECK(owners.use_count() == 2);
      }
    }
    must(collect());
    must(test::raw().MemFree(memory));
  }

  TEST_CASE_FIXTURE(Pointers, "updates of structs and of uses allocate nothing") {
    const auto values = std::to_array({word(1), word(2)});
    const auto add = [&](Graph& graph) { return job.add_to_graph(graph, {}, one_thread, Job{}); };
    Graph graph = must(Graph::create(device));
    const GraphNode node = must(add(graph));
    auto executable = must(graph.instantiate());
    const auto round = [&] {
      for (const Buffer<unsigned>& value : values) {
        must(executable.set_arg(node, 0, Job{state.data(), value.data()}));
        must(executable.set_arg(node, 0,
                                uses(Job{state.data(), value.data()}, value.as_const(), state)));
        must(job.set_graph_node_params(executable, node, one_thread,
                                       Job{state.data(), value.data()}));
        must(executable.launch(stream));
      }
    };
    round();
    round();
    const test::AllocationCounter allocations;
    round();
    const auto count = allocations.count();
    CHECK(count == 0);
  }
}
