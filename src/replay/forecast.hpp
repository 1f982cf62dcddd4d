// Guessing a step's temporaries from those of earlier steps. It makes no driver call.
#pragma once

#include "replay/placement.hpp"

namespace safecu::detail {

/// An allocator that sees one request at a time can need half as much again as lives at once. So
/// this traces each step, places all its temporaries together, and advises the steps that begin
/// with the same sizes. Wrong advice costs memory, never a result.
class Forecast {
 public:
  struct Advice {
    std::uint32_t index = 0;  ///< Among the step's temporaries.
    bool escapes = false;
    std::optional<std::size_t> offset{};
  };

  Advice allocating(std::size_t size);
  /// For one that has been dropped during its step.
  void freed(std::uint32_t index) { trace_[index].end = static_cast<std::uint32_t>(trace_.size()); }
  /// For one that did not outlive its step, but whose drop was not seen. The next step will tell.
  void freed_at_once(std::uint32_t index) { trace_[index].end = index + 1; }
  /// `went_well` says that the step needed no more memory, and that what escaped was expected to.
  /// Returns true if it has learnt a placement.
  bool end_step(bool went_well);

  /// The most that any placement has needed.
  std::size_t bytes() const { return bytes_; }

 private:
  std::vector<Lifetime> trace_;
  std::vector<Placement> known_;  // The last used first.
  std::size_t followed_ = 0;      // The first that begins as the trace does, if any.
  std::size_t bytes_ = 0;
};

}  // namespace safecu::detail
