// Making room for an executable's graph memory.
#pragma once

#include "graph/native_graph.hpp"
#include "resource/stream_state.hpp"

namespace safecu::detail {

/// The device memory that an executable's allocate nodes take. A launch that the driver cannot find
/// it for keeps what it got, for good. So room is made first, and a launch without it is refused.
class GraphFootprint {
 public:
  /// It needs a scope.
  [[nodiscard]] static Result<GraphFootprint> of(const NativeGraph& graph);

  bool empty() const { return bytes_ == 0; }

  /// Comes before a launch or upload on `stream`. It may wait for that stream and for the uses of
  /// `executable`. No lock may be held.
  [[nodiscard]] Result<void> make_room(StreamState& stream, Resource& executable);
  /// Comes after it has succeeded. Memory that a launch leaves allocated serves the next one.
  void note_mapped(const Context& context, bool stays_allocated);

 private:
  std::size_t bytes_ = 0;
  std::size_t reserved_when_mapped_ = SIZE_MAX;  // For all graphs, so that a trim shows.
};

}  // namespace safecu::detail
