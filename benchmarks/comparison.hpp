// A benchmark here is a comparison: its contenders take turns at short batches, so that whatever
// else the machine does falls on all of them alike. Contenders are written as a user would write
// them: errors go through SAFECU_TRY or `unwrap`, and nothing forces inlining or unrolling.
#pragma once

#include <chrono>
#include <climits>
#include <functional>
#include <map>
#include <safecu/safecu.hpp>
#include <string>
#include <vector>

namespace bench {

namespace cu = safecu;
using cu::unwrap;

/// What one batch measured, by name. All have "ns", the time of one operation.
using Sample = std::map<std::string, double>;

struct Contender {
  std::string name;
  /// Throws unless the GPU did all that the batch asked for.
  std::function<Sample()> run_batch;
};

struct Setting {
  cu::Device device;    ///< Current on the main thread.
  std::string kernels;  ///< The path of kernels.fatbin.
  bool simulated;       ///< On the test driver, where the CUDA runtime cannot run.
};

struct Comparison {
  std::string name;
  /// The first contender is the baseline of the ratios.
  std::function<std::vector<Contender>(const Setting&)> prepare;
  double time_share = 1;  ///< A multiple of --seconds.
  int least_rounds = 5;
  int warm_up_rounds = 1;
  int most_rounds = INT_MAX;
  bool needs_gpu = false;
  bool slow = false;  ///< --skip-slow leaves it out.
};

using Comparisons = std::vector<Comparison>;

void add_queries(Comparisons& all);
void add_stream_work(Comparisons& all);
void add_memory_kinds(Comparisons& all);
void add_program_cache(Comparisons& all);
void add_defaults(Comparisons& all);
void add_graph_building(Comparisons& all);
void add_graph_steps(Comparisons& all);
void add_growth(Comparisons& all);
void add_replay_steps(Comparisons& all);
void add_replay_decoder(Comparisons& all);
void add_replay_overlap(Comparisons& all);

/// Runs rounds for about `seconds`. Gives "CONTENDER.METRIC", the median over the rounds, and
/// "CONTENDER.METRIC.ratio", the median of each round's value divided by the baseline's.
Sample compare(const Comparison& comparison, const std::vector<Contender>& contenders,
               double seconds);

class Stopwatch {
 public:
  double ns() const {
    return std::chrono::duration<double, std::nano>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// The mean time of `count` calls of `operation`.
template <class Operation>
double time_each(int count, const Operation& operation) {
  const Stopwatch watch;
  for (int i = 0; i < count; ++i) operation();
  return watch.ns() / count;
}

/// Needs `value` in a register, and makes the compiler forget all that it knew about memory, so
/// that it can neither drop the query nor move any of its loads out of the loop.
template <class T>
void use(T value) {
  asm volatile("" : : "r"(value) : "memory");
}

/// Throws unless a contender's kernels have added up to `expected`.
void verify_total(unsigned total, unsigned expected);

}  // namespace bench
