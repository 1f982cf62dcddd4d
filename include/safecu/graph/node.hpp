/// \file
/// Nodes and edges of a graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <safecu/launch/arguments.hpp>
#include <safecu/launch/config.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace safecu {

namespace detail {
struct NodeId {
  std::uint64_t graph = 0;  ///< Unique in the process, and never 0 for a real graph.
  std::uint32_t index = 0;
  std::uint32_t generation = 0;  ///< Tells apart the nodes that have had this index.

  friend constexpr auto operator<=>(const NodeId&, const NodeId&) = default;
};
}  // namespace detail

/// Names a node to its `Graph` and to the executables made from that graph. It keeps nothing alive.
/// A removed node is `not_found`, and one of another graph is `invalid_argument`.
class GraphNode {
 public:
  /// A node of no graph.
  constexpr GraphNode() noexcept = default;

  /// An arbitrary total order, for maps and sets.
  friend constexpr auto operator<=>(const GraphNode&, const GraphNode&) = default;

 private:
  friend detail::Access;
  constexpr explicit GraphNode(detail::NodeId id) noexcept : state_(id) {}

  detail::NodeId state_;
};

/// The nodes that a new node runs after: `{}`, `{a, b}`, or a vector, array or span. It refers to
/// them, so use it only as a parameter.
class Dependencies {
 public:
  /// None.
  constexpr Dependencies() noexcept = default;

  /// Those listed.
  constexpr Dependencies(std::initializer_list<GraphNode> nodes SAFECU_LIFETIMEBOUND) noexcept
      : state_(nodes.begin(), nodes.size()) {}

  /// Those in a contiguous range.
  template <std::convertible_to<std::span<const GraphNode>> Range>
  constexpr Dependencies(const Range& nodes SAFECU_LIFETIMEBOUND) noexcept : state_(nodes) {}

 private:
  friend detail::Access;
  std::span<const GraphNode> state_;
};

/// What a node does. Later releases may add kinds.
enum class NodeKind {
  other,          ///< A kind that only other code makes.
  kernel,         ///< Launches a kernel.
  copy,           ///< Copies memory.
  fill,           ///< Fills memory.
  host_callback,  ///< Calls the host.
  child_graph,    ///< Runs another graph.
  empty,          ///< Only joins its dependencies.
  event_wait,     ///< Waits for an event.
  event_record,   ///< Records an event.
  allocate,       ///< Allocates graph memory.
  free,           ///< Frees graph memory.
  conditional,    ///< An if, if-else, while or switch.
  value,          ///< Waits for a value in memory, or writes one.
};

/// The enumerator's name, such as "kernel".
SAFECU_API std::string_view to_string(NodeKind kind) noexcept;

/// When the later node of an edge may start. All but `full` join two kernel nodes.
enum class EdgeKind {
  full,               ///< `to` starts after `from` completes.
  programmatic,       ///< After all blocks of `from` trigger programmatic launch completion.
  launch_completion,  ///< After all blocks of `from` have begun.
};

/// `to` runs after `from`.
struct GraphEdge {
  GraphNode from{};                ///< The earlier node.
  GraphNode to{};                  ///< The later node.
  EdgeKind kind = EdgeKind::full;  ///< How much of `from` it waits for.

  /// Compares all three.
  friend constexpr bool operator==(const GraphEdge&, const GraphEdge&) = default;
};

namespace detail {
SAFECU_API Result<void> read_argument(const std::vector<std::vector<std::byte>>& arguments,
                                      std::size_t index, std::span<std::byte> value);
}

/// A copy of what a kernel node launches.
struct KernelNodeInfo {
  std::string name;                               ///< The kernel's name as the binary has it.
  LaunchConfig config;                            ///< Its launch.
  std::vector<std::vector<std::byte>> arguments;  ///< The bytes of each argument.

  /// Argument `index` as a `T` of the same size; a buffer's is a `CUdeviceptr`.
  template <DeviceValue T>
  [[nodiscard]] Result<T> argument(std::size_t index) const {
    T value{};
    SAFECU_DETAIL_TRY(
        detail::read_argument(arguments, index, std::as_writable_bytes(std::span(&value, 1))));
    return value;
  }
};

/// Options for `Graph::to_dot`.
struct DotOptions {
  bool verbose = false;  ///< Adds every parameter of each node.
};

/// The value that steers a conditional node. Pass it to a kernel of the same graph, which takes a
/// `cudaGraphConditionalHandle` and calls `cudaGraphSetConditional`.
struct GraphCondition {
  CUgraphConditionalHandle handle = 0;  ///< The driver's handle.
};

/// A node that kernels may patch. Pass it to one that takes a `cudaGraphDeviceNode_t`; it is good
/// while the graph's executable lives.
struct DeviceNode {
  CUgraphDeviceNode handle = nullptr;  ///< The driver's handle.
};

}  // namespace safecu
