/// \file
/// The node updates that `Graph` and `ExecutableGraph` share.
#pragma once

#include <bit>
#include <safecu/detail/stage.hpp>
#include <safecu/launch/value.hpp>

namespace safecu {

class Graph;
template <DeviceValue T>
class StridedView;

namespace detail {

class Updatable;
struct Strided;

/// A copy of a view or, without a source, a fill.
struct StridedRequest {
  const Strided* target;
  const Strided* source;
  const void* value = nullptr;
};

/// Which bytes of an argument to set.
struct ArgField {
  std::size_t offset = 0;       ///< Within the argument.
  std::size_t struct_size = 0;  ///< What the whole argument must measure, or 0 for anything.
};

}  // namespace detail

/// Changes to the nodes of a `Graph` or an `ExecutableGraph`. Changing one never changes the
/// other. Each call copies its values, and releases what they replace once the launches that
/// used it have ended; on an executable it affects later launches only. A call that fails changes
/// nothing. To replace a kernel node's kernel or whole launch, see
/// `LibraryKernel::set_graph_node_params`.
class SAFECU_API UpdatableGraph {
 public:
  /// Sets argument `index` of a kernel node, checked against the binary as a launch's is.
  template <KernelArgument T>
  [[nodiscard, gnu::always_inline]] Result<void> set_arg(const GraphNode& node, std::size_t index,
                                                         const T& value) {
    if constexpr (detail::Address<T> || (sizeof(T) <= 16 && !detail::is_uses<T>)) {
      if (stage_ && stage_->try_set<T>(detail::Access::state(node), index, detail::make_arg(value)))
          [[likely]]
        return {};
    }
    // With a Result of its own, so that the one returned can stay in registers.
    SAFECU_DETAIL_TRY(set_checked(node, index, value));
    return {};
  }

  /// Sets one field of a struct argument: `set_arg(node, 0, &Params::step, 7)`. The argument must
  /// be as large as the struct. A pointer field takes a buffer.
  template <class Struct, class Field, detail::Fits<Field> T>
  [[nodiscard]] Result<void> set_arg(GraphNode node, std::size_t index, Field Struct::* field,
                                     const T& value) {
    // In the Itanium C++ ABI, a pointer to a data member is that member's offset.
    return set_part(node, index, {std::bit_cast<std::size_t>(field), sizeof(Struct)},
                    detail::make_arg(detail::convert<Field>(value)));
  }

  /// Sets the bytes at `offset` within argument `index`, for structs whose type is not at hand.
  template <KernelArgument T>
  [[nodiscard]] Result<void> set_arg_at(GraphNode node, std::size_t index, std::size_t offset,
                                        const T& value) {
    return set_part(node, index, {offset, 0}, detail::make_arg(value));
  }

  /// Sets a kernel node's grid, counted as in its `LaunchConfig`.
  [[nodiscard]] Result<void> set_grid(GraphNode node, const Dim3& grid);

  /// Sets a kernel node's whole launch, and keeps its kernel and arguments. An executable takes a
  /// new grid, block and `shared_bytes`, but no new attributes.
  [[nodiscard]] Result<void> set_config(GraphNode node, const LaunchConfig& config);

  /// Sets what a copy node copies. An executable cannot change between host and device memory.
  template <class T, detail::SameElement<T> U>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<void> set_copy(GraphNode node, const BufferSlice<T>& target,
                                      const BufferSlice<U>& source) {
    return set_copy_bytes(node, detail::Access::state(target), detail::Access::state(source),
                          sizeof(T));
  }

  /// Sets what a fill node fills; see `Graph::add_fill`. An executable may refuse a new size.
  template <class T>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<void> set_fill(GraphNode node, const BufferSlice<T>& target,
                                      const std::type_identity_t<T>& value) {
    return set_fill_bytes(node, detail::Access::state(target), &value, sizeof(T));
  }

