#include "replay/placement.hpp"

#include <numeric>
#include <random>

namespace safecu::detail {
namespace {

/// `in_gaps` takes quadratic time. These bound the square of the count, over all tries, and those.
constexpr std::size_t most_effort = std::size_t{4096} * 4096;
constexpr std::size_t most_orders = 64;

std::uint64_t first_of(const FreeRanges::Part& part) { return part.range.first; }

/// The indices of those that need room.
std::vector<std::uint32_t> staying(std::span<const Lifetime> lifetimes) {
  std::vector<std::uint32_t> indices(lifetimes.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::erase_if(indices, [&](std::uint32_t i) { return lifetimes[i].end == Lifetime::escapes; });
  return indices;
}

Placement empty_for(std::span<const Lifetime> lifetimes) {
  return {{lifetimes.begin(), lifetimes.end()}, std::vector<std::size_t>(lifetimes.size())};
}

/// As an allocator would. It also finds the most bytes that live at once.
Placement in_order(std::span<const Lifetime> lifetimes, std::size_t& peak) {
  Placement placed = empty_for(lifetimes);
  const std::vector<std::uint32_t> by_start = staying(lifetimes);
  std::vector<std::uint32_t> by_end = by_start;
  std::ranges::sort(by_end, {}, [&](std::uint32_t i) { return lifetimes[i].end; });
  FreeRanges free;
  free.add({{0, PTRDIFF_MAX}});
  std::size_t live = 0;
  auto ending = by_end.begin();
  for (const std::uint32_t i : by_start) {
    for (; lifetimes[*ending].end <= i; ++ending) {
      free.add({{placed.offsets[*ending], lifetimes[*ending].size}});
      live -= lifetimes[*ending].size;
    }
    const AddressRange range = free.take_best(lifetimes[i].size).value_or(FreeRanges::Part()).range;
    placed.offsets[i] = range.first;
    placed.bytes = std::max(placed.bytes, range.end());
    live += range.size;
    peak = std::max(peak, live);
  }
  return placed;
}

/// In that order, each in the lowest gap among those that live at the same time.
Placement in_gaps(std::span<const Lifetime> lifetimes, std::span<const std::uint32_t> order) {
  Placement placed = empty_for(lifetimes);
  std::vector<std::uint32_t> by_offset;
  for (const std::uint32_t i : order) {
    std::size_t offset = 0;
    for (const std::uint32_t other : by_offset) {
      if (other >= lifetimes[i].end || i >= lifetimes[other].end) continue;
      if (offset + lifetimes[i].size <= placed.offsets[other]) break;
      offset = std::max(offset, placed.offsets[other] + lifetimes[other].size);
    }
    placed.offsets[i] = offset;
    placed.bytes = std::max(placed.bytes, offset + lifetimes[i].size);
    const auto offset_of = [&](std::uint32_t each) { return placed.offsets[each]; };
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, offset_of), i);
  }
  return placed;
}

}  // namespace

void FreeRanges::add(const Part& part) {
  const auto touch = [](const Part& left, const Part& right) {
    return left.block == right.block && left.range.end() == right.range.first;
  };
  auto added = std::ranges::lower_bound(parts_, part.range.first, {}, first_of);
  if (added != parts_.begin() && touch(added[-1], part)) {
    (--added)->range.size += part.range.size;
  } else {
    added = parts_.insert(added, part);
  }
  if (added + 1 != parts_.end() && touch(*added, added[1])) {
    added->range.size += added[1].range.size;
    parts_.erase(added + 1);
  }
}

FreeRanges::Part FreeRanges::cut(std::vector<Part>::iterator part, AddressRange range) {
  void* const block = part->block;
  const AddressRange rest{range.end(), part->range.end() - range.end()};
  part->range.size = range.first - part->range.first;
  if (part->range.size != 0) {
    if (rest.size != 0) parts_.insert(part + 1, {rest, block});
  } else if (rest.size != 0) {
    part->range = rest;
  } else {
    parts_.erase(part);
  }
  return {range, block};
}

std::optional<FreeRanges::Part> FreeRanges::take_best(std::size_t size) {
  // The difference wraps around for a part that is too small.
  const auto best = std::ranges::min_element(
      parts_, {}, [&](const Part& part) { return part.range.size - size; });
  if (best == parts_.end() || best->range.size < size) return std::nullopt;
  return cut(best, {best->range.first, size});
}

std::optional<FreeRanges::Part> FreeRanges::take(AddressRange range) {
  const auto after = std::ranges::upper_bound(parts_, range.first, {}, first_of);
  if (after == parts_.begin() || !after[-1].range.covers(range)) return std::nullopt;
  return cut(after - 1, range);
}

void FreeRanges::remove_block(const void* block) {
  std::erase_if(parts_, [&](const Part& part) { return part.block == block; });
}

Placement Placement::of(std::span<const Lifetime> lifetimes, std::size_t enough) {
  std::size_t peak = 0;
  Placement best = in_order(lifetimes, peak);
  enough = std::max(enough, peak + peak / 16);
  // The largest go first. After each try, the one that has ended up on top goes first, and two
  // others change places, or the tries could go round in a circle.
  std::vector<std::uint32_t> order = staying(lifetimes);
  std::ranges::sort(order, {}, [&](std::uint32_t i) { return std::pair(~lifetimes[i].size, i); });
  std::size_t tries = std::min(most_orders, most_effort / (order.size() * order.size() + 1));
  std::minstd_rand random;
  for (; best.bytes > enough && tries > 0; --tries) {
    Placement next = in_gaps(lifetimes, order);
    const auto top = std::ranges::max_element(
        order, {}, [&](std::uint32_t i) { return next.offsets[i] + lifetimes[i].size; });
    std::rotate(order.begin(), top, top + 1);
    const std::size_t one = random() % order.size();
    std::swap(order[one], order[random() % order.size()]);
    if (next.bytes < best.bytes) best = std::move(next);
  }
  return best;
}

}  // namespace safecu::detail
