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
  const auto total = [&](auto counter_of) {
    std::int64_t sum = 0;
    for (const ThreadCounters* each : threads.all) sum += counter_of(each->devices_[ordinal]);
    return static_cast<std::size_t>(std::max<std::int64_t>(sum, 0));
  };
  Usage usage{.count = total([](const auto& counters) { return counters.count.load(); })};
  for (std::size_t kind = 0; kind < counted_kinds; ++kind) {
    usage.bytes.at(kind) = total([&](const auto& counters) { return counters.bytes[kind].load(); });
  }
  return usage;
}

}  // namespace safecu::detail
