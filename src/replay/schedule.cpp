#include "replay/schedule.hpp"

namespace safecu::detail {
namespace {

/// A read over more ranges than this merges them, so that many such reads take linear time.
constexpr std::ptrdiff_t most_ranges_in_read = 64;

template <class Clock>
void raise_to(Clock& clock, const Clock& other) {
  for (std::size_t lane = 0; lane < clock.size(); ++lane) {
    clock[lane] = std::max(clock[lane], other[lane]);
  }
}

}  // namespace

Scheduler::Ranges::iterator Scheduler::split_at(std::uint64_t address) {
  const auto next = ranges_.upper_bound(address);
  const auto range = std::prev(next);
  return range->first == address ? range : ranges_.emplace_hint(next, address, range->second);
}

void Scheduler::add_needs(const StepAccess& access, Clock& needs) {
  const bool writes = access.kind == StepAccess::Kind::write;
  for (auto range = std::prev(ranges_.upper_bound(access.address));
       range != ranges_.end() && range->first < access.address + access.size; ++range) {
    raise_to(needs, writes ? range->second.touched : range->second.written);
  }
}

void Scheduler::note(const StepAccess& access, std::size_t lane, Vertex item) {
  const auto first = split_at(access.address);
  const auto end = split_at(access.address + access.size);
  if (access.kind == StepAccess::Kind::write) {
    ranges_.erase(std::next(first), end);
    first->second = {};
    first->second.written[lane] = item + 1;
  } else if (std::distance(first, end) > most_ranges_in_read) {
    for (auto range = std::next(first); range != end; range = ranges_.erase(range)) {
      raise_to(first->second.written, range->second.written);
      raise_to(first->second.touched, range->second.touched);
    }
  }
  for (auto range = first; range != end; ++range) range->second.touched[lane] = item + 1;
}

/// The best is a lane whose last item this one needs, then one that it follows anyway, then an
/// empty one. Failing those, it takes the lane that has been still for longest.
std::size_t Scheduler::choose_lane(const Clock& needs, const Clock& follows) const {
  const auto rank = [&](std::size_t lane) {
    if (tails_[lane] == 0) return std::pair(2, Vertex{0});
    if (tails_[lane] > follows[lane]) return std::pair(3, tails_[lane]);
    return std::pair(tails_[lane] == needs[lane] ? 0 : 1, ~tails_[lane]);
  };
  std::size_t best = 0;
  auto best_rank = rank(best);
  for (std::size_t lane = 1; lane < lanes; ++lane) {
    if (const auto own = rank(lane); own < best_rank)
      std::tie(best, best_rank) = std::pair(lane, own);
  }
  return best;
}

std::size_t Scheduler::place(Vertex item, Clock needs) {
  Clock follows{};
  for (const Vertex needed : needs) {
    if (needed != 0) raise_to(follows, follows_[needed - 1]);
  }
  const std::size_t lane = choose_lane(needs, follows);
  needs[lane] = tails_[lane];

  // From the latest back, as only a later item can make the edge from an earlier one needless.
  follows = {};
  for (;;) {
    Vertex latest = 0;
    for (std::size_t each = 0; each < lanes; ++each) {
      if (needs[each] > follows[each]) latest = std::max(latest, needs[each]);
    }
    if (latest == 0) break;
    edges_.push_back({latest - 1, item});
    raise_to(follows, follows_[latest - 1]);
  }
  follows[lane] = tails_[lane] = item + 1;
  follows_.push_back(follows);
  return lane;
}

const std::vector<Arc>& Scheduler::edges_of(const Step& step) {
  ranges_.clear();
  ranges_.emplace(0, Reach());
  tails_ = {};
  follows_.clear();
  edges_.clear();
  Clock barrier{};  // The last item of unknown reach.
  std::span<const StepAccess> rest = step.accesses;
  std::uint32_t operation = 0;
  for (Vertex item = 0; item < step.items.size(); ++item) {
    const bool is_raw = step.items[item].is_raw;
    std::size_t count = 0;
    while (!is_raw && count < rest.size() && rest[count].operation == operation) ++count;
    const std::span<const StepAccess> accesses = rest.first(count);
    rest = rest.subspan(count);
    operation += is_raw ? 0 : 1;

    if (is_raw || std::ranges::count(accesses, StepAccess::Kind::unknown, &StepAccess::kind) != 0) {
      barrier = {};
      barrier[place(item, tails_)] = item + 1;
      continue;
    }
    Clock needs = barrier;
    for (const StepAccess& access : accesses) add_needs(access, needs);
    const std::size_t lane = place(item, needs);
    for (const StepAccess& access : accesses) note(access, lane, item);
  }
  return edges_;
}

}  // namespace safecu::detail
