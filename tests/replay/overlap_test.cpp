// Ordering a step by its accesses alone.
#include <algorithm>
#include <random>

#include "replay/fixture.hpp"
#include "replay/schedule.hpp"

namespace replay_test {
namespace {

using detail::StepAccess;
using Kind = StepAccess::Kind;

struct Scheduled {
  void add(std::initializer_list<std::tuple<std::uint64_t, std::uint64_t, Kind>> accesses) {
    const auto index = static_cast<std::uint32_t>(step.items.size());
    step.add(detail::StepItem::Kind::callback, 0, index + std::uint64_t{1});
    for (const auto& [first, size, kind] : accesses)
      step.accesses.push_back({first, size, index, kind});
  }
  std::size_t edge_count() { return scheduler.edges_of(step).size(); }

  detail::Step step;
  detail::Scheduler scheduler;
};

bool conflict(const StepAccess& left, const StepAccess& right) {
  return left.kind == Kind::unknown || right.kind == Kind::unknown ||
         ((left.kind == Kind::write || right.kind == Kind::write) &&
          left.address < right.address + right.size && right.address < left.address + left.size);
}

}  // namespace

TEST_SUITE_BEGIN("replay");

TEST_CASE("a schedule orders every two operations that conflict, and within its width no others") {
  std::mt19937 random(2);
  for (int round = 0; round < 300; ++round) {
    Scheduled made;
    const bool is_narrow = round % 2 == 0;
    const std::size_t count = is_narrow ? 16 : 200;
    const auto access = [&] {
      const std::uint64_t size = 1 + random() % (random() % 20 == 0 ? 2000 : 100);
      const Kind kind = random() % 60 == 0 ? Kind::unknown : static_cast<Kind>(random() % 2);
      return std::tuple(8 + random() % (is_narrow ? 500 : 4000), size, kind);
    };
    for (std::size_t i = 0; i < count; ++i) made.add({access(), access()});
    std::vector<detail::Arc> needed;
    for (const StepAccess& earlier : made.step.accesses) {
      for (const StepAccess& later : made.step.accesses) {
        if (earlier.operation < later.operation && conflict(earlier, later))
          needed.push_back({earlier.operation, later.operation});
      }
    }
    const std::vector<detail::Arc>& edges = made.scheduler.edges_of(made.step);
    const auto implies = [&](const auto& arcs, const auto& others) {
      const detail::Dag dag(count, arcs);
      return std::ranges::all_of(others, [&](auto arc) { return dag.leads_to(arc.from, arc.to); });
    };
    REQUIRE(implies(edges, needed));
    if (is_narrow) REQUIRE(implies(needed, edges));
  }
}

TEST_CASE_FIXTURE(Scheduled, "independent operations form sixteen chains") {
  for (std::uint64_t i = 1; i <= 512; ++i) add({{8, 8, Kind::read}, {64 * i, 64, Kind::write}});
  CHECK(edge_count() == 512 - 16);
}

TEST_CASE_FIXTURE(Steps, "an executable serves only steps whose accesses its edges order") {
  use({.overlap = true});
  const auto cells = zeros(2);
  const auto cell = [&](std::size_t i) { return must(cells.slice(i, 1)); };
  std::array<unsigned, 2> wanted{};
  repeat(12, [&](unsigned step) {
    const std::size_t target = step / 3 % 2;
    must(scalar.launch(stream, one_thread, cell(0), step));
    must(scalar.launch(stream, one_thread, cell(target), 100U));
    wanted[0] = kernels::step(wanted[0], step);
    wanted[target] = kernels::step(wanted[target], 100);
  });
  CHECK(std::ranges::equal(read(cells), wanted));
  CHECK(counts().instantiations == 2);
  CHECK(counts().replayed_steps == 10);
}

TEST_CASE_FIXTURE(Steps, "const readers and temporaries overlap, and what is unknown does not") {
  SIMULATED_ONLY();  // Of two nodes that no edge orders, it runs the later first.
  use({.overlap = true});
  const auto input = word(1);
  const auto outputs = zeros(2);
  const auto table = buffer(std::vector<const unsigned*>{state.data()});
  // The first launch reads `state` without saying so, and so sees the second one's work if they
  // overlap.
  const auto overlaps = [&](const auto& second_launch) {
    for (int step = 0; step < 3; ++step) {
      must(state.fill(stream, 0));
      must(outputs.fill(stream, 0));
      repeat(1, [&](unsigned /*step*/) {
        must(blocks.launch(stream, one_thread, must(outputs.slice(0, 1)),
                           uses(table, input.as_const(), temporary()), 1));
        second_launch();
      });
    }
    return first(outputs) != 0;
  };
  CHECK(overlaps([&] { must(from_buffer.launch(stream, one_thread, state, input.as_const())); }));
  CHECK(overlaps([&] { must(scalar.launch(stream, one_thread, uses(state, temporary()), 1U)); }));
  CHECK_FALSE(overlaps([&] { must(from_buffer.launch(stream, one_thread, state, input)); }));
  CHECK_FALSE(overlaps(
      [&] { must(job.launch(stream, one_thread, kernels::Job{state.data(), input.data()})); }));
  CHECK_FALSE(overlaps(
      [&] { must(scalar.launch(stream, one_thread, unsafe::pointer(state.data()), 1U)); }));
  CHECK_FALSE(overlaps([&] { push_raw(stream.native_handle(), 1); }));
}

TEST_SUITE_END();

}  // namespace replay_test
