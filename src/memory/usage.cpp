#include "memory/usage.hpp"

#include <algorithm>
#include <mutex>

#include "driver/api.hpp"
#include "resource/handle.hpp"
#include "resource/unload.hpp"

namespace safecu::detail {
namespace {

struct AllCounters {
  std::mutex mutex;
  std::vector<ThreadCounters*> all;
  std::vector<ThreadCounters*> unowned;
};

}  // namespace

constinit thread_local ThreadCounters* ThreadCounters::own_ = nullptr;

void ThreadCounters::take() {
  static ThreadSlot slot([](void* each) {
    if (process() == Process::forked) return;
    auto& threads = immortal<AllCounters>();
    const std::lock_guard lock(threads.mutex);
    threads.unowned.push_back(static_cast<ThreadCounters*>(each));
    own_ = nullptr;
  });
  auto& threads = immortal<AllCounters>();
  const std::lock_guard lock(threads.mutex);
  if (threads.unowned.empty()) {
    own_ = threads.all.emplace_back(new ThreadCounters(api().device_count));
  } else {
    own_ = threads.unowned.back();
    threads.unowned.pop_back();
  }
  slot.exchange(own_);
}

Usage usage_on(int ordinal) {
  auto& threads = immortal<AllCounters>();
  const std::lock_guard lock(threads.mutex);
  using Counters = ThreadCounters::Counters;
  const auto total = [&](ThreadCounters::Counter Counters::* which) {
    std::int64_t sum = 0;
    for (const ThreadCounters* each : threads.all) sum += each->devices_[ordinal].*which;
    return static_cast<std::size_t>(std::max<std::int64_t>(sum, 0));
  };
  return {total(&Counters::count), total(&Counters::pool_bytes), total(&Counters::plain_bytes)};
}

}  // namespace safecu::detail
