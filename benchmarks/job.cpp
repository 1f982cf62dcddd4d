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

SharedCells Cells::create(const cu::Device& device) {
  const cu::Stream stream = unwrap(cu::Stream::create(device));
  const auto cell = [&](unsigned value) {
    auto buffer = unwrap(cu::Buffer<unsigned>::allocate(stream, 1));
    unwrap(buffer.fill(stream, value));
    return buffer;
  };
  Cells cells{.total = cell(0), .inputs = {}};
  for (unsigned i = 0; i < input_count; ++i) cells.inputs.push_back(cell(i));
  unwrap(stream.sync());
  return std::make_shared<const Cells>(std::move(cells));
}

Job::Job(const Setting& setting, const char* kernel_name, SharedCells shared)
    : cells(std::move(shared)),
      device(setting.device),
      stream(unwrap(cu::Stream::create(device))),
      library(unwrap(cu::Library::load_file(device, setting.kernels))),
      kernel(unwrap(library.kernel(kernel_name))) {}

RawJob::RawJob(const Setting& setting, const char* kernel_name, SharedCells cells)
    : cells_(std::move(cells)),
      library_(load_library(setting.kernels)),
      stream_(create_stream()),
      function_(resolve(find_kernel(library_, kernel_name))),
      total_(cells_->total.native_handle()) {
  for (const auto& input : cells_->inputs) inputs_.push_back(input.native_handle());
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
