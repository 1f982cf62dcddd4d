// Everything that queued work can use, and that must therefore outlive it.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <safecu/resource/keep_alive.hpp>
#include <vector>

#include "core/range_set.hpp"
#include "resource/handle.hpp"

namespace safecu::detail {

class Context;
class Timeline;

/// A point in a stream's work. See `Timeline`.
using Position = std::uint64_t;

struct Fence {
  Ref<Timeline> timeline;
  Position position = 0;
};

/// The kinds of resource whose release waits for every running kernel, and holds up the launches of
/// all threads meanwhile.
enum class Blocking : std::uint8_t { no, plain, pinned, managed, library, executable, context };

/// A resource notes the streams that it was used on. When its last reference goes, the drop path
/// (drop.cpp) releases it after the work on those streams, and then deletes it.
class Resource : public Shared {
 public:
  /// `context` is null for what needs no driver.
  explicit Resource(Ref<Context> context) : context_(std::move(context)) {}

  const Ref<Context>& context() const { return context_; }

  /// Call before queuing work that uses this on `timeline`. The release will wait for that stream,
  /// and the stream waits for this one's stream-ordered allocation.
  [[nodiscard]] Result<void> use_on(Timeline& timeline) {
    if (ready_on(timeline)) [[likely]]
      return {};
    return first_use_on(timeline);
  }
  /// Whether `use_on` has nothing to do.
  bool ready_on(const Timeline& timeline) const {
    return ordered_on_.load(std::memory_order_acquire) == &timeline;
  }

  /// Makes the release wait for `timeline`. Unlike `use_on`, it queues no wait on that stream.
  void note_use(Timeline& timeline) {
    if (noted_on_.load(std::memory_order_acquire) != &timeline) add_use(timeline, false);
  }

  /// Calls `visit(Timeline&)` for each stream that this was used on. Only for a resource that no
  /// other thread is using.
  template <class Visit>
  void for_each_timeline(Visit visit) {
    for_each_use([&](Use& use) { visit(*use.timeline); });
  }

  /// Takes streams off the list once the work that used this on them is known to have completed.
  /// `current`, which may be null, stays. It makes no driver call and allocates nothing.
  ///
  /// Only for a resource with one user at a time, who calls `note_use` again before queuing work on
  /// any stream but `current`. Buffers and code do not qualify: their users note a stream once.
  void forget_finished_uses(const Timeline* current);

  /// Whether it has been allocated or used on any stream.
  bool has_uses() const;

  /// Waits for the work that has been queued on this.
  [[nodiscard]] Result<void> wait_idle();

  /// Where a stream-ordered allocation takes effect, or null if it is known to have completed.
  const Fence* pending_allocation() const;

  /// The stream of that allocation, even once it has passed, or null if there was none.
  Timeline* allocation_timeline() const;

  /// The graph that allocates this, which alone may use it, with its children, or 0.
  std::uint64_t graph() const { return graph_; }

  /// Whether the host can touch it, so that `wait_idle` must know of every use at once.
  bool host_visible() const { return host_visible_; }

  /// Gives it a name for messages, or takes that away with an empty one.
  [[nodiscard]] Result<void> set_name(std::string_view name);
  /// `before` and the name in quotes, or nothing if it has none.
  std::string quoted_name(std::string_view before) const;

  /// Empty unless it is memory.
  virtual AddressRange addresses() const { return {}; }

  /// Whether kernels in `context`, which is not this one's own, can use it.
  virtual bool reachable_from(const Context& /*context*/) const { return true; }

 protected:
  /// For memory whose allocation has just been queued on `allocated_on`, in that stream's context.
  explicit Resource(Timeline& allocated_on);
  ~Resource() override {
    if (stream_ordered_) context_.forget();
  }

  /// Gives the handle back to the driver, with the context current and captures relaxed. After a
  /// failure it is called again, so it must remember what it has done. `CUDA_ERROR_NOT_READY` is
  /// no failure, and asks to be called later.
  virtual CUresult release() noexcept { return CUDA_SUCCESS; }

  /// Whether `release` waits for unrelated kernels.
  virtual Blocking blocking() const noexcept { return Blocking::no; }

