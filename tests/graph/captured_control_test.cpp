// Conditionals, child graphs and external events in a running capture.
#include <stdexcept>

#include "graph/rig.hpp"

namespace graph_test {
namespace {

struct Solver : Rig {
  /// Three rounds of a step with `value`.
  Result<void> add_loop(const Stream& on, unsigned value) const {
    const auto rounds = SAFECU_TRY(Buffer<unsigned>::allocate(on, 1));
    SAFECU_TRY(rounds.fill(on, 3));
    const GraphCondition again = SAFECU_TRY(GraphCapture::create_condition(on));
    SAFECU_TRY(set_condition.launch(on, one, again, 1U));
    return GraphCapture::add_while(on, again, [&](const Stream& loop) -> Result<void> {
      SAFECU_TRY(step.launch(loop, one, state, value));
      return count_down.launch(loop, one, again, rounds);
    });
  }

  auto stepping(unsigned value) const {
    return [this, value](const Stream& on) { return step.launch(on, one, state, value); };
  }

  /// What raw calls make of a capture that they began on `stream`, or nothing if the driver will
  /// not instantiate it.
  std::optional<unsigned> run_others_capture(const std::function<void()>& add) const {
    const test::RawContext context;
    must(raw().StreamBeginCapture(stream.native_handle(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    add();
    CUgraph theirs = nullptr;
    must(raw().StreamEndCapture(stream.native_handle(), &theirs));
    CUgraphExec executable = nullptr;
    CUDA_GRAPH_INSTANTIATE_PARAMS params{};
    const CUresult made = raw().GraphInstantiateWithParams(&executable, theirs, &params);
    must(raw().GraphDestroy(theirs));
    if (made != CUDA_SUCCESS) return std::nullopt;
    must(collect());
    must(raw().GraphLaunch(executable, stream.native_handle()));
    const unsigned result = take();
    must(raw().GraphExecDestroy(executable));
    return result;
  }

  Library steering = must(Library::load_file(device, test::kernel_path("graphs.fatbin")));
  LibraryKernel set_condition = must(steering.kernel("set_condition"));
  LibraryKernel count_down = must(steering.kernel("count_down"));
};

Result<void> give_up(const Stream& /*body*/) {
  return tl::unexpected(Status(Errc::out_of_range, "no good"));
}

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE_FIXTURE(Solver, "a loop in a running capture runs between the work before and after") {
  for (const auto mode : {CaptureMode::relaxed, CaptureMode::global}) {
    auto capture = must(GraphCapture::begin(stream, mode));
    must(step.launch(stream, one, state, 1U));
    must(add_loop(stream, 2));
    const GraphNode loop = must(capture.last_node());
    must(step.launch(stream, one, state, 3U));
    const Graph whole = must(capture.end());
    CHECK(must(whole.kind(loop)) == NodeKind::conditional);
    CHECK(must(whole.races()).empty());
    auto executable = must(whole.instantiate());
    CHECK(run(executable) == steps({1, 2, 2, 2, 3}));
    CHECK(run(executable) == steps({1, 2, 2, 2, 3}));
  }
}

TEST_CASE_FIXTURE(Solver, "a loop joins other code's capture, which then keeps what it uses") {
  const std::size_t before = buffers();
  const auto result = run_others_capture([&] {
    must(step.launch(stream, one, state, 1U));
    must(add_loop(stream, 2));
    const auto always = must(GraphCapture::create_condition(stream, 1));
    must(GraphCapture::add_if(stream, always,
                              [&](const Stream& body) { return add_loop(body, 3); }));
    must(step.launch(stream, one, state, 4U));
    CHECK(buffers() == before + 2);
  });
  CHECK(result == steps({1, 2, 2, 2, 3, 3, 3, 4}));
  CHECK(eventually([&] { return buffers() == before; }));
}

TEST_CASE_FIXTURE(Solver, "a captured if-else and switch run the body that the condition picks") {
  SKIP_UNLESS(must(driver_version()) >= 12080, "needs CUDA 12.8");
  for (const unsigned value : {0U, 1U, 2U, 3U}) {
    auto capture = must(GraphCapture::begin(stream));
    const auto condition = [&] { return must(GraphCapture::create_condition(stream, value)); };
    must(GraphCapture::add_if_else(stream, condition(), stepping(1), stepping(2)));
    must(GraphCapture::add_switch(stream, condition(), 3, [&](const Stream& on, std::size_t index) {
      must(step.launch(on, one, state, 10 + static_cast<unsigned>(index)));
    }));
    Words expected{value != 0 ? 1U : 2U};
    if (value < 3) expected.push_back(10 + value);
    CHECK(run(must(capture.end())) == steps(expected));
  }
}

TEST_CASE_FIXTURE(Solver, "loops nest, in a fork and in an existing graph, and take updates") {
  const GraphNode first = add_step(graph, {}, 1);
  auto capture = must(GraphCapture::begin(stream, graph, {first}));
  must(other.wait(stream));
  GraphNode inner;
  const auto always = must(GraphCapture::create_condition(other, 1));
  must(GraphCapture::add_if(other, always, [&](const Stream& body) {
    must(step.launch(body, one, state, 2U));
    inner = must(capture.last_node(body));
    must(add_loop(body, 3));
  }));
  must(stream.wait(other));
  must(step.launch(stream, one, state, 4U));
  must(capture.end());
  auto executable = must(graph.instantiate());
  CHECK(run(executable) == steps({1, 2, 3, 3, 3, 4}));
  must(executable.set_arg(inner, 1, 9U));
  CHECK(run(executable) == steps({1, 9, 3, 3, 3, 4}));
}

TEST_CASE_FIXTURE(Solver, "a step with a loop can be captured again for an update") {
  const auto capture_step = [&](unsigned value) {
    auto capture = must(GraphCapture::begin(stream));
    must(add_loop(stream, value));
    return must(capture.end());
  };
  auto executable = must(capture_step(1).instantiate());
  const std::optional counter = test::simulated()
                                    ? std::optional(test::CallCounter("cuStreamCreateWithPriority"))
                                    : std::nullopt;
  must(executable.update(capture_step(2)));
  CHECK(run(executable) == steps({2, 2, 2}));
  if (counter) CHECK(counter->count() == 0);
}

TEST_CASE_FIXTURE(Solver, "a buffer that a loop reads is not reused within that loop") {
  auto capture = must(GraphCapture::begin(stream, {.reuse_temporaries = true}));
  auto input = must(Buffer<unsigned>::allocate(stream, 1));
  const auto rounds = must(Buffer<unsigned>::allocate(stream, 1));
  must(input.fill(stream, 4));
  must(rounds.fill(stream, 2));
  const auto again = must(GraphCapture::create_condition(stream, 1));
  must(GraphCapture::add_while(stream, again, [&](const Stream& loop) {
    must(step_buffer.launch(loop, one, state, input));
    drop(input);
    must(must(Buffer<unsigned>::allocate(stream, 1)).fill(loop, 5));
    must(count_down.launch(loop, one, again, rounds));
  }));
  CHECK(run(must(capture.end())) == steps({4, 4}));
}

TEST_CASE_FIXTURE(Solver, "raw work in a captured body keeps the buffers that it names") {
  auto capture = must(GraphCapture::begin(stream));
  const auto always = must(GraphCapture::create_condition(stream, 1));
  must(GraphCapture::add_if(stream, always, [&](const Stream& body) {
    const auto input = must(Buffer<unsigned>::allocate(body, 1));
    must(body.enqueue(
        [](CUstream on, unsigned* word) {
          return raw().MemsetD32Async(reinterpret_cast<CUdeviceptr>(word), 7, 1, on);
        },
        input));
    must(step_buffer.launch(body, one, state, input));
  }));
  CHECK(run(must(capture.end())) == 7);
}

TEST_CASE_FIXTURE(Solver, "a capture whose body failed never runs") {
  std::function<Result<void>(const Stream&)> body;
  Errc code = Errc::invalid_state;
  std::string phrase;
  SUBCASE("it returns a failure") {
    std::tie(body, code, phrase) = std::tuple(&give_up, Errc::out_of_range, "no good");
  }
  SUBCASE("it uses the outer stream") {
    body = [&](const Stream&) { return step.launch(stream, one, state, 1U); };
    phrase = "outer stream";
  }
  SUBCASE("it leaves a fork") {
    body = [&](const Stream& on) {
      must(other.wait(on));
      return step.launch(other, one, state, 1U);
    };
    code = Errc::capture_invalidated;
  }
  SUBCASE("it queues what a body cannot hold") {
    body = [](const Stream& on) { return on.launch_host_callback([] {}); };
    code = Errc::not_supported;
  }
  const auto add = [&] {
    const auto again = must(GraphCapture::create_condition(stream, 1));
    CHECK(fails_with(GraphCapture::add_while(stream, again, body), code, "body 0", phrase));
  };
  auto capture = must(GraphCapture::begin(stream));
  add();
  CHECK(fails_with(capture.end(), Errc::capture_invalidated, "half made", phrase));
  CHECK(run_others_capture(add) == std::nullopt);
  must(step.launch(stream, one, state, 5U));
  CHECK(take() == 5);
}

TEST_CASE_FIXTURE(Solver, "an exception passes through a captured body, and spoils the capture") {
  auto capture = must(GraphCapture::begin(stream));
  const auto again = must(GraphCapture::create_condition(stream, 1));
  const auto throws = [](const Stream&) { throw std::runtime_error("no good"); };
  CHECK_THROWS_AS(static_cast<void>(GraphCapture::add_while(stream, again, throws)),
                  std::runtime_error);
  CHECK(fails_with(capture.end(), Errc::capture_invalidated, "threw"));
  CHECK_FALSE(must(stream.is_capturing()));
}

TEST_CASE_FIXTURE(Solver, "a capture outlasts its body, however that treats it") {
  auto capture = must(GraphCapture::begin(stream));
  const auto always = must(GraphCapture::create_condition(stream, 1));
  must(GraphCapture::add_if(stream, always, [&](const Stream& body) {
    CHECK(fails_with(capture.end(), Errc::invalid_state, "still being captured"));
    drop(capture);
    must(step.launch(body, one, state, 1U));
  }));
  CHECK_FALSE(must(stream.is_capturing()));
}

TEST_CASE_FIXTURE(Solver, "what is refused before its node is made leaves the capture intact") {
  const GraphCondition of_another = must(graph.create_condition());
  CHECK(fails_with(GraphCapture::create_condition(stream), Errc::invalid_state, "not capturing"));
  CHECK(fails_with(GraphCapture::add_if(stream, of_another, stepping(1)), Errc::invalid_state));
  CHECK(fails_with(GraphCapture::add_child_graph(stream, chain({1})), Errc::invalid_state));
  auto capture = must(GraphCapture::begin(stream));
  CHECK(fails_with(GraphCapture::add_if(stream, of_another, stepping(1)), Errc::invalid_argument));
  const auto always = must(GraphCapture::create_condition(stream, 1));
  must(GraphCapture::add_if(stream, always, stepping(2)));
  CHECK(fails_with(GraphCapture::add_if(stream, always, stepping(1)), Errc::invalid_argument,
                   "already"));
  CHECK(run(must(capture.end())) == 2);
  CHECK(run_others_capture([&] {
          CHECK(fails_with(GraphCapture::add_if(stream, of_another, stepping(1)),
                           Errc::invalid_argument));
          must(step.launch(stream, one, state, 3U));
        }) == 3U);
}

TEST_CASE_FIXTURE(Solver, "a child graph joins any capture in its order, with its buffers") {
  const auto add = [&] {
    auto input = must(Buffer<unsigned>::allocate(other, 1));
    Graph child = must(Graph::create(device));
    must(step_buffer.add_to_graph(child, {must(child.add_fill({}, input, 2))}, one, state, input));
    must(step.launch(stream, one, state, 1U));
    must(GraphCapture::add_child_graph(stream, child));
    must(step.launch(stream, one, state, 3U));
  };
  auto capture = must(GraphCapture::begin(stream));
  add();
  must(collect());
  CHECK(run(must(capture.end())) == steps({1, 2, 3}));
  CHECK(run_others_capture(add) == steps({1, 2, 3}));
}

TEST_CASE_FIXTURE(Solver, "external events time a part of a captured graph") {
  const auto start = must(Event::create(device, {.enable_timing = true}));
  const auto end = must(Event::create(device, {.enable_timing = true}));
  auto capture = must(GraphCapture::begin(stream));
  must(stream.record_external(start));
  const GraphNode record = must(capture.last_node());
  must(spin.launch(stream, one, 2U, nullptr));
  must(stream.record_external(end));
  const Graph whole = must(capture.end());
  CHECK(must(whole.event(record)).native_handle() == start.native_handle());
  run(whole);
  CHECK(must(end.elapsed_ms_since(start)) > 0);
}

TEST_CASE_FIXTURE(Solver, "an external wait orders each launch after another stream's work") {
  const auto ready = must(Event::create(device));
  const auto input = word(0);
  const auto produce = [&](unsigned value) {
    must(spin.launch(other, one, 20U, nullptr));
    must(input.fill(other, value));
    must(other.record_external(ready));
  };
  const auto consume = [&] {
    must(stream.wait_external(ready));
    must(step_buffer.launch(stream, one, state, input));
  };
  produce(1);
  auto capture = must(GraphCapture::begin(stream));
  CHECK(fails_with(stream.wait(ready), Errc::invalid_state, "wait_external"));
  consume();
  auto executable = must(must(capture.end()).instantiate());
  CHECK(run(executable) == 1);
  produce(2);
  CHECK(run(executable) == 2);
  produce(3);
  CHECK(run_others_capture(consume) == 3U);
  produce(4);
  consume();
  CHECK(take() == 4);
}

TEST_SUITE_END();

}  // namespace graph_test
