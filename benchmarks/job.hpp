// What safecu's contenders need to run one of the accumulating kernels. RawJob is its baseline.
#pragma once

#include "comparison.hpp"
#include "raw.hpp"

namespace bench {

struct Job {
  static constexpr cu::LaunchConfig one_thread{.grid = 1, .block = 1};

  Job(const Setting& setting, const char* name)
      : device(setting.device),
        stream(must(cu::Stream::create(device))),
        library(must(cu::Library::load_file(device, setting.kernels))),
        kernel(must(library.kernel(name))),
        total(cell(0)) {
    for (unsigned i = 0; i < RawJob::inputs; ++i) inputs.push_back(cell(i));
    must(stream.sync());
  }

  /// A chain of `nodes.size()` launches with the total and `argument`, whose nodes it writes there.
  template <class Argument>
  cu::Graph build_chain(std::vector<cu::GraphNode>& nodes, const Argument& argument) const {
    cu::Graph graph = must(cu::Graph::create(device));
    std::span<const cu::GraphNode> previous;
    for (cu::GraphNode& node : nodes) {
      node = must(kernel.add_to_graph(graph, previous, one_thread, total, argument));
      previous = {&node, 1};
    }
    return graph;
  }

  unsigned read_total() const { return must(total.to_vector(stream)).front(); }

  cu::Device device;
  cu::Stream stream;
  cu::Library library;
  cu::LibraryKernel kernel;
  cu::Buffer<unsigned> total;
  std::vector<cu::Buffer<unsigned>> inputs;  ///< Buffer `i` holds `i`.

 private:
  cu::Buffer<unsigned> cell(unsigned value) const {
    auto buffer = must(cu::Buffer<unsigned>::allocate(stream, 1));
    must(buffer.fill(stream, value));
    return buffer;
  }
};

}  // namespace bench
