// Paths in a directed graph.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace safecu::detail {

using Vertex = std::uint32_t;

struct Arc {
  Vertex from;
  Vertex to;
};

/// It answers whether one vertex leads to another, mostly at once. For that it splits the graph
/// into chains, and notes at each join how far the heaviest 64 have come. Only a question about a
/// vertex on another chain takes a search, which ends at those 64.
class Dag {
 public:
  Dag(std::size_t vertices, std::span<const Arc> arcs);

  std::size_t size() const { return rank_.size(); }
  bool has_cycle() const { return order_.size() != rank_.size(); }

  // The rest needs a graph without a cycle.
  /// Each vertex comes after those that lead to it.
  std::span<const Vertex> order() const { return order_; }
  std::uint32_t rank(Vertex vertex) const { return rank_[vertex]; }
  std::span<const Vertex> before(Vertex vertex) const { return before_.of(vertex); }

  /// It holds if the two are one.
  bool leads_to(Vertex from, Vertex to) const { return search(from, to, SIZE_MAX); }
  /// The same, but it says no rather than search far.
  bool is_near_before(Vertex from, Vertex to) const { return search(from, to, 16); }
  /// Going back from `vertex`, the first that has no predecessor or several.
  Vertex last_join(Vertex vertex) const { return labels()[vertex].last_join; }

 private:
  /// Each vertex's neighbours on one side.
  class Neighbours {
   public:
    Neighbours(std::size_t vertices, std::span<const Arc> arcs, Vertex Arc::* own,
               Vertex Arc::* other);
    std::span<const Vertex> of(Vertex vertex) const {
      return {all_.data() + starts_[vertex], all_.data() + starts_[vertex + 1]};
    }

   private:
    std::vector<std::uint32_t> starts_;
    std::vector<Vertex> all_;
  };

  static constexpr std::uint32_t none = UINT32_MAX;

  struct Label {
    std::uint32_t chain = none;
    std::uint32_t lane = none;  // Its chain's place in a clock, if that has one.
    std::uint32_t clock = 0;    // Which of `clocks_`. It leaves out the vertex's own chain.
    Vertex next_fork = 0;       // The first from here on its chain that leads off it, or the last.
    Vertex last_join = 0;
    std::uint64_t seen_in = 0;  // The last search that came here.
  };

  /// They are made on first need, as most callers ask only for cycles.
  std::vector<Label>& labels() const;
  bool search(Vertex from, Vertex to, std::size_t most_steps) const;
  void find_chains() const;
  void choose_lanes() const;
  void set_clocks() const;

  Neighbours before_;
  Neighbours after_;
  std::vector<Vertex> order_;
  std::vector<std::uint32_t> rank_;

  mutable std::vector<Label> labels_;
  mutable std::size_t lanes_ = 0;
  mutable std::vector<std::uint32_t> clocks_;  // For each lane, the ranks below this have passed.
  mutable std::vector<Vertex> open_;
  mutable std::uint64_t searches_ = 0;
};

}  // namespace safecu::detail
