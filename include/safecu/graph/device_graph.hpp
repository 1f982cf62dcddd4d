/// \file
/// Graphs that kernels launch.
#pragma once

#include <safecu/graph/executable.hpp>

namespace safecu {

/// An executable that is on the device for good. It is an argument for a kernel that takes a
/// `cudaGraphExec_t` and calls `cudaGraphLaunch`, which only a node of a graph may do. Like a
/// buffer argument, it stays alive with all that it uses for as long as that kernel may run.
class SAFECU_API DeviceGraph {
 public:
  /// Uploads an executable that was made with `device_launch`, with its present values, and waits
  /// for that and its earlier launches. It takes the executable over, unless it fails.
  [[nodiscard]] static Result<DeviceGraph> create(ExecutableGraph&& executable);

  /// Copies share the executable. Moving copies too.
  DeviceGraph(const DeviceGraph&) = default;
  /// Copies share the executable.
  DeviceGraph& operator=(const DeviceGraph&) = default;

 private:
  friend detail::Access;
  using State = detail::Uses<unsafe::Pointer<CUgraphExec_st>, std::vector<detail::Reached>>;
  explicit DeviceGraph(State state) noexcept : state_(std::move(state)) {}

  State state_;
};

namespace detail {
template <>
inline constexpr bool is_uses<DeviceGraph> = true;
}

}  // namespace safecu
