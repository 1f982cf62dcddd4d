// What contenders need to run one of the accumulating kernels. Those of a comparison all use the
// memory of one Job, because the GPU reaches some addresses sooner than others: on an H200, the
// place of the total alone moves the time of a chain by up to 16%.
#pragma once

#include <array>

#include "comparison.hpp"
#include "raw.hpp"

namespace bench {

/// For safecu's contenders.
struct Job {
  static constexpr unsigned input_count = 16;
  static constexpr cu::LaunchConfig one_thread{.grid = 1, .block = 1};

  Job(const Setting& setting, const char* kernel_name)
      : path(setting.kernels),
        name(kernel_name),
        device(setting.device),
        stream(must(cu::Stream::create(device))),
        library(must(cu::Library::load_file(device, setting.kernels))),
        kernel(must(library.kernel(name))),
        total(cell(0)) {
    for (unsigned i = 0; i < input_count; ++i) inputs.push_back(cell(i));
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

  std::string path;
  const char* name;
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

using SharedJob = std::shared_ptr<const Job>;

/// For a baseline: a Job's memory, with a stream and a copy of the kernel of its own.
class RawJob {
 public:
  explicit RawJob(SharedJob job);
  RawJob(const RawJob&) = delete;
  RawJob& operator=(const RawJob&) = delete;
  ~RawJob();

  CUstream stream() const { return stream_.get(); }
  CUdeviceptr input(unsigned index) const { return inputs_[index]; }

  /// Launches the kernel with the total and `*argument`.
  void launch(void* argument) {
    std::array<void*, 2> arguments{&total_, argument};
    must(driver.LaunchKernel(function_, 1, 1, 1, 1, 1, 1, 0, stream(), arguments.data(), nullptr));
  }

  /// Sets a node to the same.
  void update(CUgraphExec executable, CUgraphNode node, void* argument) {
    arguments_[1] = argument;
    must(driver.GraphExecKernelNodeSetParams(executable, node, &params_));
  }

  /// A chain of `nodes.size()` such launches, whose nodes it writes there.
  Owned<CUgraph> build_chain(std::vector<CUgraphNode>& nodes, void* argument);

  unsigned read_total() const;

 private:
  SharedJob job_;
  Owned<CUlibrary> library_;
  Owned<CUstream> stream_;
  CUfunction function_;
  CUdeviceptr total_;
  std::vector<CUdeviceptr> inputs_;
  std::array<void*, 2> arguments_{&total_, nullptr};
  CUDA_KERNEL_NODE_PARAMS params_{};
};

}  // namespace bench
