// At exit, the atexit handlers and the destructors of statics run before any function marked as a
// destructor. In dlclose they run after those without a priority, and before those with one.
#include "resource/unload.hpp"

#include <dlfcn.h>
#include <link.h>

#include <mutex>
#include <safecu/resource/drop.hpp>
#include <vector>

#include "driver/api.hpp"
#include "resource/handle.hpp"

namespace safecu::detail {
namespace {

struct Keys {
  std::mutex mutex;
  std::vector<pthread_key_t> all;
};

[[gnu::destructor]] void before_statics() { is_unloading = process() == Process::running; }

[[gnu::destructor(101)]] void after_statics() {
  if (!is_unloading || api().device_count == 0) return;
  static_cast<void>(collect());  // Its failures have gone to the hook.
  auto& keys = immortal<Keys>();
  const std::lock_guard lock(keys.mutex);
  for (const pthread_key_t key : keys.all) pthread_key_delete(key);
}

}  // namespace

void stay_loaded() {
  static constinit std::atomic<bool> done{false};
  Dl_info info{};
  link_map* object = nullptr;
  if (done.exchange(true) ||
      dladdr1(&done, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) {
    return;
  }
  dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

ThreadSlot::ThreadSlot(void (*at_thread_exit)(void*))
    : has_key_(pthread_key_create(&key_, at_thread_exit) == 0) {
  auto& keys = immortal<Keys>();
  const std::lock_guard lock(keys.mutex);
  if (has_key_) keys.all.push_back(key_);
}

void* ThreadSlot::exchange(void* value) {
  if (!has_key_) return nullptr;  // The process has run out of keys, so the values leak.
  void* before = pthread_getspecific(key_);
  pthread_setspecific(key_, value);
  return before;
}

}  // namespace safecu::detail
