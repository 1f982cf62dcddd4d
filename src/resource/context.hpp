// A CUDA context and what is fixed about its device.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "driver/scope.hpp"
#include "resource/resource.hpp"

namespace safecu::detail {

/// What launches are checked against. None of it can change, and all is quick to query.
struct DeviceLimits {
  int major = 0;
  int minor = 0;
  std::array<int, 3> max_grid{};
  std::array<int, 3> max_block{};
  int max_shared_bytes = 0;  ///< For a block, static and dynamic, once a kernel has opted in.
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
  int clusters = 0;
  int cooperative = 0;
  int memory_pools = 0;  ///< Graph memory needs them too.
  int managed_memory = 0;
  int concurrent_managed_access = 0;  ///< The host may touch managed memory while kernels run.
  int maps_host_memory = 0;
  int unified_addressing = 0;
  int reads_host_pages = 0;  ///< Through the host's page tables, so that copies need no staging.
  int least_priority = 0;
  int greatest_priority = 0;  ///< The lowest number.

  std::uint64_t resident_threads() const {
    return std::uint64_t{1} * multiprocessors * threads_per_multiprocessor;
  }
};

/// What a later layer sets up once for a context. It must not hold a reference to the context.
class Attachment {
 public:
  virtual ~Attachment() = default;
  /// As `Resource::release`; it may block.
  virtual CUresult release() noexcept = 0;
  /// A failure on the GPU that no `sync` has reported yet.
  virtual std::optional<Status> take_failure() = 0;
};

/// There is one of these for each native context that safecu uses, however it was reached.
class Context final : public Resource {
 public:
  [[nodiscard]] static Result<Ref<Context>> primary(int ordinal);
  [[nodiscard]] static Result<Ref<Context>> wrap(CUcontext native, KeepAlive keep, bool adopt);

  /// Null once safecu has released the context with that `id`.
  static Ref<Context> find(std::uint64_t id);
  /// Every context that safecu is using.
  static std::vector<Ref<Context>> all();

  CUcontext native() const { return native_; }
  /// Unlike the handle, this is never given to another context.
  std::uint64_t id() const { return id_; }
  int ordinal() const { return ordinal_; }
  bool is_primary() const { return ownership_ == Ownership::primary; }
  const DeviceLimits& limits() const { return limits_; }

  /// Sets up what pool memory needs, if that is still to do. Creating a stream can wait for running
  /// kernels, so this comes ahead of any allocation or drop. It needs a relaxed scope.
  [[nodiscard]] Result<void> prepare_pools();
  /// A stream that never has work, to allocate and free on where the user's cannot be used. It is
  /// there after `prepare_pools`.
  CUstream pool_stream() const { return pool_stream_.load(); }

  void add_peer(const Context& peer);
  /// Whether this context was given access to `peer`'s plain memory.
  bool has_peer(const Context& peer) const;
  /// Whether it was given access to the current pool of that device.
  bool has_peer_device(int ordinal) const;

  /// Keeps a failure that has no caller, such as a host callback's, for the next `sync`.
  void post_failure(Status failure);
  [[nodiscard]] Result<void> take_failure();

  /// The attachment, which `make` returns on first use.
  [[nodiscard]] Result<Attachment*> attachment(
      Result<std::unique_ptr<Attachment>> (*make)(const Context&));

  /// How many `QuietContext`s are holding back its launches.
  std::atomic<int> pauses{0};
  /// How many replays are running a body on its streams.
  std::atomic<int> bodies{0};
  /// Work on the legacy stream splits the steps on blocking streams.
  std::atomic<int> legacy_splits{0};
  std::atomic<bool> has_had_blocking_body{false};

 private:
  enum class Ownership { borrowed, primary, adopted, released };
  struct Peer {
    std::uint64_t id;
    int ordinal;
  };

  Context(CUcontext native, std::uint64_t id, int ordinal, const DeviceLimits& limits)
      : Resource({}), native_(native), id_(id), ordinal_(ordinal), limits_(limits) {}
  ~Context() override;
  static Result<Ref<Context>> find_or_add(CUcontext native);
  bool take_ownership(Ownership ownership);
  CUresult release() noexcept override;
  CUresult release_own_objects();
  Blocking blocking() const noexcept override;

  const CUcontext native_;
  const std::uint64_t id_;
  const int ordinal_;
  const DeviceLimits limits_;
  std::atomic<Ownership> ownership_{Ownership::borrowed};

  mutable std::mutex mutex_;
  std::vector<UserObject> keep_;
  std::vector<Peer> peers_;
  std::optional<Status> failure_;

  std::mutex preparing_;
  std::atomic<CUstream> pool_stream_{nullptr};
  bool keeps_pool_memory_ = false;

  std::mutex attaching_;  // Held while the driver loads, so no callback may need it.
  std::atomic<Attachment*> attachment_{nullptr};
};

/// Fails with `not_supported` unless the device has memory pools, which `feature` needs.
[[nodiscard]] Result<void> require_pools(const Context& context, const char* feature);

[[nodiscard]] Result<void> check_ordinal(int ordinal);

/// The device of the thread's current context, or `otherwise` if it has none.
[[nodiscard]] Result<int> default_ordinal(int otherwise);

/// Fails unless `priority` is one that streams and launches can have in `context`.
[[nodiscard]] Result<void> check_priority(const Context& context, int priority);

[[nodiscard, gnu::cold]] Failure unreachable(const Resource& resource, const Context& context);

/// Fails unless a kernel or fill in `context` and `graph` may use `resource`.
[[nodiscard]] inline Result<void> check_reach(const Resource& resource, const Context& context,
                                              std::uint64_t graph) {
  if (resource.context().get() != &context && !resource.reachable_from(context)) [[unlikely]]
    return unreachable(resource, context);
  return check_graph(resource, graph);
}

}  // namespace safecu::detail
