// One executable of a replay's, and the values that it has been sent.
#pragma once

#include "executable/patcher.hpp"
#include "replay/nodes.hpp"

namespace safecu::detail {

/// It serves steps with the items of the one that it was made from. The calls that reach the driver
/// need a relaxed scope.
class CachedExecutable {
 public:
  enum class Updates {
    by_host,
    by_patch_kernel,  ///< Except for the nodes that it cannot change, which only the host does.
  };

  /// Which items differ from what it has.
  struct Changes {
    std::vector<Vertex> items;
    std::size_t patchable = 0;  ///< How many of those a patch kernel could change.
    /// Whether a node that takes patches needs a new block or shared size, which no patch can set.
    bool has_new_block = false;
  };

  /// Without `edges`, each node follows the one before. The step's kernels must be pinned.
  [[nodiscard]] static Result<std::unique_ptr<CachedExecutable>> create(
      const Ref<Context>& context, const Step& step, const std::vector<Arc>* edges,
      Updates updates);

  void compare(const Step& step, Changes& changes) const;
  /// After a failure, nothing of the step has been queued.
  [[nodiscard]] Result<void> update(const Step& step, const Changes& changes, Work& work);
  [[nodiscard]] Result<void> launch(Work& work);

  /// Whether some patches have not reached it, so that its values are unknown.
  bool has_failed() const { return has_lost_patches_ || (patcher_ && patcher_->failure()); }

 private:
  struct Node {
    CUgraphNode native = nullptr;
    CUgraphDeviceNode on_device = nullptr;
    std::uint32_t argument_bytes = 0;
  };

  CachedExecutable(Ref<StepGraph> graph, const Step& step);
  Result<void> add_nodes(const Step& step, const std::vector<Arc>* edges, Updates updates);
  void add_patches(const Step& step, Vertex index);

  const Ref<StepGraph> graph_;
  std::vector<Node> nodes_;
  std::vector<std::uint64_t> sent_;
  std::vector<Vertex> item_of_word_;
  std::unique_ptr<Patcher> patcher_;
  bool has_lost_patches_ = false;
  bool needs_upload_ = true;  // A patch is silently lost under an upload that is still to come.
};

}  // namespace safecu::detail
