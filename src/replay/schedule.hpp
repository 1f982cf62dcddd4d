// The edges that a step needs when only its accesses order it.
#pragma once

#include <memory_resource>

#include "graph/dag.hpp"
#include "replay/step.hpp"

namespace safecu::detail {

/// It puts each item at the end of one of a few lanes. That bounds the graph's width, with which
/// the cost of a launch grows, and lets a small clock say what an item follows. It allocates only
/// to grow.
class Scheduler {
 public:
  /// By ascending `to`. The result lasts until the next call.
  const std::vector<Arc>& edges_of(const Step& step);

 private:
  static constexpr std::size_t lanes = 16;
  /// For each lane, one more than the index of an item on it, or 0.
  using Clock = std::array<Vertex, lanes>;
  /// The last items to reach the bytes from a key of the map up to the next.
  struct Reach {
    Clock written{};
    Clock touched{};
  };
  using Ranges = std::pmr::map<std::uint64_t, Reach>;

  Ranges::iterator split_at(std::uint64_t address);
  void add_needs(const StepAccess& access, Clock& needs);
  void note(const StepAccess& access, std::size_t lane, Vertex item);
  std::size_t choose_lane(const Clock& needs, const Clock& follows) const;
  std::size_t place(Vertex item, Clock needs);

  std::pmr::unsynchronized_pool_resource nodes_{std::pmr::new_delete_resource()};
  Ranges ranges_{&nodes_};
  Clock tails_{};
  std::vector<Clock> follows_;  // For each item, itself included.
  std::vector<Arc> edges_;
};

}  // namespace safecu::detail
