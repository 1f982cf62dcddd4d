// The capture that a stream is kept in during a body, once other code has its handle.
#pragma once

#include "memory/address_index.hpp"
#include "replay/nodes.hpp"

namespace safecu::detail {

/// It gets only other code's work, and notes where that lies among the step's own operations. All
/// of a step's is in one graph, as a raw fork may be joined only after some of those.
class RawCapture {
 public:
  /// A captured node, and how many of the step's own operations come before it.
  struct Placed {
    CUgraphNode node;
    std::size_t position;
  };

  [[nodiscard]] Result<void> begin(StreamState& stream);
  /// Comes before each operation. Returns false if the capture is of no more use.
  bool note_new_nodes(std::size_t position);
  /// It needs a relaxed scope. After a failure, the raw work is lost.
  [[nodiscard]] Result<void> end(std::size_t position);
  /// Drops the graph and the buffers that were kept for it, which the stream's work may still use.
  void clear();

  /// Null unless the capture has ended with nodes.
  StepGraph* graph() const { return nodes_.empty() ? nullptr : graph_.get(); }
  /// In the order in which they were captured.
  std::span<const Placed> nodes() const { return nodes_; }

 private:
  Result<void> place_nodes(std::size_t position);

  StreamState* stream_ = nullptr;
  CUgraph native_ = nullptr;
  Ref<StepGraph> graph_;  // It takes that over, unless the capture is empty.
  std::optional<DropWatch> watch_;
  std::vector<CUgraphNode> last_seen_;
  std::vector<Placed> seen_;  // Each came before that operation, with all that are older.
  std::vector<CUgraphNode> listed_;
  std::vector<Placed> nodes_;
};

}  // namespace safecu::detail
