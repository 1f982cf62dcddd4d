// Reading nodes from the driver, because other code has made them or may have changed them.
#pragma once

#include "graph/native_graph.hpp"
#include "operation/finder.hpp"

namespace safecu::detail {

/// A kernel node's launch attributes, as the driver has them.
struct ReadAttributes {
  Dim3 cluster = no_cluster;
  bool cooperative = false;
  int priority = 0;
};

[[nodiscard]] Result<ReadAttributes> read_attributes(CUgraphNode node, const Context& context);
/// Null unless other code, or safecu, has made the node device-updatable.
[[nodiscard]] Result<CUgraphDeviceNode> read_device_node(CUgraphNode node);
/// Writes a kernel node's argument block.
void read_arguments(const CUDA_KERNEL_NODE_PARAMS& params, const Layout& layout, std::byte* block);

/// The bytes that a copy writes and reads, with the gaps between rows. An array's are empty.
std::pair<AddressRange, AddressRange> ranges_of(const CUDA_MEMCPY3D& copy);

class NodeReader {
 public:
  /// Has each kernel that it finds keep `code` alive.
  void keep_with_kernels(KeepAlive code) { code_ = std::move(code); }
  /// A captured kernel node gets its stream's priority, which is then no part of its config.
  void note_captured_priority(int priority);

  /// Brings the operation of a kernel, memset or copy node up to date, with the buffers that it
  /// points into. It needs a relaxed scope.
  [[nodiscard]] Result<void> read(NativeGraph& graph, NodeIndex index, Operation& operation,
                                  Finder& finder);

 private:
  Result<void> read_launch(NativeGraph& graph, NodeIndex index, Operation& operation);
  Result<CodeOwner*> foreign_kernel(const NativeGraph& graph,
                                    const CUDA_KERNEL_NODE_PARAMS& params);

  UserObject code_;
  std::vector<int> captured_priorities_;
  std::unordered_map<CUfunction, Ref<CodeOwner>> foreign_kernels_;
};

}  // namespace safecu::detail
