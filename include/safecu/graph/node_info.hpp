/// \file
/// What a graph's getters tell about nodes that are no kernel nodes.
#pragma once

#include <safecu/graph/node.hpp>
#include <safecu/launch/value.hpp>

namespace safecu {

/// What a copy node copies.
struct CopyNodeInfo {
  CUdeviceptr target = 0;      ///< The first byte that it writes.
  CUdeviceptr source = 0;      ///< The first byte that it reads.
  std::size_t size_bytes = 0;  ///< How many.
};

/// What a fill node fills. A value that repeats 1, 2 or 4 bytes may be given as those.
struct FillNodeInfo {
  CUdeviceptr target = 0;          ///< The first byte that it writes.
  std::vector<std::byte> value{};  ///< The bytes of one element.
  std::size_t width = 0;           ///< The elements in a row.
  std::size_t height = 1;          ///< The rows.
  std::size_t pitch = 0;           ///< The bytes from one row to the next, if there are several.
};

/// The graph memory of an allocate or free node.
struct MemoryNodeInfo {
  CUdeviceptr address = 0;     ///< Its first byte.
  std::size_t size_bytes = 0;  ///< Its size, or 0 for a free node.
};

/// What a value node waits for or writes.
struct ValueNodeInfo {
  CUdeviceptr address = 0;                    ///< The word.
  std::size_t size_bytes = 0;                 ///< 4 or 8.
  std::uint64_t value = 0;                    ///< The value.
  std::optional<ValueCondition> condition{};  ///< What it waits for, or nothing for a write.
};

/// How a conditional node runs its bodies.
enum class ConditionalKind {
  if_else = CU_GRAPH_COND_TYPE_IF,        ///< An if, with or without an else.
  while_loop = CU_GRAPH_COND_TYPE_WHILE,  ///< A while loop.
  switch_case = 2,                        ///< A switch.
};

namespace detail {
class HostCallback;
}

/// A host node's callable. It shares that with the node, so it can be given to another.
class SAFECU_API NodeCallback {
 public:
  /// Calls it on this thread. What it throws passes through.
  Result<void> operator()() const;

 private:
  friend detail::Access;
  explicit NodeCallback(detail::Ref<detail::HostCallback> state) noexcept
      : state_(std::move(state)) {}

  detail::Copied<detail::HostCallback> state_;
};

}  // namespace safecu
