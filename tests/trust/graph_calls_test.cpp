// Short random sequences of graph calls, right or wrong, over every kind of node, edge and launch
// option. There is no model: each call must succeed or give a Status, the context must survive, and
// nothing may stay queued. On a GPU, this is what finds the graphs that crash the driver.
//
//     SAFECU_RANDOM_SEQUENCES=20000   how many; 1,000 by default
//     SAFECU_RANDOM_SEED=7            the first one's seed; 1 by default
#include <iostream>

#include "trust/graph_calls.hpp"

using namespace safecu;
using namespace test;

TEST_SUITE("random") {
  TEST_CASE_FIXTURE(Rig, "no sequence of graph calls crashes, loses the context or leaks") {
    SKIP_UNLESS(device.compute_capability().major >= 9, "needs clusters");
    const std::uint64_t first_seed = setting("SAFECU_RANDOM_SEED", 1);
    const std::uint64_t count = setting("SAFECU_RANDOM_SEQUENCES", 1000);
    const trust::CallKernels kernels(*this);
    const auto calls = trust::graph_calls();
    std::vector<std::uint64_t> successes(calls.size());
    Hook hook;

    for (std::uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
      std::string history;
      INFO("seed ", seed, ":", history);
      {
        trust::Playground ground(*this, kernels, seed);
        // Rare combinations come up sooner if each sequence favours a few calls.
        std::vector<double> weights;
        for (const trust::GraphCall& call : calls) {
          weights.push_back(call.weight * (ground.below(3) == 0 ? 4 : ground.below(2)));
        }
        std::discrete_distribution<std::size_t> choose(weights.begin(), weights.end());
        for (int step = 0; step < 150; ++step) {
          const std::size_t index = choose(ground.random);
          history.append(" ").append(calls[index].name);
          const Result<void> outcome = calls[index].make(ground);
          if (!outcome && outcome.error().code() == Errc::context_lost) must(outcome);
          outcome ? static_cast<void>(++successes[index]) : history.push_back('!');
        }
      }
      must(collect());
      must(device.sync());
      if (simulated()) driver().finish_work();
      must(collect());
      REQUIRE(pending_drops() == 0);
      for (const Status& error : hook.take()) {
        // The driver removes nothing from a graph with allocate nodes, which is then unusable.
        REQUIRE(contains(error.message(), {"discarding a captured node"}));
      }
      if (!simulated()) continue;
      for (const std::string& violation : driver().take_violations()) FAIL(violation);
    }

    for (std::size_t i = 0; i < calls.size() && count >= 1000; ++i) {
      CHECK_MESSAGE(successes[i] > 0, std::string(calls[i].name), " never succeeds");
    }
    std::cout << count << " sequences of graph calls from seed " << first_seed << '\n';
  }
}
