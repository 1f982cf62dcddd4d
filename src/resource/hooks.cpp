#include "resource/hooks.hpp"

#include <cstdio>
#include <safecu/resource/drop.hpp>

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

template <class... Args>
class Hook {
 public:
  using Call = void (*)(void*, Args...);

  void set(std::shared_ptr<void>& object, Call call) {
    if (process() == Process::forked) return;
    const std::lock_guard lock(mutex_);
    object_.swap(object);
    call_ = call;
  }

  /// Returns false if none is set.
  bool tell(Args... args) noexcept {
    const InUserCode in_user_code;
    std::unique_lock lock(mutex_);
    const std::shared_ptr<void> object = object_;
    const Call call = call_;
    lock.unlock();
    try {
      if (call != nullptr) call(object.get(), args...);
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell.
    }
    return call != nullptr;
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<void> object_;
  Call call_ = nullptr;
};

using DropHook = Hook<const Status&>;
using RaceHook = Hook<const GraphNode*, const std::string&>;

}  // namespace

void set_drop_hook(std::shared_ptr<void> hook, DropHook::Call call) {
  immortal<DropHook>().set(hook, call);
}

void set_race_hook(std::shared_ptr<void> hook, RaceHook::Call call) {
  immortal<RaceHook>().set(hook, call);
}

void report_drop_error(const Status& error) noexcept {
  if (may_call_driver()) immortal<DropHook>().tell(error);
}

void report_race(const GraphNode* pair, const std::string& description) noexcept {
  // A hook that reads the buffer to show it would race too, again and again.
  static constinit thread_local bool in_hook = false;
  if (std::exchange(in_hook, true)) return;
  if (!immortal<RaceHook>().tell(pair, description))
    std::fprintf(stderr, "safecu: %s\n", description.c_str());
  in_hook = false;
}

}  // namespace safecu::detail
