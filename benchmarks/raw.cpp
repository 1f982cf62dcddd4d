#include "raw.hpp"

#include <dlfcn.h>

#include <numeric>
#include <stdexcept>

#include "test_driver/controls.hpp"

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

Driver driver;

bool load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto find =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
#define SAFECU_ENTRY_POINT(name, version) \
  find("cu" #name, reinterpret_cast<void**>(&driver.name), version, 0, nullptr);
#include "driver/entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
  return dlsym(library, test_driver::controls_symbol) != nullptr;
}

void fail(CUresult result) {
  const char* name = "an unknown error";
  driver.GetErrorName(result, &name);
  throw std::runtime_error(std::string("a baseline's driver call gave ") + name);
}

Owned<CUlibrary> load_library(const std::string& path) {
  CUlibrary library = nullptr;
  must(
      driver.LibraryLoadFromFile(&library, path.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  return {library, driver.LibraryUnload};
}

CUkernel find_kernel(const Owned<CUlibrary>& library, const char* name) {
  CUkernel kernel = nullptr;
  must(driver.LibraryGetKernel(&kernel, library.get(), name));
  return kernel;
}

CUfunction resolve(CUkernel kernel) {
  CUfunction function = nullptr;
  must(driver.KernelGetFunction(&function, kernel));
  return function;
}

Owned<CUstream> create_stream() {
  CUstream stream = nullptr;
  must(driver.StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
  return {stream, driver.StreamDestroy};
}

Owned<CUgraphExec> instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  must(driver.GraphInstantiateWithParams(&executable, graph, &params));
  return {executable, driver.GraphExecDestroy};
}

RawJob::RawJob(const std::string& path, const char* kernel)
    : library_(load_library(path)),
      stream_(create_stream()),
      function_(resolve(find_kernel(library_, kernel))) {
  std::array<unsigned, 1 + inputs> cells{};
  std::iota(cells.begin() + 1, cells.end(), 0U);
  must(driver.MemAllocAsync(&total_, sizeof cells, stream()));
  must(driver.MemcpyAsync(total_, reinterpret_cast<CUdeviceptr>(cells.data()), sizeof cells,
                          stream()));
  must(driver.StreamSynchronize(stream()));
  describe_one_thread(params_, function_, arguments_.data());
}

RawJob::~RawJob() {
  driver.MemFreeAsync(total_, stream());
  driver.StreamSynchronize(stream());
}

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
