#include "memory/usage.hpp"

#include <algorithm>
#include <mutex>

#include "driver/api.hpp"
#include "resource/handle.hpp"
#include "resource/unload.hpp"

namespace safecu::detail {
namespace {

struct Sheets {
  std::mutex mutex;
  std::vector<Sheet*> all;
  std::vector<Sheet*> unowned;
};

}  // namespace

constinit thread_local Sheet* Sheet::own_ = nullptr;

void Sheet::take() {
  static ThreadSlot slot([](void* sheet) {
    if (process() == Process::forked) return;
    auto& sheets = immortal<Sheets>();
    const std::lock_guard lock(sheets.mutex);
    sheets.unowned.push_back(static_cast<Sheet*>(sheet));
    own_ = nullptr;
  });
  auto& sheets = immortal<Sheets>();
  const std::lock_guard lock(sheets.mutex);
  if (sheets.unowned.empty()) {
    own_ = sheets.all.emplace_back(new Sheet(api().device_count));
  } else {
    own_ = sheets.unowned.back();
    sheets.unowned.pop_back();
  }
  slot.exchange(own_);
}

Usage usage_on(int ordinal) {
  auto& sheets = immortal<Sheets>();
  const std::lock_guard lock(sheets.mutex);
  using Counters = Sheet::Counters;
  const auto total = [&](Sheet::Counter Counters::* which) {
    std::int64_t sum = 0;
    for (const Sheet* sheet : sheets.all) sum += sheet->devices_[ordinal].*which;
    return static_cast<std::size_t>(std::max<std::int64_t>(sum, 0));
  };
  return {total(&Counters::count), total(&Counters::pool_bytes), total(&Counters::plain_bytes)};
}

}  // namespace safecu::detail
