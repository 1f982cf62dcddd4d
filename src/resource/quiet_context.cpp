#include "resource/quiet_context.hpp"

#include <chrono>
#include <thread>

#include "resource/registry.hpp"
#include "resource/timeline.hpp"

namespace safecu::detail {
namespace {

/// Far longer than a launch takes if there is room for it.
constexpr std::chrono::microseconds longest_launch{100};

}  // namespace

QuietContext::QuietContext(Context& context) : context_(context) {
  ++context.pauses;
  bool stuck = false;
  bool too_late = false;
  const auto is_quiet = [&](Timeline& timeline) {
    StreamGate& gate = timeline.gate();
    if (!gate.is_in_use() || timeline.context().get() != &context) return true;
    if (too_late) gate.note_stuck();
    stuck = too_late || gate.is_stuck();
    return false;
  };
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (!registry<Timeline>().all_of(is_quiet)) {
    if (stuck) return;
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + longest_launch;
    too_late = now > *deadline;
    std::this_thread::yield();
  }
  quiet_ = true;
}

}  // namespace safecu::detail
