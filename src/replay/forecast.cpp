#include "replay/forecast.hpp"

#include <utility>

namespace safecu::detail {
namespace {

constexpr std::size_t most_placements = 64;

}  // namespace

Forecast::Advice Forecast::allocating(std::size_t size) {
  const auto index = static_cast<std::uint32_t>(trace_.size());
  trace_.push_back({size});
  for (bool fits_so_far = true; followed_ < known_.size(); ++followed_, fits_so_far = false) {
    const Placement& known = known_[followed_];
    if (index >= known.lifetimes.size() || known.lifetimes[index].size != size) continue;
    if (!fits_so_far && !std::ranges::equal(trace_, std::span(known.lifetimes).first(index + 1), {},
                                            &Lifetime::size, &Lifetime::size))
      continue;
    return {index, known.lifetimes[index].end == Lifetime::escapes, known.offsets[index]};
  }
  // With other sizes, the same results are likely to outlive the step.
  return {index, !known_.empty() && index < known_[0].lifetimes.size() &&
                     known_[0].lifetimes[index].end == Lifetime::escapes};
}

bool Forecast::end_step(bool went_well) {
  auto used = known_.begin() + static_cast<std::ptrdiff_t>(std::exchange(followed_, 0));
  if (!went_well) used = std::ranges::find(known_, trace_, &Placement::lifetimes);
  const bool learns = !went_well && used == known_.end();
  if (learns) {
    if (known_.size() == most_placements) known_.pop_back();
    used = known_.insert(known_.end(), Placement::of(trace_, bytes_));
    bytes_ = std::max(bytes_, used->bytes);
  }
  if (used != known_.end()) std::rotate(known_.begin(), used, used + 1);
  trace_.clear();
  return learns;
}

}  // namespace safecu::detail
