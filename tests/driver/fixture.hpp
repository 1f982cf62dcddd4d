// Short ways to use the raw driver, for the tests that pin its behaviour.
#pragma once

#include <array>
#include <functional>
#include <tuple>
#include <vector>

#include "kernels/types.hpp"
#include "support/raw.hpp"

namespace raw_test {

using test::must;
using test::raw;

/// A function with its arguments, for one launch or node.
template <class... Args>
class Call {
 public:
  explicit Call(CUfunction function, Args... values) : function_(function), values_(values...) {}

  /// For one thread. It points into this object.
  CUDA_KERNEL_NODE_PARAMS parameters() {
    std::apply([&](auto&... each) { pointers_ = {&each..., nullptr}; }, values_);
    return {function_, 1, 1, 1, 1, 1, 1, 0, pointers_.data(), nullptr, nullptr, nullptr};
  }

  CUresult launch(CUstream stream, unsigned grid = 1, unsigned block = 1, unsigned shared_bytes = 0,
                  std::vector<CUlaunchAttribute> attributes = {}) {
    const CUlaunchConfig config{grid,
                                1,
                                1,
                                block,
                                1,
                                1,
                                shared_bytes,
                                stream,
                                attributes.data(),
                                static_cast<unsigned>(attributes.size())};
    return raw().LaunchKernelEx(&config, function_, parameters().kernelParams, nullptr);
  }

  CUgraphNodeParams node() {
    CUgraphNodeParams result{};
    result.type = CU_GRAPH_NODE_TYPE_KERNEL;
    result.kernel = {function_, 1, 1, 1, 1, 1, 1, 0, parameters().kernelParams, {}, {}, {}};
    return result;
  }

  CUresult update(CUgraphExec executable, CUgraphNode target) {
    const CUDA_KERNEL_NODE_PARAMS given = parameters();
    return raw().GraphExecKernelNodeSetParams(executable, target, &given);
  }

 private:
  CUfunction function_;
  std::tuple<Args...> values_;
  std::array<void*, sizeof...(Args) + 1> pointers_{};
};

/// A current context, a stream, one word of state that is zero, and the basic kernels. What its
/// functions create is destroyed with it, except for graphs and executables.
class Gpu {
 public:
  explicit Gpu(CUdevice device = 0);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
  CUevent new_event(unsigned flags = CU_EVENT_DISABLE_TIMING);
  CUdeviceptr new_memory(std::size_t bytes);
  CUlibrary load(const char* file);
  CUfunction function(const char* name, CUlibrary library = nullptr) const;

  /// Makes `later` wait for what `earlier` has been given.
  void order(CUstream earlier, CUstream later);

  Call<CUdeviceptr, unsigned> step(unsigned value) const { return Call(step_, state, value); }

  /// After the work of `stream`.
  template <class T = unsigned>
  T read(CUdeviceptr address) const {
    T value{};
    must(raw().MemcpyAsync(reinterpret_cast<CUdeviceptr>(&value), address, sizeof value, stream));
    must(raw().StreamSynchronize(stream));
    return value;
  }

  /// Reads the state and sets it to zero.
  unsigned take_state() const;

  test::RawContext context;
  CUstream stream = nullptr;
  CUdeviceptr state = 0;
  CUlibrary basic = nullptr;

 private:
  std::vector<std::function<void()>> clean_up_;
  CUfunction step_ = nullptr;
};

/// The state after steps with these values.
unsigned steps(std::initializer_list<unsigned> values);

CUlibrary load_library(const void* image, std::string* error_log = nullptr);
CUfunction function_of(CUlibrary library, const char* name);

CUgraph new_graph();
CUgraphNode add_node(CUgraph graph, CUgraphNodeParams& parameters,
                     const std::vector<CUgraphNode>& after = {});
CUgraphNode add_node(CUgraph graph, CUgraphNodeParams&& parameters,
                     const std::vector<CUgraphNode>& after = {});
CUresult try_instantiate(CUgraphExec* executable, CUgraph graph);
CUgraphExec instantiate(CUgraph graph);
CUgraphDeviceNode make_device_updatable(CUgraphNode node);

/// Destroys the executable, if that is not null, and the graph.
void destroy(CUgraph graph, CUgraphExec executable = nullptr);

CUstreamCaptureStatus capture_status(CUstream stream);

}  // namespace raw_test
