// Each thread counts for itself: shared counters would add four locked instructions to an
// allocation and its drop.
#include "memory/usage.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <vector>

#include "driver/api.hpp"
#include "resource/handle.hpp"

namespace safecu::detail {
namespace {

using Counter = std::atomic<std::int64_t>;

struct Counters {
  Counter count{0};
  Counter pool_bytes{0};
  Counter plain_bytes{0};
};

/// A sheet has counters for each device. One whose thread has ended goes, as it stands, to the
/// next.
struct Sheets {
  std::mutex mutex;
  std::deque<std::vector<Counters>> all;
  std::vector<Counters*> spare;
};

constinit thread_local Counters* own_sheet = nullptr;

struct SheetReturn {
  SheetReturn() = default;
  SheetReturn(const SheetReturn&) = delete;
  SheetReturn& operator=(const SheetReturn&) = delete;
  ~SheetReturn() {
    if (process() == Process::forked) return;
    auto& sheets = immortal<Sheets>();
    const std::lock_guard lock(sheets.mutex);
    sheets.spare.push_back(std::exchange(own_sheet, nullptr));
  }
};

/// A thread that drops a buffer in a later destructor of its own takes another, and keeps that.
[[gnu::cold, gnu::noinline]] void take_sheet() {
  static thread_local const SheetReturn at_thread_exit;
  auto& sheets = immortal<Sheets>();
  const std::lock_guard lock(sheets.mutex);
  if (sheets.spare.empty()) {
    own_sheet = sheets.all.emplace_back(api().device_count).data();
  } else {
    own_sheet = sheets.spare.back();
    sheets.spare.pop_back();
  }
}

void add(Counter& counter, std::int64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

Usage usage_on(int ordinal) {
  auto& sheets = immortal<Sheets>();
  const std::lock_guard lock(sheets.mutex);
  const auto total = [&](Counter Counters::* which) {
    std::int64_t sum = 0;
    for (const auto& sheet : sheets.all) sum += sheet[ordinal].*which;
    return static_cast<std::size_t>(std::max<std::int64_t>(sum, 0));
  };
  return {total(&Counters::count), total(&Counters::pool_bytes), total(&Counters::plain_bytes)};
}

void count_usage(int ordinal, MemoryKind kind, std::size_t bytes, int sign) {
  if (own_sheet == nullptr) [[unlikely]]
    take_sheet();
  Counters& counters = own_sheet[ordinal];
  add(counters.count, sign);
  add(kind == MemoryKind::pool ? counters.pool_bytes : counters.plain_bytes,
      sign * static_cast<std::int64_t>(bytes));
}

}  // namespace safecu::detail
