// Having the driver make the instances of an executable. All here needs a relaxed scope.
#pragma once

#include "executable/native_executable.hpp"
#include "graph/survey.hpp"

namespace safecu::detail {

/// Sets `native.handle`, and all else that `native` takes from `source`.
[[nodiscard]] Result<void> instantiate_plain(GraphState& source, const Survey& survey,
                                             NativeExecutable& native);

/// A private clone of a graph whose kernel nodes are device-updatable, which cannot be undone.
struct PatchableClone {
  [[nodiscard]] static Result<PatchableClone> of(GraphState& source, const Survey& survey);
  /// Sets `native.patchable_handle`.
  [[nodiscard]] Result<void> instantiate(GraphState& source, const Survey& survey,
                                         NativeExecutable& native) const;

  Ref<NativeGraph> graph;
  // By the index of the source's node.
  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphDeviceNode> device_nodes;
  std::size_t patchable = 0;  ///< How many of those are not null.
};

/// Whether the driver declined to set up patching, as opposed to failing.
bool declined(const Status& error);

}  // namespace safecu::detail
