// Graph memory that a launch has left allocated, as ordinary buffers until the next launch.
#pragma once

#include "executable/launch_order.hpp"
#include "executable/node_table.hpp"

namespace safecu::detail {

/// The next launch frees that memory. So it is refused while anything holds one of the buffers, and
/// follows the work that has used them.
class LentMemory {
 public:
  /// `memory` as a slice of such a buffer, which is ready for `stream`.
  [[nodiscard]] Result<Bytes> lend(StreamState& stream, const Bytes& memory,
                                   NativeExecutable& native, const LaunchOrder& order);
  /// Comes before a launch or an upload, and before its `Work`.
  [[nodiscard]] Result<void> take_back(const NodeTable& table, LaunchOrder& order);

  bool empty() const { return buffers_.empty(); }

 private:
  std::unordered_map<const Resource*, Ref<Allocation>> buffers_;  // By the graph's allocation.
};

}  // namespace safecu::detail
