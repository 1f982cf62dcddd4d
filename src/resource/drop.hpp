// The one path by which every resource is released.
#pragma once

#include <optional>

#include "driver/check.hpp"
#include "resource/resource.hpp"

namespace safecu::detail {

/// Releases and deletes `resource`, whose count is zero, or queues it. It never waits.
void drop(Resource& resource) noexcept;

/// What `serve_drops` may wait for. By default, that is nothing.
struct WaitPolicy {
  enum When {
    never,
    when_idle,  ///< While no stream that safecu knows has work, unless the user forbids it.
    always,
  };

  When blocking = never;               ///< When to make the releases that block.
  std::optional<Blocking> only{};      ///< Limits those to one kind.
  const Timeline* callers = nullptr;   ///< The stream that the caller is about to use.
  const Timeline* timeline = nullptr;  ///< Waits for this stream.
  const Context* context = nullptr;    ///< Waits for all streams of this context.
  bool everything = false;             ///< Waits for all streams, and for other threads' releases.
};

/// Releases the queued resources that are ready, and returns the first failure. All failures go to
/// the hook, and their resources stay for another try. It can run a user's destructor, which may
/// assign to any handle: read the caller's handles afterwards, or hold their states.
std::optional<Status> serve_drops(const WaitPolicy& policy = {}) noexcept;

/// Has `source`, unless it is null, called first by each `serve_drops` that may make blocking
/// releases. It drops the references that only something outside this process can end.
void set_drop_source(void (*source)() noexcept);

/// Whether `serve_drops` has anything to do that does not block.
bool has_drops_to_serve() noexcept;

/// Whether releases of that kind are waiting for a moment at which they may block.
bool has_blocked_drops(Blocking kind);

/// A dropped, idle resource with `least` to `most` reusable bytes, or null. It comes back with a
/// count of one, as if it had never been used.
Ref<Resource> revive_dropped(Blocking kind, const Context& context, std::size_t least,
                             std::size_t most);

/// Whether this thread may record events and free memory on a stream that it was not asked to use.
/// Inside `serve_drops` it may not if other code has the stream's handle: a raw launch could be
/// blocked on its full queue, and these calls would wait behind it.
bool may_record_on(const Timeline& timeline);

/// Lasts while the drop path runs a user's code. That may wait for a thread that is in `collect`,
/// so `collect` does not wait for this thread meanwhile.
class InUserCode {
 public:
  InUserCode();
  InUserCode(const InUserCode&) = delete;
  InUserCode& operator=(const InUserCode&) = delete;
  ~InUserCode();

 private:
  bool had_claim_;
};

/// While it lasts, this thread's drops only go to the queue, so that it may hold a lock.
class DropLater {
 public:
  DropLater();
  DropLater(const DropLater&) = delete;
  DropLater& operator=(const DropLater&) = delete;
  ~DropLater();

 private:
  bool before_;
};

/// Calls the user's drop error hook. No lock may be held.
void report_drop_error(const Status& error) noexcept;

/// Makes a driver call that takes back part of a failed operation. The caller already has a failure
/// to return, so if this fails too it gets a second try and then goes to the hook.
template <class Call>
bool undo(Call call, const char* action) noexcept {
  CUresult result = call();
  if (result != CUDA_SUCCESS && !is_fatal(result)) result = call();
  if (const auto undone = check(result, action); !undone) report_drop_error(undone.error());
  return result == CUDA_SUCCESS;
}

}  // namespace safecu::detail
