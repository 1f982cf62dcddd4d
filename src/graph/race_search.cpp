#include "graph/race_search.hpp"

#include <set>

namespace safecu::detail {
namespace {

/// Earlier accesses. It folds those that lead to one vertex into an entry for that vertex, so that
/// whatever follows it need not ask about each.
class Frontier {
 public:
  explicit Frontier(const Dag& order) : order_(order) {}

  void clear() {
    top_.clear();
    folded_.clear();
  }
  /// They must come in the graph's order, as must the calls below.
  void add(Vertex site, std::uint32_t use) { top_.push_back({site, use, 0}); }

  /// Calls `visit(use)` for each that does not lead to `site`, while that returns true. With
  /// `is_barrier`, all later accesses must follow `site` or race with it.
  template <class Visit>
  void for_each_unordered(Vertex site, bool is_barrier, Visit visit) {
    if (top_.empty()) return;
    const std::size_t first = folded_.size();
    const auto leads_here = [&](const Entry& entry) { return order_.leads_to(entry.vertex, site); };
    std::erase_if(top_, [&](const Entry& entry) {
      const bool leads = leads_here(entry);
      if (leads) folded_.push_back(entry);
      return leads;
    });
    for (open_ = top_; !open_.empty();) {
      const Entry entry = open_.back();
      open_.pop_back();
      if (entry.count == 0 && !visit(entry.index)) break;
      if (entry.count == 0) continue;
      std::ranges::remove_copy_if(std::span(folded_).subspan(entry.index, entry.count),
                                  std::back_inserter(open_), leads_here);
    }
    const std::span<const Entry> ordered = std::span(folded_).subspan(first);
    if (ordered.size() == 1 && !is_barrier) {
      top_.push_back(ordered[0]);
      folded_.pop_back();
    } else if (!ordered.empty()) {
      top_.push_back({is_barrier ? site : meeting_point(ordered, site),
                      static_cast<std::uint32_t>(first),
                      static_cast<std::uint32_t>(ordered.size())});
    }
  }

 private:
  struct Entry {
    Vertex vertex;
    std::uint32_t index;  // Of the use or, unless `count` is 0, of the first in `folded_`.
    std::uint32_t count;
  };

  /// A vertex that all of `entries` lead to, as they do to `site`. The earlier it is, the more of
  /// the later accesses follow it.
  Vertex meeting_point(std::span<const Entry> entries, Vertex site) const {
    const auto all_lead_to = [&](Vertex vertex) {
      return std::ranges::all_of(
          entries, [&](const Entry& entry) { return order_.is_near_before(entry.vertex, vertex); });
    };
    const Vertex last = std::ranges::max(entries, {}, [&](const Entry& entry) {
                          return order_.rank(entry.vertex);
                        }).vertex;
    if (all_lead_to(last)) return last;
    constexpr std::size_t most_tries = 8;
    Vertex join = order_.last_join(site);
    for (std::size_t step = 0; step < most_tries; ++step) {
      const auto before =
          order_.before(join).first(std::min(order_.before(join).size(), most_tries));
      const auto earlier = std::ranges::find_if(before, all_lead_to);
      if (earlier == before.end()) break;
      join = order_.last_join(*earlier);
    }
    return join;
  }

  const Dag& order_;
  std::vector<Entry> top_;
  std::vector<Entry> folded_;
  std::vector<Entry> open_;
};

/// It halves the addresses again and again. In each part, the accesses that cover all of it are
/// checked against all that touch it, and only the others go on to the halves.
class RaceSearch {
 public:
  RaceSearch(const AccessGraph& graph, const Dag& order) : graph_(graph), order_(order) {}

  std::vector<RacingUses> run() {
    std::vector<Part> all;
    all.reserve(graph_.uses.size());
    for (std::uint32_t use = 0; use < graph_.uses.size(); ++use) {
      const auto& [access, site] = graph_.uses[use];
      all.push_back({access.address, range_of(access).end(), site, use, access.writes});
    }
    const auto rank = [&](const Part& part) { return order_.rank(part.site); };
    if (!std::ranges::is_sorted(all, {}, rank)) std::ranges::sort(all, {}, rank);
    search(all, 0);
    return std::move(found_);
  }

