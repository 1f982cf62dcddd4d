#include "job.hpp"

namespace bench {
namespace {

template <class Params>
void describe_one_thread(Params& params, CUfunction function, void** arguments) {
  params.func = function;
  params.gridDimX = params.gridDimY = params.gridDimZ = 1;
  params.blockDimX = params.blockDimY = params.blockDimZ = 1;
  params.kernelParams = arguments;
}

}  // namespace

RawJob::RawJob(SharedJob job)
    : job_(std::move(job)),
      library_(load_library(job_->path)),
      stream_(create_stream()),
      function_(resolve(find_kernel(library_, job_->name))),
      total_(job_->total.native_handle()) {
  for (const auto& input : job_->inputs) inputs_.push_back(input.native_handle());
  describe_one_thread(params_, function_, arguments_.data());
}

RawJob::~RawJob() { driver.StreamSynchronize(stream()); }

Owned<CUgraph> RawJob::build_chain(std::vector<CUgraphNode>& nodes, void* argument) {
  CUgraph created = nullptr;
  must(driver.GraphCreate(&created, 0));
  Owned<CUgraph> graph(created, driver.GraphDestroy);

  arguments_[1] = argument;
  CUgraphNodeParams params{};
  params.type = CU_GRAPH_NODE_TYPE_KERNEL;
  describe_one_thread(params.kernel, function_, arguments_.data());
  const CUgraphNode* previous = nullptr;
  for (CUgraphNode& node : nodes) {
    must(driver.GraphAddNode(&node, created, previous, nullptr, previous ? 1 : 0, &params));
    previous = &node;
  }
  return graph;
}

unsigned RawJob::read_total() const {
  unsigned total = 0;
  must(driver.MemcpyAsync(reinterpret_cast<CUdeviceptr>(&total), total_, sizeof total, stream()));
  must(driver.StreamSynchronize(stream()));
  return total;
}

}  // namespace bench
