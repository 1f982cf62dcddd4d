#include "graph/dag.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace safecu::detail {

Dag::Neighbours::Neighbours(std::size_t vertices, std::span<const Arc> arcs, Vertex Arc::* own,
                            Vertex Arc::* other)
    : starts_(vertices + 1), all_(arcs.size()) {
  for (const Arc& arc : arcs) ++starts_[arc.*own];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (const Arc& arc : std::views::reverse(arcs)) all_[--starts_[arc.*own]] = arc.*other;
}

Dag::Dag(std::size_t vertices, std::span<const Arc> arcs)
    : before_(vertices, arcs, &Arc::to, &Arc::from),
      after_(vertices, arcs, &Arc::from, &Arc::to),
      rank_(vertices) {
  // Until a vertex is taken, its rank counts the predecessors that are not. A cycle is never taken.
  order_.reserve(vertices);
  for (Vertex vertex = 0; vertex < vertices; ++vertex) {
    rank_[vertex] = static_cast<std::uint32_t>(before(vertex).size());
    if (rank_[vertex] == 0) order_.push_back(vertex);
  }
  for (std::uint32_t taken = 0; taken < order_.size(); ++taken) {
    rank_[order_[taken]] = taken;
    for (const Vertex next : after_.of(order_[taken])) {
      if (--rank_[next] == 0) order_.push_back(next);
    }
  }
}

std::vector<Dag::Label>& Dag::labels() const {
  if (labels_.empty()) [[unlikely]] {
    labels_.resize(order_.size());
    find_chains();
    choose_lanes();
    set_clocks();
  }
  return labels_;
}

/// A chain goes on with the free successor that has the longest way ahead of it.
void Dag::find_chains() const {
  std::vector<std::uint32_t> ahead(order_.size(), 1);
  for (const Vertex vertex : std::views::reverse(order_)) {
    for (const Vertex next : after_.of(vertex))
      ahead[vertex] = std::max(ahead[vertex], ahead[next] + 1);
  }
  for (const Vertex vertex : order_) {
    Label& label = labels_[vertex];
    if (label.chain == none) label.chain = vertex;
    label.last_join = before(vertex).size() == 1 ? labels_[before(vertex)[0]].last_join : vertex;
    Vertex heir = none;
    for (const Vertex next : after_.of(vertex)) {
      if (labels_[next].chain == none && (heir == none || ahead[next] > ahead[heir])) heir = next;
    }
    if (heir != none) labels_[heir].chain = label.chain;
  }
  for (const Vertex vertex : std::views::reverse(order_)) {
    const std::span<const Vertex> next = after_.of(vertex);
    const bool goes_straight = next.size() == 1 && labels_[next[0]].chain == labels_[vertex].chain;
    labels_[vertex].next_fork = goes_straight ? labels_[next[0]].next_fork : vertex;
  }
}

/// A chain weighs what a search along it would cost.
void Dag::choose_lanes() const {
  constexpr std::size_t most_lanes = 64;
  constexpr std::uint32_t least_weight = 8;
  std::vector<std::uint32_t> weights(order_.size());
  for (const Vertex vertex : order_) {
    if (labels_[vertex].next_fork != vertex) continue;
    weights[labels_[vertex].chain] += static_cast<std::uint32_t>(after_.of(vertex).size());
  }
  std::vector<Vertex> heads;
  std::ranges::copy_if(order_, std::back_inserter(heads),
                       [&](Vertex head) { return weights[head] >= least_weight; });
  lanes_ = std::min(heads.size(), most_lanes);
  std::ranges::nth_element(heads, heads.begin() + static_cast<std::ptrdiff_t>(lanes_),
                           std::greater(), [&](Vertex head) { return weights[head]; });
  for (std::uint32_t lane = 0; lane < lanes_; ++lane) labels_[heads[lane]].lane = lane;
  for (Label& label : labels_) label.lane = labels_[label.chain].lane;
}

void Dag::set_clocks() const {
  clocks_.assign(lanes_, 0);  // That of a vertex which nothing leads to.
  std::uint32_t count = 1;
  for (const Vertex vertex : order_) {
    Label& label = labels_[vertex];
    const std::span<const Vertex> earlier = before(vertex);
    if (earlier.empty()) continue;
    const Label& first = labels_[earlier[0]];
    if (earlier.size() == 1 && (first.lane == none || first.chain == label.chain)) {
      label.clock = first.clock;
      continue;
    }
    label.clock = count++;
    clocks_.resize(count * lanes_);
    std::uint32_t* const own = clocks_.data() + label.clock * lanes_;
    for (const Vertex each : earlier) {
      const Label& other = labels_[each];
      std::transform(own, own + lanes_, clocks_.data() + other.clock * lanes_, own,
                     std::ranges::max);
      if (other.lane != none) own[other.lane] = std::max(own[other.lane], rank_[each] + 1);
    }
  }
}

bool Dag::search(Vertex from, Vertex to, std::size_t most_steps) const {
  if (rank_[from] >= rank_[to]) return from == to;
  std::vector<Label>& all = labels();
  const Label& goal = all[to];
  const auto is_known_to_lead = [&](Vertex vertex) {
    const Label& label = all[vertex];
    return label.chain == goal.chain ||
           (label.lane != none && rank_[vertex] < clocks_[goal.clock * lanes_ + label.lane]);
  };
  if (is_known_to_lead(from)) return true;
  ++searches_;
  open_.assign(1, from);
  for (std::size_t i = 0; i < open_.size(); ++i) {
    if (all[open_[i]].lane != none) continue;  // Its clock has said no.
    for (const Vertex next : after_.of(all[open_[i]].next_fork)) {
      if (most_steps-- == 0) return false;
      if (rank_[next] > rank_[to] || std::exchange(all[next].seen_in, searches_) == searches_)
        continue;
      if (is_known_to_lead(next)) return true;
      open_.push_back(next);
    }
  }
  return false;
}

}  // namespace safecu::detail
