// The user's hook for failed releases.
#include <safecu/resource/drop.hpp>

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

struct Hook {
  std::mutex mutex;
  std::shared_ptr<void> object;
  void (*call)(void*, const Status&) = nullptr;
};

}  // namespace

void set_drop_hook(std::shared_ptr<void> hook, void (*call)(void*, const Status&)) {
  if (process() == Process::forked) return;
  auto& current = immortal<Hook>();
  const std::lock_guard lock(current.mutex);
  current.object.swap(hook);
  current.call = call;
}

void report_drop_error(const Status& error) noexcept {
  if (!may_call_driver()) return;
  const InUserCode in_user_code;
  auto& hook = immortal<Hook>();
  std::unique_lock lock(hook.mutex);
  const std::shared_ptr<void> object = hook.object;
  const auto call = hook.call;
  lock.unlock();
  try {
    if (call != nullptr) call(object.get(), error);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell.
  }
}

}  // namespace safecu::detail