  /// Makes a node that was added or captured with views copy these, of any shape and memory.
  template <class T, detail::SameElement<T> U>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<void> set_copy(GraphNode node, const StridedView<T>& target,
                                      const StridedView<U>& source) {
    return set_strided(node, {&detail::Access::state(target), &detail::Access::state(source)});
  }

  /// Makes such a node fill this view.
  template <class T>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<void> set_fill(GraphNode node, const StridedView<T>& target,
                                      const std::type_identity_t<T>& value) {
    return set_strided(node, {&detail::Access::state(target), nullptr, &value});
  }

  /// Sets what a value node waits for. In an executable, it must be a wait on a word of that size.
  template <StreamWord T>
  [[nodiscard]] Result<void> set_wait_value(GraphNode node, const BufferSlice<T>& word,
                                            std::remove_const_t<T> value,
                                            ValueCondition condition = ValueCondition::at_least) {
    return set_value(node, {word, value, condition});
  }

  /// Sets what a value node writes. In an executable, it must be a write of a word of that size.
  template <StreamWord T>
    requires(!std::is_const_v<T>)
  [[nodiscard]] Result<void> set_write_value(GraphNode node, const BufferSlice<T>& word,
                                             std::type_identity_t<T> value) {
    return set_value(node, {word, value});
  }

  /// Replaces a host node's callable; see `Graph::add_host_callback`.
  template <HostCallable F>
  [[nodiscard]] Result<void> set_host_callback(GraphNode node, F&& callback) {
    return set_callback(node, detail::erase(std::forward<F>(callback)));
  }

  /// Gives a child graph node a copy of `child`. An executable needs the same topology as before.
  [[nodiscard]] Result<void> set_child_graph(GraphNode node, const Graph& child);

  /// Sets the event of an event record or event wait node.
  [[nodiscard]] Result<void> set_event(GraphNode node, const Event& event);

  /// Keeps `resources` for the life of this graph, of the executables and clones made from it
  /// afterwards, and of their launches. See `Stream::keep_alive`.
  template <class... Resources>
  [[nodiscard]] Result<void> keep_alive(Resources&&... resources) {
    return keep_all({detail::keep(std::forward<Resources>(resources))...});
  }

 protected:
  /// For the two kinds.
  explicit UpdatableGraph(detail::Ref<detail::Updatable> state,
                          detail::Stage* stage = nullptr) noexcept
      : stage_(stage), state_(std::move(state)) {}
  /// Only the two kinds can be moved.
  UpdatableGraph(UpdatableGraph&&) noexcept = default;
  /// Only the two kinds can be moved.
  UpdatableGraph& operator=(UpdatableGraph&&) noexcept = default;
  ~UpdatableGraph() = default;

 private:
  friend detail::Access;
  /// It is out of line, so that the fast path need not keep the parts of an `Arg` in registers.
  template <class T>
  [[gnu::noinline]] Result<void> set_checked(const GraphNode& node, std::size_t index,
                                             const T& value) {
    return set_whole(node, index, detail::make_arg(value));
  }
  Result<void> set_whole(const GraphNode& node, std::size_t index, const detail::Arg& arg);
  Result<void> set_part(GraphNode node, std::size_t index, const detail::ArgField& field,
                        const detail::Arg& arg);
  Result<void> set_copy_bytes(GraphNode node, const detail::Bytes& target,
                              const detail::Bytes& source, std::size_t element);
  Result<void> set_fill_bytes(GraphNode node, const detail::Bytes& target, const void* value,
                              std::size_t element);
  Result<void> set_strided(GraphNode node, const detail::StridedRequest& request);
  Result<void> set_value(GraphNode node, const detail::ValueRequest& request);
  Result<void> set_callback(GraphNode node, detail::Callback callback);
  Result<void> keep_all(std::initializer_list<detail::Ref<detail::Resource>> resources);

  detail::Stage::Pointer stage_;  // Null for a `Graph`.
  detail::Owner<detail::Updatable> state_;
};

}  // namespace safecu
