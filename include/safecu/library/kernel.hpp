/// \file
/// Kernels: the view that is tied to its library, and the owning forms.
#pragma once

#include <array>
#include <safecu/detail/mistakes.hpp>
#include <safecu/detail/short_launch.hpp>
#include <safecu/graph/graph.hpp>
#include <safecu/launch/enqueue.hpp>
#include <safecu/library/attributes.hpp>
#include <safecu/library/kernel_info.hpp>
#include <safecu/library/occupancy.hpp>

namespace safecu {

template <class Signature = void>
class Kernel;

/// What `LibraryKernel` and `Kernel` share. Through a `LibraryKernel` whose library is gone, every
/// call fails with `expired`.
class SAFECU_API KernelBase {
 public:
  /// The name as the binary has it, mangled or not.
  [[nodiscard]] Result<std::string> name() const;

  /// The kernel in the current context, or in the given device's, for raw calls. It is good while
  /// the library lives. Fails with `not_found` where the library has no code for that device.
  [[nodiscard]] Result<CUfunction> function(DeviceChoice device = {}) const;

  /// One attribute, cached as by `attributes()`.
  [[nodiscard]] Result<int> attribute(FunctionAttribute which, DeviceChoice device = {}) const {
    return attributes_.get<int>(which, device);
  }

  /// Sets an attribute on one device. Fails with `invalid_argument` if it is read-only, and
  /// `out_of_range` with the range. A limit on dynamic shared memory that is set here stands:
  /// launches no longer raise it.
  [[nodiscard]] Result<void> set_attribute(FunctionAttribute which, std::int64_t value,
                                           DeviceChoice device = {}) const;

  /// Sets the kernel's cache preference on one device.
  [[nodiscard]] Result<void> set_cache_config(FunctionCache config, DeviceChoice device = {}) const;

  /// The offset and size of parameter `index` in the kernel's argument block, on the device that
  /// the library was loaded through. Fails with `out_of_range` past the last parameter.
  [[nodiscard]] Result<KernelParamInfo> param_info(std::size_t index) const {
    if (index < params_->count.load(std::memory_order_acquire)) [[likely]]
      return params_->params[index];
    return SAFECU_DETAIL_TRY(fetch_param(index));
  }

  /// The offsets and sizes of all parameters.
  [[nodiscard]] Result<std::vector<KernelParamInfo>> params() const;

  /// The attribute queries.
  KernelAttributes attributes() const noexcept { return attributes_; }

  /// The occupancy queries.
  KernelOccupancy occupancy() const noexcept;

  /// All attributes and the parameter layout, as a value that `to_string` prints.
  [[nodiscard]] Result<KernelInfo> info(DeviceChoice device = {}) const;

 protected:
  /// \cond
  explicit KernelBase(detail::Ref<detail::KernelState> state) noexcept;
  KernelBase(const KernelBase&) noexcept = default;
  KernelBase& operator=(const KernelBase&) noexcept = default;
  ~KernelBase() = default;

  using Args = std::span<const detail::Arg>;
  template <class... Ts>
  [[gnu::always_inline]] Result<void> launch_with(const Stream& stream, const LaunchConfig& config,
                                                  const Ts&... args) const {
    if constexpr ((detail::ShortArgument<Ts> && ...)) {
      if (detail::try_replay(state(), stream, config, args...)) return {};
    }
    return launch_args(stream, config, detail::pack(args...));
  }
  Result<void> launch_args(const Stream& stream, const LaunchConfig& config, Args args) const;
  Result<GraphNode> add_args(Graph& graph, Dependencies dependencies, const LaunchConfig& config,
                             Args args) const;
  Result<void> set_args(UpdatableGraph& graph, GraphNode node, const LaunchConfig& config,
                        Args args) const;

  /// The library's owner, once `signature`, unless null, is found to fit the parameters.
  Result<detail::Ref<detail::Shared>> own(const Args* signature) const;
  CUkernel expose() const noexcept;
  const detail::Ref<detail::KernelState>& state() const noexcept { return attributes_.state_; }
  /// \endcond

 private:
  friend detail::Access;
  [[gnu::cold]] Result<KernelParamInfo> fetch_param(std::size_t index) const;
  detail::Ref<detail::Resource> kept() const;

  KernelAttributes attributes_;
  const detail::ParamCache* params_;
};

/// A copyable view of a kernel, which does not keep its library alive.
///
/// Its calls take kernel arguments or one `ArgumentPack`, and check them against the binary: the
/// count, the sizes, and built-in types where a mangled name gives them. Nothing is converted, so a
/// `double` for a `float` is `argument_mismatch`.
class SAFECU_API LibraryKernel : public KernelBase {
 public:
  /// Queues the kernel on the stream's device, and keeps its code and buffers until it has run.
  template <class... Ts, detail::NoMistake Mistake = typename detail::MistakeIn<Ts...>::type>
  [[nodiscard]] Result<void> launch(const Stream& stream, const LaunchConfig& config,
                                    const Ts&... args) const {
    return launch_with(stream, config, args...);
  }

