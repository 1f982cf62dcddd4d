// Reading other code's captured nodes into a step.
#pragma once

#include "replay/raw_capture.hpp"

namespace safecu::detail {

/// It gives each raw kernel a `KernelState`, which expires once its handle may mean another kernel.
class RawReader {
 public:
  /// Puts an item for each node among the step's own, and has the buffers that they point into
  /// outlive the work on `timeline`. If it fails, the items are there, but not to be compared. It
  /// needs a relaxed scope.
  [[nodiscard]] Result<void> read(const RawCapture& capture, Timeline& timeline, Step& step);

 private:
  Result<void> read_node(CUgraphNode node, StepGraph& graph, Step& step);
  Result<void> read_launch(CUgraphNode node, const Ref<Context>& context, Step& step);
  Result<KernelState*> kernel_for(CUfunction function, const Ref<Context>& context);

  std::unordered_map<CUfunction, Ref<CodeOwner>> kernels_;
  std::uint64_t unloads_ = 0;
  std::uint64_t last_identity_ = 0;
  std::vector<StepItem> merged_;
};

}  // namespace safecu::detail
