// One piece of work, on a stream or as a node of a graph.
#pragma once

#include "test_driver/stream.hpp"
#include "test_driver/twin_abi.hpp"

namespace test_driver {

struct Allocation;
struct Condition;
struct Function;

struct KernelCall {
  Ref<Function> function;
  Shape shape;  ///< With the cluster size that was asked for, not the one compiled in.
  int priority = 0;
  CUclusterSchedulingPolicy scheduling = CU_CLUSTER_SCHEDULING_POLICY_DEFAULT;
  std::vector<std::byte> parameters;
  bool given_as_extra = false;
};

struct Copy {
  CUdeviceptr target = 0;
  CUdeviceptr source = 0;
  std::size_t bytes = 0;
  std::vector<std::byte> staged;  ///< Stands in for `source` if it is not empty.
};

struct Fill {
  CUdeviceptr target;
  std::size_t pitch;
  unsigned value;
  unsigned element_size;
  std::size_t width;
  std::size_t height;

  std::size_t extent() const { return (height - 1) * pitch + width * element_size; }
};

/// Only the members that go with `type` are used.
struct Task {
  Task(CUgraphNodeType kind, Ref<Context> in) : type(kind), context(std::move(in)) {}

  CUgraphNodeType type;
  Ref<Context> context;
  Ref<Green> green;  ///< Only for the kinds that the driver gives a context.
  KernelCall kernel;
  Copy copy;
  Fill fill{};
  CUstreamBatchMemOpParams value{};
  CUDA_HOST_NODE_PARAMS host{};
  Ref<Event> event;
  Ref<Allocation> memory;
  Ref<Condition> condition;
  bool loops = false;
  bool is_switch = false;
};

// These check their arguments.
Task copy_task(Ref<Context> context, CUdeviceptr target, CUdeviceptr source, std::size_t bytes);
Task fill_task(Ref<Context> context, const Fill& fill);
Task value_task(Ref<Context> context, std::span<const CUstreamBatchMemOpParams> operations);
Task free_task(Ref<Context> context, CUdeviceptr graph_memory);

/// Null until a host function has been handed to the driver's thread, then whether it returned.
using HostCall = Ref<bool>;

/// False if the task is not done yet; call it again with the same `call`.
bool run(const Task& task, HostCall& call);

/// Queues the task or, in a capture, adds it to the graph and returns its node.
CUgraphNode submit(const Ref<Stream>& stream, Task task);

}  // namespace test_driver