  /// Whether `release` waits behind launches that are blocked on a full queue: see `QuietContext`.
  virtual bool needs_quiet_context() const noexcept { return false; }

  /// For memory whose release blocks: its size, if it can serve a later allocation instead.
  virtual std::size_t reusable_bytes() const noexcept { return 0; }

  /// Queues the release behind the only stream that is still using this, if that can be done.
  virtual bool release_in_order(Timeline& /*timeline*/) noexcept { return false; }

  /// Called when a stream is taken off its list, after the work that used it there has completed.
  virtual void forget(Timeline& /*timeline*/) noexcept {}

  void unreferenced() noexcept override;

  void set_graph(std::uint64_t graph) { graph_ = graph; }
  void set_host_visible() { host_visible_ = true; }

 private:
  friend class DropList;
  friend class DropQueue;
  friend class Releaser;

  struct Use : Fence {     // The position is taken at the drop, or when `ended` is set.
    bool ordered = false;  // The stream has waited for the allocation.
    bool ended = false;    // No work after the position uses the resource.
  };

  template <class Visit>
  void for_each_use(Visit visit) {
    if (first_use_.timeline) visit(first_use_);
    // NOLINTNEXTLINE(misc-const-correctness): some visitors change it.
    for (Use& use : more_uses_) visit(use);
  }

  Result<void> first_use_on(Timeline& timeline);
  void add_use(Timeline& timeline, bool ordered);

  // These need the lock.
  Use* find_use(const Timeline& timeline);
  Use& insert_use(Timeline& timeline);
  std::vector<Use>::iterator place_of(const Timeline& timeline);
  std::vector<Use> take_destroyed_streams();
  Ref<Timeline> take_if_finished(Use& use, const Timeline* current);
  bool is_allocation(const Use& use) const { return stream_ordered_ && &use == &first_use_; }

  Ref<Context> context_;  // Not counted if `stream_ordered_`: the allocating stream holds it.
  std::uint64_t graph_ = 0;
  // The last timeline found in the list with `ordered` set, and the last found at all.
  std::atomic<const Timeline*> ordered_on_{nullptr};
  std::atomic<const Timeline*> noted_on_{nullptr};
  // Allocated in stream order; `first_use_` records where, and is never pruned.
  bool stream_ordered_ = false;
  bool host_visible_ = false;

  mutable std::mutex mutex_;
  std::unique_ptr<std::string> name_;
  Use first_use_;
  std::vector<Use> more_uses_;  // Sorted by the timeline's address.

  // Used only by the drop path.
  bool fenced_ = false;
  std::uint8_t failures_ = 0;
  Position awaited_ = 0;
  Resource* next_ = nullptr;
};

/// A user's object inside a resource. Its destructor can do anything, so nobody may wait for it.
class UserObject {
 public:
  UserObject(KeepAlive object = {}) : object_(std::move(object)) {}
  UserObject(UserObject&&) noexcept = default;
  UserObject& operator=(UserObject&&) noexcept = default;
  ~UserObject();

  const KeepAlive& get() const { return object_; }

 private:
  KeepAlive object_;
};

/// The piece of a message that gives the name of what `state` refers to when the call has failed.
template <class T>
auto name_of(const Ref<T>& state, const char* before = " ") {
  return [&state, before] { return state ? state->quoted_name(before) : std::string(); };
}

inline Ref<Resource> hold(Resource& resource) { return Ref<Resource>::share(&resource); }

/// Fails with `expired` if one of the arguments of `keep_alive` was a dead handle.
[[nodiscard]] Result<void> check_kept(std::initializer_list<Ref<Resource>> resources);

/// Fails unless `resource` may be used by work in `graph`, which is 0 for work on a stream.
/// A graph may yet become a child of the one that allocates some graph memory.
[[nodiscard]] inline Result<void> check_graph(const Resource& resource, std::uint64_t graph) {
  if (resource.graph() != 0 && graph == 0) [[unlikely]]
    return fail(Errc::invalid_argument,
                "graph memory can only be used by nodes of its own graph and its children (or see "
                "ExecutableGraph::memory_after_launch)");
  return {};
}

}  // namespace safecu::detail
