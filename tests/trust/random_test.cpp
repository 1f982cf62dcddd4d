// Random operations on every kind of handle, against a model.
//
//     SAFECU_RANDOM_OPERATIONS=10000000   how many; 100,000 by default
//     SAFECU_RANDOM_SEED=7                1 by default
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <iostream>

#include "trust/world.hpp"

namespace {

/// Ends the process with the number of an operation that hangs, which a timeout would not tell.
class Watchdog {
 public:
  Watchdog() { static_cast<void>(std::signal(SIGALRM, report)); }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { alarm(0); }

  static void before(std::uint64_t operation) {
    length_ = std::snprintf(text_.data(), text_.size(), "operation %ju has hung for 50 seconds\n",
                            static_cast<std::uintmax_t>(operation));
    alarm(50);
  }

 private:
  static void report(int /*signal*/) {
    _exit(write(STDERR_FILENO, text_.data(), length_) < 0 ? 2 : 1);
  }

  static inline std::array<char, 64> text_{};
  static inline int length_ = 0;
};

}  // namespace

TEST_SUITE("random") {
  TEST_CASE("handles can be made, used, moved and dropped in any order") {
    const std::uint64_t seed = test::setting("SAFECU_RANDOM_SEED", 1);
    const std::uint64_t count = test::setting("SAFECU_RANDOM_OPERATIONS", 100'000);
    const auto hooked = std::make_shared<std::string>();
    safecu::set_drop_error_hook(
        [hooked](const safecu::Status& error) { *hooked = error.message(); });

    trust::Totals totals;
    trust::Token callables;
    {
      const Watchdog watchdog;
      trust::World world(seed);
      std::uint64_t done = 0;
      INFO("seed ", seed, ", operation ", done, ": ", std::string(world.operation()));
      while (done < count) {
        Watchdog::before(done);
        world.operate();
        if (++done % 2'000 == 0) world.audit();
      }
      world.audit();
      totals = world.totals();
      callables = world.callables();
    }
    test::must(safecu::collect());
    safecu::set_drop_error_hook(nullptr);
    CHECK(*hooked == "");
    CHECK(callables.use_count() == 1);

    std::cout << count << " operations with seed " << seed << ": " << totals.calls
              << " outcomes and " << totals.comparisons << " words compared, " << totals.refusals
              << " refusals, " << totals.captures << " captures, " << totals.graph_launches
              << " graph launches (" << totals.patched_launches << " patched), "
              << totals.whole_updates << " whole updates\n";
    if (count < 100'000) return;
    // The mix of operations must not decay into one that only meets dead handles.
    CHECK(totals.refusals < totals.calls / 2);
    for (const std::uint64_t each : {totals.captures, totals.whole_updates, totals.patched_launches,
                                     totals.expiries, totals.texture_reads}) {
      CHECK(each >= 10);
    }
  }
}
