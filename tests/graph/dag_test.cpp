#include "graph/dag.hpp"

#include <algorithm>
#include <bitset>
#include <numeric>
#include <random>

#include "support/test.hpp"

using safecu::detail::Arc;
using safecu::detail::Dag;
using safecu::detail::Vertex;

TEST_SUITE("graph") {
  TEST_CASE("a dag knows the paths that its transitive closure has") {
    constexpr Vertex size = 1200;
    // From a few long chains to more busy ones than a clock has lanes, and to no chains at all.
    for (const auto& [chains, cross] :
         {std::pair(3U, 20U), {3U, 900U}, {80U, 100U}, {80U, 1500U}, {size, 2500U}}) {
      std::mt19937 random(chains + cross);
      const auto below = [&](Vertex count) { return static_cast<Vertex>(random() % count); };
      std::vector<Vertex> name(size);
      std::iota(name.begin(), name.end(), 0);
      std::ranges::shuffle(name, random);
      std::vector<std::vector<Vertex>> before(size);
      for (Vertex to = chains; to < size; ++to) before[to].push_back(to - chains);
      for (unsigned i = 0; i < cross; ++i) {
        const Vertex to = 1 + below(size - 1);
        before[to].push_back(to - 1 - below(std::min(to, 200U)));
      }
      std::vector<Arc> arcs;
      std::vector<std::bitset<size>> leading(size);
      for (Vertex to = 0; to < size; ++to) {
        leading[to].set(to);
        for (const Vertex from : before[to]) {
          leading[to] |= leading[from];
          arcs.push_back({name[from], name[to]});
        }
      }
      const Dag dag(size, arcs);
      REQUIRE_FALSE(dag.has_cycle());
      std::size_t wrong = 0;
      for (int probe = 0; probe < 20000; ++probe) {
        const Vertex from = below(size);
        const Vertex to = below(size);
        wrong += dag.leads_to(name[from], name[to]) != leading[to][from] ? 1 : 0;
      }
      CHECK(wrong == 0);
      arcs.push_back({arcs[0].to, arcs[0].from});
      CHECK(Dag(size, arcs).has_cycle());
    }
  }
}