 private:
  /// The bytes of an access that lie in the part.
  struct Part {
    std::uint64_t first;
    std::uint64_t end;
    Vertex site;
    std::uint32_t use;
    bool writes;
  };
  struct Frontiers {
    Frontier reads;
    Frontier writes;
  };

  bool is_full() const { return found_.size() >= most_races; }

  // NOLINTNEXTLINE(misc-no-recursion): two levels halve a range of 64-bit addresses.
  void search(std::span<const Part> parts, std::size_t level) {
    std::uint64_t first = UINT64_MAX;
    std::uint64_t end = 0;
    bool any_writes = false;
    for (const Part& part : parts) {
      first = std::min(first, part.first);
      end = std::max(end, part.end);
      any_writes |= part.writes;
    }
    if (parts.size() < 2 || !any_writes || is_full()) return;
    const auto covers = [&](const Part& part) { return part.first == first && part.end == end; };
    // It cuts at the boundary that is nearest to the middle, so whole buffers stay whole.
    const std::uint64_t half_way = first + (end - first) / 2;
    const auto distance = [&](std::uint64_t at) {
      return at == first || at == end ? UINT64_MAX
                                      : std::max(at, half_way) - std::min(at, half_way);
    };
    std::uint64_t middle = first;
    std::uint64_t nearest = UINT64_MAX;
    bool any_covers = false;
    for (const Part& part : parts) {
      any_covers |= covers(part);
      for (const std::uint64_t at : {part.first, part.end}) {
        if (distance(at) < nearest) nearest = distance(middle = at);
      }
    }
    if (any_covers) sweep(parts, covers);
    if (middle == first) return;

    std::vector<Part>& half = halves_[level];
    for (const auto& [from, to] : {std::pair(first, middle), std::pair(middle, end)}) {
      half.clear();
      for (Part part : parts) {
        if (covers(part) || part.end <= from || part.first >= to) continue;
        part.first = std::max(part.first, from);
        part.end = std::min(part.end, to);
        half.push_back(part);
      }
      search(half, level + 1);
    }
  }

  template <class Covers>
  void sweep(std::span<const Part> parts, Covers covers) {
    for (Frontier* each : {&covering_.reads, &covering_.writes, &partial_.reads, &partial_.writes})
      each->clear();
    for (const Part& part : parts) {
      const auto note = [&](std::uint32_t earlier) { return note_race(earlier, part.use); };
      const auto check_against = [&](Frontiers& earlier) {
        const bool is_barrier = part.writes && covers(part);
        earlier.writes.for_each_unordered(part.site, is_barrier, note);
        if (part.writes) earlier.reads.for_each_unordered(part.site, is_barrier, note);
      };
      check_against(covering_);
      if (covers(part)) check_against(partial_);
      if (is_full()) return;
      Frontiers& own = covers(part) ? covering_ : partial_;
      (part.writes ? own.writes : own.reads).add(part.site, part.use);
    }
  }

  /// Returns false once the list is full.
  bool note_race(std::uint32_t first, std::uint32_t second) {
    const Vertex earlier = graph_.uses[first].site;
    const Vertex later = graph_.uses[second].site;
    // What one raw call does among its own nodes is its own matter.
    const Vertex call = graph_.sites[earlier].raw_call;
    const bool is_one_call = call != AccessGraph::no_site && call == graph_.sites[later].raw_call;
    if (!is_one_call && !is_full() && pairs_.emplace(earlier, later).second)
      found_.push_back({first, second});
    return !is_full();
  }

  const AccessGraph& graph_;
  const Dag& order_;
  Frontiers covering_{Frontier(order_), Frontier(order_)};
  Frontiers partial_{Frontier(order_), Frontier(order_)};
  std::array<std::vector<Part>, 2 * 64 + 2>
      halves_;  // One for each level, so that their memory is used again.
  std::set<std::pair<Vertex, Vertex>> pairs_;
  std::vector<RacingUses> found_;
};

}  // namespace

std::vector<RacingUses> find_races(const AccessGraph& graph, const Dag& order) {
  return RaceSearch(graph, order).run();
}

}  // namespace safecu::detail
