// What is known about a graph as a whole, for its executables and the graphs that nest it.
#pragma once

#include "device/states.hpp"
#include "operation/fixed_attributes.hpp"

namespace safecu::detail {

/// It covers the graph's bodies and children too.
struct Survey {
  FixedAttributes fixed;
  /// Driver 580 instantiates some graphs with a cycle, and then crashes in an update.
  bool has_cycle = false;
  /// With such an edge, it can crash in an upload that comes before the executable's first launch.
  bool has_launch_completion = false;
  std::size_t largest_frame = 0;  ///< The most local memory that a kernel takes for a thread.

  /// Fails if the driver must not be given the graph.
  [[nodiscard]] Result<void> check_runnable() const {
    if (!has_cycle) return {};
    return Failure(
        Status(Errc::invalid_argument, "the graph has a cycle", CUDA_ERROR_INVALID_VALUE));
  }
};

class AccessGraph;
struct ChildNodes;

/// What a child graph has beside its accesses.
struct Nested {
  Survey survey;
  int depth = 1;
  std::vector<CodeOwner*> owners{};
  std::vector<EventState*> awaited{};
  std::vector<std::uint64_t> words{};  ///< The distinct aligned words of its kernels' arguments.
  std::shared_ptr<const AccessGraph> inside{};  ///< Which of its nodes has which access.
  std::shared_ptr<const ChildNodes> nodes{};    ///< What a copy of it needs to know.
};

}  // namespace safecu::detail