  /// Adds a kernel node, which makes the graph an owner of the library.
  template <class... Ts, detail::NoMistake Mistake = typename detail::MistakeIn<Ts...>::type>
  [[nodiscard]] Result<GraphNode> add_to_graph(Graph& graph, Dependencies dependencies,
                                               const LaunchConfig& config,
                                               const Ts&... args) const {
    return add_args(graph, dependencies, config, detail::pack(args...));
  }

  /// Makes a kernel node of a graph or an executable launch this kernel in this way. In a graph,
  /// its edges from kernel nodes follow a change of `programmatic_stream_serialization`. An
  /// executable refuses to drop that, and any change of cluster size, `cooperative` or `priority`.
  template <class... Ts, detail::NoMistake Mistake = typename detail::MistakeIn<Ts...>::type>
  [[nodiscard]] Result<void> set_graph_node_params(UpdatableGraph& graph, GraphNode node,
                                                   const LaunchConfig& config,
                                                   const Ts&... args) const {
    return set_args(graph, node, config, detail::pack(args...));
  }

  /// The kernel as an owner of its library: `to_owned()`, or `to_owned<void(int, float*)>()`, which
  /// fails with `argument_mismatch` unless that signature fits the binary.
  template <class Signature = void>
  [[nodiscard]] Result<Kernel<Signature>> to_owned() const {
    if constexpr (std::is_void_v<Signature>) {
      return detail::Access::make<Kernel<Signature>>(state(), SAFECU_DETAIL_TRY(own(nullptr)));
    } else {
      const Args signature = Kernel<Signature>::signature;
      return detail::Access::make<Kernel<Signature>>(state(), SAFECU_DETAIL_TRY(own(&signature)));
    }
  }

 protected:
  /// \cond
  friend detail::Access;
  explicit LibraryKernel(detail::Ref<detail::KernelState> state) noexcept
      : KernelBase(std::move(state)) {}
  /// \endcond
};

/// A kernel whose signature is known only at run time: a `LibraryKernel` that keeps its library
/// alive.
template <>
class Kernel<void> : public LibraryKernel {
 public:
  /// The kernel, or null for one made from a `CUfunction`. See `KernelAttributes` for the effect.
  CUkernel native_handle() const noexcept { return expose(); }

 private:
  friend detail::Access;
  Kernel(detail::Ref<detail::KernelState> kernel, detail::Ref<detail::Shared> owner) noexcept
      : LibraryKernel(std::move(kernel)), owner_(std::move(owner)) {}

  detail::Copied<detail::Shared> owner_;
};

/// A kernel with a signature, such as `Kernel<void(int, const float*, float*)>`, which keeps its
/// library alive. Arguments are converted to the parameters' types; a wrong count, a narrowing
/// conversion or a buffer of another type does not compile.
template <class... Params>
class Kernel<void(Params...)> : public KernelBase {
  static_assert(((std::is_pointer_v<Params> || detail::PlainValue<Params>) && ...),
                "a kernel's parameters are pointers and plain values");
  template <class... Ts>
  using MistakeIn = typename detail::Parameters<Params...>::template Given<Ts...>::type;

 public:
  /// As `LibraryKernel::launch`.
  template <class... Ts, detail::NoMistake Mistake = MistakeIn<Ts...>>
  [[nodiscard]] Result<void> launch(const Stream& stream, const LaunchConfig& config,
                                    const Ts&... args) const {
    return launch_with(stream, config, detail::convert<Params>(args)...);
  }

  /// As `LibraryKernel::add_to_graph`.
  template <class... Ts, detail::NoMistake Mistake = MistakeIn<Ts...>>
  [[nodiscard]] Result<GraphNode> add_to_graph(Graph& graph, Dependencies dependencies,
                                               const LaunchConfig& config,
                                               const Ts&... args) const {
    return add_args(graph, dependencies, config, detail::pack(detail::convert<Params>(args)...));
  }

  /// As `LibraryKernel::set_graph_node_params`.
  template <class... Ts, detail::NoMistake Mistake = MistakeIn<Ts...>>
  [[nodiscard]] Result<void> set_graph_node_params(UpdatableGraph& graph, GraphNode node,
                                                   const LaunchConfig& config,
                                                   const Ts&... args) const {
    return set_args(graph, node, config, detail::pack(detail::convert<Params>(args)...));
  }

  /// The same kernel as a view, without its signature.
  LibraryKernel view() const& noexcept { return detail::Access::make<LibraryKernel>(state()); }
  /// The view of a temporary could expire at once.
  void view() const&& = delete;

  /// The kernel, or null for one made from a `CUfunction`. See `KernelAttributes` for the effect.
  CUkernel native_handle() const noexcept { return expose(); }

 private:
  friend detail::Access;
  friend LibraryKernel;
  Kernel(detail::Ref<detail::KernelState> kernel, detail::Ref<detail::Shared> owner) noexcept
      : KernelBase(std::move(kernel)), owner_(std::move(owner)) {}

  static constexpr std::array<detail::Arg, sizeof...(Params)> signature{
      // NOLINTNEXTLINE(bugprone-sizeof-expression): pointers are parameters too.
      detail::Arg{nullptr, nullptr, sizeof(Params),
                  detail::type_bits(detail::type_of<Params>())}...};

  detail::Copied<detail::Shared> owner_;
};

}  // namespace safecu
