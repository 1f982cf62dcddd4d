// The driver's side of an executable, which its launches keep alive.
#pragma once

#include "graph/native_graph.hpp"

namespace safecu::detail {

/// Owns the `CUgraphExec`, and what the driver needs beside it.
class NativeExecutable final : public Resource {
 public:
  explicit NativeExecutable(Ref<NativeGraph> graph)
      : Resource(graph->context()), graph_(std::move(graph)) {}

  NativeGraph& source() const { return *graph_; }

  /// Takes over what its nodes name, for when a `keep_alive` outlasts the `ExecutableGraph`.
  void take_over(const std::vector<Ref<Resource>>& resources);

  CUgraphExec handle = nullptr;
  /// For batching, a second one, from a private clone whose kernel nodes are device-updatable.
  CUgraphExec patchable_handle = nullptr;
  Ref<NativeGraph> clone;
  /// The code that it was made with, which the driver may look at in an update.
  std::vector<Ref<Resource>> code;
  /// The code of the kernels that have been replaced in all but the patchable one, by node.
  std::unordered_map<NodeIndex, Ref<Resource>> patchable_code;
  /// What its last launch left allocated.
  std::vector<CUdeviceptr> left_allocated;
  /// What its disabled fills write to, once there is one.
  CUdeviceptr scratch = 0;
  bool launched = false;
  bool device_launch = false;
  /// Whether it has been given to a `keep_alive`.
  std::atomic<bool> has_been_kept{false};
  /// Whether it has nodes for which the driver frees device memory, and so waits for all kernels.
  bool heavy = false;

 private:
  CUresult release() noexcept override;
  Blocking blocking() const noexcept override {
    return heavy ? Blocking::executable : Blocking::no;
  }
  bool needs_quiet_context() const noexcept override { return handle != nullptr; }
  bool is_kept_by(const Resource& other) const;

  const Ref<NativeGraph> graph_;
  std::vector<Ref<Resource>> taken_over_;
};

}  // namespace safecu::detail
