#include "driver/fixture.hpp"

namespace raw_test {

Gpu::Gpu(CUdevice device) : context(device) {
  stream = new_stream();
  state = new_memory(sizeof(unsigned));
  basic = load("basic.fatbin");
  step_ = function("step_scalar");
  must(step(0).launch(stream));
  take_state();
}

Gpu::~Gpu() {
  raw().CtxSynchronize();
  for (; !clean_up_.empty(); clean_up_.pop_back()) clean_up_.back()();
}

CUstream Gpu::new_stream(unsigned flags) {
  CUstream made = nullptr;
  must(raw().StreamCreateWithPriority(&made, flags, 0));
  clean_up_.emplace_back([=] { raw().StreamDestroy(made); });
  return made;
}

CUevent Gpu::new_event(unsigned flags) {
  CUevent made = nullptr;
  must(raw().EventCreate(&made, flags));
  clean_up_.emplace_back([=] { raw().EventDestroy(made); });
  return made;
}

CUdeviceptr Gpu::new_memory(std::size_t bytes) {
  CUdeviceptr made = 0;
  must(raw().MemAlloc(&made, bytes));
  clean_up_.emplace_back([=] { raw().MemFree(made); });
  must(raw().MemsetD8Async(made, 0, bytes, stream));
  must(raw().StreamSynchronize(stream));
  return made;
}

CUlibrary Gpu::load(const char* file) {
  CUlibrary made = nullptr;
  must(raw().LibraryLoadFromFile(&made, test::kernel_path(file).c_str(), nullptr, nullptr, 0,
                                 nullptr, nullptr, 0));
  clean_up_.emplace_back([=] { raw().LibraryUnload(made); });
  return made;
}

CUfunction Gpu::function(const char* name, CUlibrary library) const {
  return function_of(library != nullptr ? library : basic, name);
}

void Gpu::order(CUstream earlier, CUstream later) {
  const CUevent event = new_event();
  must(raw().EventRecord(event, earlier));
  must(raw().StreamWaitEvent(later, event, 0));
}

unsigned Gpu::take_state() const {
  const unsigned value = read(state);
  must(raw().MemsetD32Async(state, 0, 1, stream));
  must(raw().StreamSynchronize(stream));
  return value;
}

unsigned steps(std::initializer_list<unsigned> values) {
  unsigned state = 0;
  for (const unsigned value : values) state = kernels::step(state, value);
  return state;
}

CUlibrary load_library(const void* image, std::string* error_log) {
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{};
  if (error_log != nullptr)
    values = {error_log->data(), reinterpret_cast<void*>(error_log->size())};
  CUlibrary library = nullptr;
  must(raw().LibraryLoadData(&library, image, options.data(), values.data(),
                             error_log != nullptr ? 2 : 0, nullptr, nullptr, 0));
  return library;
}

CUfunction function_of(CUlibrary library, const char* name) {
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  must(raw().LibraryGetKernel(&kernel, library, name));
  must(raw().KernelGetFunction(&function, kernel));
  return function;
}

CUgraph new_graph() {
  CUgraph graph = nullptr;
  must(raw().GraphCreate(&graph, 0));
  return graph;
}

CUgraphNode add_node(CUgraph graph, CUgraphNodeParams& parameters,
                     const std::vector<CUgraphNode>& after) {
  CUgraphNode node = nullptr;
  must(raw().GraphAddNode(&node, graph, after.data(), nullptr, after.size(), &parameters));
  return node;
}

CUgraphNode add_node(CUgraph graph, CUgraphNodeParams&& parameters,
                     const std::vector<CUgraphNode>& after) {
  return add_node(graph, parameters, after);
}

CUresult try_instantiate(CUgraphExec* executable, CUgraph graph) {
  CUDA_GRAPH_INSTANTIATE_PARAMS options{};
  return raw().GraphInstantiateWithParams(executable, graph, &options);
}

CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  must(try_instantiate(&executable, graph));
  return executable;
}

CUgraphDeviceNode make_device_updatable(CUgraphNode node) {
  constexpr auto mark = CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE;
  CUkernelNodeAttrValue value{};
  value.deviceUpdatableKernelNode.deviceUpdatable = 1;
  must(raw().GraphKernelNodeSetAttribute(node, mark, &value));
  must(raw().GraphKernelNodeGetAttribute(node, mark, &value));
  return value.deviceUpdatableKernelNode.devNode;
}

void destroy(CUgraph graph, CUgraphExec executable) {
  if (executable != nullptr) must(raw().GraphExecDestroy(executable));
  must(raw().GraphDestroy(graph));
}

CUstreamCaptureStatus capture_status(CUstream stream) {
  CUstreamCaptureStatus status{};
  must(raw().StreamIsCapturing(stream, &status));
  return status;
}

}  // namespace raw_test
