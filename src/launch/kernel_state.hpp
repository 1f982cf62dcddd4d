// What all views of one kernel share.
#pragma once

#include <safecu/launch/arguments.hpp>
#include <safecu/launch/attribute.hpp>
#include <safecu/launch/config.hpp>
#include <string>

#include "resource/room.hpp"

namespace safecu::detail {

class CodeOwner;
class KernelState;

inline constexpr Dim3 no_cluster{0, 0, 0};
inline constexpr std::int64_t portable_cluster_size = 8;

/// A kernel's parameters. An over-aligned one has different offsets on different architectures.
struct Layout {
  std::vector<KernelParamInfo> params;
  std::vector<ParamSpec> specs;
  std::vector<ArgType> types;  ///< The types that the mangled name shows, for messages.
  std::size_t block_size = 0;
  bool has_padding = false;
};

/// What is known of a kernel before the driver is asked.
struct KernelSource {
  std::string symbol;
  /// As the image has it for the device that the code was loaded through.
  std::optional<std::size_t> param_count{};
  bool strict_types = false;
  /// For relocatable code: what ends the message if the driver cannot load the kernel.
  std::string unlinked{};  // NOLINT(readability-redundant-member-init): -Wextra wants it.
};

/// A kernel as loaded in one context.
struct Binding {
  std::uint64_t context = 0;
  CUfunction function = nullptr;
  int ordinal = 0;
  int max_threads = 0;
  /// For a kernel whose `__block_size__` has a cluster, the driver's grid counts these.
  Dim3 grid_unit{};
  Layout layout;
  static constexpr std::uint64_t any_block = UINT64_MAX;
  /// For `fixed_block()`: 0 until it is known, then 16 bits for each extent, or `any_block`.
  mutable std::atomic<std::uint64_t> fixed_block{0};
  std::unique_ptr<Binding> next;
};

/// A kernel's limit on dynamic shared memory, raised for the driver calls that need it. Unless it
/// is kept, it goes back to what it was, and safecu's other calls never see that it changed.
class RaisedLimit {
 public:
  RaisedLimit() = default;
  RaisedLimit(const RaisedLimit&) = delete;
  RaisedLimit& operator=(const RaisedLimit&) = delete;
  ~RaisedLimit() {
    if (lock_) [[unlikely]]
      lower();
  }

  /// Makes room for that many bytes, or says why there is none. The code must be pinned or owned.
  [[nodiscard]] Result<void> raise(KernelState& kernel, const Context& context, std::size_t bytes) {
    return bytes == 0 ? Result<void>() : raise_to(kernel, context, bytes);
  }
  void keep() {
    if (lock_) [[unlikely]]
      publish();
  }

 private:
  Result<void> raise_to(KernelState& kernel, const Context& context, std::size_t bytes);
  void lower() noexcept;
  void publish();

  KernelState* kernel_ = nullptr;
  int ordinal_ = 0;
  int before_ = 0;
  std::unique_lock<std::recursive_mutex> lock_;
};

/// The state that a kernel's views share: it outlives the library, so that they can tell that it is
/// gone. Whatever calls the driver needs the code pinned or owned. The lock is never held across a
/// driver call, since expiry takes it and a drop must not wait.
class KernelState final : public Shared {
 public:
  /// Either handle may be null. With only a function, the kernel runs in the owner's context alone.
  KernelState(CodeOwner& owner, CUkernel kernel, CUfunction function, KernelSource source);

  const std::string& symbol() const { return source_.symbol; }
  /// The name for messages.
  const std::string& label() const { return label_; }
  CUkernel native() const { return kernel_; }

  struct Unpin {
    void operator()(Resource* /*code*/) const { kernel->unpin(); }
    KernelState* kernel;
  };
  using Pin = std::unique_ptr<Resource, Unpin>;

  /// The code, kept loaded for the length of a call. Fails with `expired`.
  [[nodiscard]] Result<Pin> pin() {
    SAFECU_TRY(may_call_driver());
    std::size_t pins = pins_.load(std::memory_order_relaxed);
    do {
      if (pins == 0 || expired_.load()) [[unlikely]]
        return gone();
    } while (!pins_.compare_exchange_weak(pins, pins + 1, std::memory_order_acquire));
    return Pin(code_.get(), {this});
  }
  /// A new share in the library. Fails with `expired`.
  [[nodiscard]] Result<Ref<CodeOwner>> own() const;
  /// Null once expired. Only a caller who has a share in it may use it.
  CodeOwner* owner() const { return owner_.load(std::memory_order_relaxed); }
  [[nodiscard]] Result<void> check_alive() const;
  bool is_expired() const { return expired_.load(); }
  void expire();

  /// On first use in `context`, loads the kernel there and reads its layout. In the context that
  /// the library was loaded through, it also fills the attribute cache.
  [[nodiscard]] Result<const Binding*> bind(const Context& context) {
    if (const Binding* known = known_binding(context)) [[likely]]
      return known;
    return add_binding(context);
  }
  /// The same, and makes room if the code does not fit. No lock may be held.
  [[nodiscard]] Result<const Binding*> load(const Context& context) {
    return with_room(context, [&] { return bind(context); });
  }
  /// Null before the first use.
  const Binding* known_binding(const Context& context) const {
    const Binding* each = bindings_.load(std::memory_order_acquire);
    while (each != nullptr && each->context != context.id()) each = each->next.get();
    return each;
  }
  /// The parameters in the context that the library was loaded through.
  const ParamCache& param_cache() const { return param_cache_; }

