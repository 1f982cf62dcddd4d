#include "graph/races.hpp"

#include "graph/race_search.hpp"
#include "operation/nested.hpp"

namespace safecu {

using namespace detail;

Result<std::vector<Race>> detail::races_in(const NativeGraph& graph, const AccessGraph& flat) {
  const Dag order(flat.sites.size(), flat.arcs);
  SAFECU_TRY(Survey{.fixed = {}, .has_cycle = order.has_cycle()}.check_runnable());
  std::vector<RacingUses> found = find_races(flat, order);
  const auto sites = [&](const RacingUses& pair) {
    return std::pair(flat.uses[pair.first].site, flat.uses[pair.second].site);
  };
  for (RacingUses& pair : found) {
    if (sites(pair).first > sites(pair).second) std::swap(pair.first, pair.second);
  }
  std::ranges::sort(found, {}, sites);
  const std::string where = graph.quoted_name(" of graph ");
  std::vector<Race> races;
  for (const RacingUses& pair : found) {
    Touch first = flat.touch(flat.uses[pair.first]);
    first.who += where;
    races.push_back({graph.handle_of(flat.sites[sites(pair).first].node),
                     graph.handle_of(flat.sites[sites(pair).second].node),
                     describe_race(first, flat.touch(flat.uses[pair.second]))});
  }
  return races;
}

Result<std::vector<Race>> Graph::races() const {
  const auto find = [&]() -> Result<std::vector<Race>> {
    const Ref<Updatable> kept = SAFECU_TRY(held(*this));
    Scope scope;
    GraphState& state = *SAFECU_TRY(open_outermost(*this, scope));
    SAFECU_TRY(state.read_all());
    return races_in(state.graph(), SAFECU_TRY(AccessGraph::of(state)));
  };
  return during(find(), "finding the races of a graph", name_of(*this));
}

}  // namespace safecu
