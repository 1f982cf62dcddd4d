#include "graph/rig.hpp"

#include <chrono>
#include <numeric>
#include <thread>

namespace graph_test {

unsigned steps(const Words& values) {
  return std::accumulate(values.begin(), values.end(), 0U, kernels::step);
}

bool eventually(const std::function<bool()>& condition) {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    must(collect());
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

void invalidate(const Stream& stream) {
  const test::RawContext context;
  CHECK(raw().StreamQuery(stream.native_handle()) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

Rig::Rig(int ordinal)
    : device(test::open_device(ordinal)),
      stream(must(Stream::create(device))),
      other(must(Stream::create(device))),
      library(must(Library::load_file(device, test::kernel_path("basic.fatbin")))),
      step(must(library.kernel("step_scalar"))),
      step_buffer(must(library.kernel("step_buffer"))),
      step_grid(must(library.kernel("step_grid"))),
      spin(must(library.kernel("spin"))),
      state(word(0)),
      graph(must(Graph::create(device))) {}

Buffer<unsigned> Rig::word(unsigned value) const {
  auto buffer = must(Buffer<unsigned>::allocate(stream, 1));
  must(buffer.fill(stream, value));
  must(stream.sync());
  return buffer;
}

unsigned Rig::take() const {
  const unsigned value = must(state.to_vector(stream)).front();
  must(state.fill(stream, 0));
  must(stream.sync());
  return value;
}

unsigned Rig::run(ExecutableGraph& executable) const {
  must(executable.launch(stream));
  return take();
}

unsigned Rig::run(const Graph& source) const {
  auto executable = must(source.instantiate());
  return run(executable);
}

GraphNode Rig::add_step(Graph& target, Dependencies dependencies, unsigned value) const {
  return must(step.add_to_graph(target, dependencies, one, state, value));
}

Nodes Rig::add_chain(Graph& target, const Words& values) const {
  Nodes nodes;
  nodes.reserve(values.size());
  for (const unsigned value : values) {
    nodes.push_back(add_step(target, std::span(nodes).last(nodes.empty() ? 0 : 1), value));
  }
  return nodes;
}

Graph Rig::chain(const Words& values) const {
  auto made = must(Graph::create(device));
  add_chain(made, values);
  return made;
}

void Rig::check_update(const std::function<Result<void>(UpdatableGraph&)>& change, unsigned before,
                       unsigned after) {
  REQUIRE(before != after);
  auto untouched = must(graph.instantiate());
  for (const bool batch : {false, true}) {
    CAPTURE(batch);
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    CHECK(run(executable) == before);
    must(change(executable));
    CHECK(run(executable) == after);
    CHECK(run(executable) == after);
  }
  CHECK(run(graph) == before);
  must(change(graph));
  CHECK(run(graph) == after);
  CHECK(run(untouched) == before);

  // That the graph holds these values already is no reason to skip them here.
  must(change(untouched));
  CHECK(run(untouched) == after);
}

std::size_t Rig::buffers() const {
  must(collect());
  return must(memory_report(device)).buffer_count;
}

Busy::Busy(const Rig& rig, const Stream& stream) {
  if (test::simulated()) {
    latch_.emplace(stream.native_handle());
  } else {
    must(rig.spin.launch(stream, one, 300U, nullptr));
  }
}

}  // namespace graph_test
