// What a contender needs to run one of the accumulating kernels. Each has a stream and a copy of
// the kernel of its own, so that none finds them warmed by another. Those of a comparison share
// their memory, because the GPU reaches some addresses sooner than others: on an H200, the place of
// the total alone moves the time of a chain by up to 16%.
#pragma once

#include <array>

#include "comparison.hpp"
#include "raw.hpp"

namespace bench {

/// The device memory of a comparison.
struct Cells {
  static constexpr unsigned input_count = 16;

  static std::shared_ptr<const Cells> create(const cu::Device& device);

  cu::Buffer<unsigned> total;
  std::vector<cu::Buffer<unsigned>> inputs;  ///< Buffer `i` holds `i`.
};

using SharedCells = std::shared_ptr<const Cells>;

/// For one of safecu's contenders.
struct Job {
  static constexpr cu::LaunchConfig one_thread{.grid = 1, .block = 1};

  Job(const Setting& setting, const char* kernel_name, SharedCells shared);

  /// A chain of `nodes.size()` launches with the total and `argument`, whose nodes it writes there.
  template <class Argument>
  cu::Graph build_chain(std::vector<cu::GraphNode>& nodes, const Argument& argument) const {
    cu::Graph graph = unwrap(cu::Graph::create(device));
    std::span<const cu::GraphNode> previous;
    for (cu::GraphNode& node : nodes) {
      node = unwrap(kernel.add_to_graph(graph, previous, one_thread, cells->total, argument));
      previous = {&node, 1};
    }
    return graph;
  }

  unsigned read_total() const { return unwrap(cells->total.to_vector(stream)).front(); }

  SharedCells cells;
  cu::Device device;
  cu::Stream stream;
  cu::Library library;
  cu::LibraryKernel kernel;
};

/// For a baseline.
class RawJob {
 public:
  RawJob(const Setting& setting, const char* kernel_name, SharedCells cells);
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

  /// Launches the kernel with those alone.
  void launch_with(void** arguments) {
    must(driver.LaunchKernel(function_, 1, 1, 1, 1, 1, 1, 0, stream(), arguments, nullptr));
  }

  /// Sets a node to the total and `*argument`.
  void update(CUgraphExec executable, CUgraphNode node, void* argument) {
    arguments_[1] = argument;
    must(driver.GraphExecKernelNodeSetParams(executable, node, &params_));
  }

  /// A chain of `nodes.size()` such launches, whose nodes it writes there.
  Owned<CUgraph> build_chain(std::vector<CUgraphNode>& nodes, void* argument);

  unsigned read_total() const;

 private:
  SharedCells cells_;
  Owned<CUlibrary> library_;
  Owned<CUstream> stream_;
  CUfunction function_;
  CUdeviceptr total_;
  std::vector<CUdeviceptr> inputs_;
  std::array<void*, 2> arguments_{&total_, nullptr};
  CUDA_KERNEL_NODE_PARAMS params_{};
};

}  // namespace bench
