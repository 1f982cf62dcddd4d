// Building, instantiating and dropping a large graph, and checking one for races.
#include <malloc.h>
#include <unistd.h>

#include <fstream>

#include "job.hpp"

namespace bench {
namespace {

double heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

double resident_bytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;  // The second number.
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

/// The time of each phase, and the host memory that the graph and its executable hold together.
template <class Build, class Instantiate, class Finish>
Sample life_cycle(const Build& build, const Instantiate& instantiate, const Finish& finish) {
  malloc_trim(0);  // Or the earlier batch's pages would serve this one.
  const double heap_before = heap_bytes();
  const double resident_before = resident_bytes();
  Sample sample;
  Stopwatch watch;
  {
    const auto graph = build();
    sample["build_ns"] = watch.ns();
    watch = {};
    const auto executable = instantiate(graph);
    sample["instantiate_ns"] = watch.ns();
    sample["heap_bytes"] = heap_bytes() - heap_before;
    sample["resident_bytes"] = resident_bytes() - resident_before;
    watch = {};
  }
  finish();
  sample["drop_ns"] = watch.ns();
  sample["ns"] = sample["build_ns"] + sample["instantiate_ns"] + sample["drop_ns"];
  return sample;
}

std::vector<Contender> large_graph(const Setting& setting, std::size_t count) {
  const char* const name = "accumulate_value";
  const SharedCells cells = Cells::create(setting.device);
  const auto raw = [count, job = std::make_shared<RawJob>(setting, name, cells)] {
    std::vector<CUgraphNode> nodes(count);
    unsigned value = 1;
    return life_cycle([&] { return job->build_chain(nodes, &value); },
                      [](const Owned<CUgraph>& graph) { return instantiate(graph.get()); }, [] {});
  };
  const auto safecu = [count, job = std::make_shared<Job>(setting, name, cells)] {
    std::vector<cu::GraphNode> nodes(count);
    return life_cycle([&] { return job->build_chain(nodes, 1U); },
                      [](const cu::Graph& graph) { return unwrap(graph.instantiate()); },
                      [] { unwrap(cu::collect()); });
  };
  return {{"raw", raw}, {"safecu", safecu}};
}

/// Rounds of 8 nodes side by side and a join. Each writes a word of its own, and reads all that the
/// earlier rounds wrote, as attention reads a growing cache.
std::vector<Contender> race_check(const Setting& setting, std::size_t count) {
  const auto job = std::make_shared<Job>(setting, "accumulate_from", Cells::create(setting.device));
  const auto cache = unwrap(cu::Buffer<unsigned>::allocate(job->stream, count + 1));
  const auto graph = std::make_shared<cu::Graph>(unwrap(cu::Graph::create(setting.device)));
  std::vector<cu::GraphNode> before;
  for (std::size_t added = 0; added < count;) {
    const auto earlier = unwrap(cache.slice(0, added + 1)).as_const();
    std::vector<cu::GraphNode> round(before.size() == 1 ? 8 : 1);
    round.resize(std::min(round.size(), count - added));
    for (cu::GraphNode& node : round) {
      node = unwrap(job->kernel.add_to_graph(*graph, before, Job::one_thread,
                                             unwrap(cache.slice(++added, 1)), earlier));
    }
    before = std::move(round);
  }
  const auto raw = [job, graph, copy = std::make_shared<cu::Graph>(unwrap(graph->clone()))] {
    const CUgraph native = copy->native_handle();
    const Stopwatch watch;
    const Owned<CUgraphExec> executable = instantiate(native);
    return Sample{{"ns", watch.ns()}};
  };
  const auto safecu = [graph] {
    const Stopwatch watch;
    verify_total(static_cast<unsigned>(unwrap(graph->races()).size()), 0);
    return Sample{{"ns", watch.ns()}};
  };
  return {{"raw", raw}, {"safecu", safecu}};
}

}  // namespace

void add_graph_building(Comparisons& all) {
  const auto add = [&](const std::string& name, auto prepare, std::size_t count) {
    all.push_back({.name = name + "/nodes:" + std::to_string(count),
                   .prepare = [=](const Setting& setting) { return prepare(setting, count); },
                   .least_rounds = 2});
  };
  for (const std::size_t count : {1'000, 100'000}) add("build", large_graph, count);
  for (const std::size_t count : {1'000, 100'000}) add("races", race_check, count);
  // The driver takes about 20 seconds to instantiate this graph.
  all.back().slow = true;
  all.back().least_rounds = 1;
  all.back().warm_up_rounds = 0;
}

}  // namespace bench