  const AttributeRow* rows() const { return rows_.data(); }
  /// The device that `choice` means for this kernel.
  [[nodiscard]] Result<int> ordinal_for(DeviceChoice choice) const {
    return choice.is_default() ? default_ordinal(home_ordinal_) : choice.ordinal();
  }
  [[nodiscard]] Result<int> attribute(FunctionAttribute which, int ordinal);
  /// The cluster size that the kernel always has, or `no_cluster`.
  [[nodiscard]] Result<Dim3> required_cluster(const Context& context) {
    if (known_to_need_no_cluster(context)) [[likely]]
      return no_cluster;
    return fetch_required_cluster(context);
  }
  bool known_to_need_no_cluster(const Context& context) const {
    constexpr auto width = static_cast<std::size_t>(FunctionAttribute::required_cluster_width);
    return rows_[context.ordinal()].values[width].load(std::memory_order_relaxed) == 0;
  }
  bool known_to_allow_shared(std::size_t bytes, const Context& context) const {
    constexpr auto limit =
        static_cast<std::size_t>(FunctionAttribute::max_dynamic_shared_size_bytes);
    return bytes == 0 || std::cmp_less_equal(bytes, rows_[context.ordinal()].values[limit].load(
                                                        std::memory_order_relaxed));
  }
  [[nodiscard]] Result<void> set_attribute(FunctionAttribute which, std::int64_t value,
                                           int ordinal);
  [[nodiscard]] Result<void> set_cache_config(FunctionCache config, int ordinal);
  /// The most dynamic shared memory that a launch can have.
  [[nodiscard]] Result<std::size_t> most_shared(const Context& context);
  /// Fails with the reason if that is less than `bytes`.
  [[nodiscard]] Result<void> check_shared(std::size_t bytes, const Context& context);
  /// Call once the user has a native handle, through which attributes can change behind the cache.
  void stop_caching_settable();

 private:
  friend RaisedLimit;

  ~KernelState() override;
  [[gnu::cold]] static Failure gone();
  void unpin() {
    if (pins_.fetch_sub(1, std::memory_order_acq_rel) == 1) code_ = {};
  }
  Result<const Binding*> add_binding(const Context& context);
  Result<Layout> read_layout(const Context& context, CUfunction function) const;
  Result<void> enter(Scope& scope, const Resource& code, int ordinal) const;
  CUresult ask_driver(int& value, FunctionAttribute which, int ordinal) const;
  Result<int> read_attribute(FunctionAttribute which, int ordinal, bool raw_sets);
  template <class Visit>
  Result<void> for_each_function(int ordinal, Visit visit) const;
  Result<void> store_attribute(FunctionAttribute which, int value, int ordinal);
  Result<Dim3> fetch_required_cluster(const Context& context);
  void prefetch_attributes();
  bool may_cache(FunctionAttribute which) const;
  void forget_attributes(int ordinal);

  const CUkernel kernel_;
  const CUfunction function_;
  const KernelSource source_;
  const std::string label_;
  const int home_ordinal_;
  const std::uint64_t home_context_;

  Ref<Resource> code_;
  std::atomic<std::size_t> pins_{1};  // Calls in progress, plus one until it expires.

  mutable std::mutex mutex_;
  std::atomic<CodeOwner*> owner_;  // It changes under the lock.
  std::atomic<bool> expired_{false};
  std::vector<AttributeRow> rows_;
  std::uint64_t changes_ = 0;  // A value fetched across a change is not cached.
  std::atomic<bool> cache_settable_{true};
  std::atomic<Binding*> bindings_{nullptr};  // Newest first; it only grows.
  ParamCache param_cache_;

  std::recursive_mutex setting_;             // Orders the driver calls that set attributes.
  std::vector<bool> shared_limit_is_users_;  // For each device.
};

/// Those that are in its registry hear when kernels have expired, on any thread and in any drop.
class CodeWatcher : public Shared {
 public:
  /// It must not wait.
  virtual void kernels_expired() noexcept = 0;

  /// Counts the libraries that safecu has unloaded. Another kernel may get the handle of theirs.
  static inline constinit std::atomic<std::uint64_t> unloads{0};
};

/// What owners of a library share. When the last goes, the kernels expire and the code is dropped.
class CodeOwner : public Shared {
 public:
  explicit CodeOwner(Ref<Resource> code) : code_(std::move(code)) {}

  /// An owner of just one kernel that somebody else loaded.
  [[nodiscard]] static Result<Ref<CodeOwner>> borrow(Ref<Context> context, CUkernel kernel,
                                                     CUfunction function, KeepAlive keep);

  const Ref<Resource>& code() const { return code_; }
  /// The context that the code was loaded through.
  const Ref<Context>& home() const { return code_->context(); }
  /// For `borrow`'s result.
  KernelState& only_kernel() const { return *kernels_.front(); }

  /// Stops caching the settable attributes of all its kernels, as the user has a native handle.
  void expose();
  /// Keeps `context` alive, since a `CUfunction` in it has been handed out.
  void keep_context(const Ref<Context>& context);

 protected:
  ~CodeOwner() override;
  /// The caller holds `mutex`.
  KernelState& add_kernel(CUkernel kernel, CUfunction function, KernelSource source);

  std::mutex mutex;

 private:
  std::vector<Ref<Context>> contexts_;
  const Ref<Resource> code_;
  std::vector<Ref<KernelState>> kernels_;
  bool exposed_ = false;
};

}  // namespace safecu::detail
