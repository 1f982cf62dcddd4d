#include "comparison.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <stdexcept>

namespace bench {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

Sample compare(const Comparison& comparison, const std::vector<Contender>& contenders,
               double seconds) {
  for (int round = 0; round < comparison.warm_up_rounds; ++round) {
    for (const Contender& contender : contenders) contender.run_batch();
  }

  // In a fixed order, each contender would always inherit the same one's caches.
  std::vector<std::size_t> order(contenders.size());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random;

  std::map<std::string, std::vector<double>> series;
  std::vector<Sample> samples(contenders.size());
  const Stopwatch watch;
  int rounds = 0;
  const auto has_time = [&] { return watch.ns() < seconds * comparison.time_share * 1e9; };
  for (; rounds < comparison.least_rounds || (rounds < comparison.most_rounds && has_time());
       ++rounds) {
    std::ranges::shuffle(order, random);
    for (const std::size_t i : order) samples[i] = contenders[i].run_batch();
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      for (const auto& [metric, value] : samples[i]) {
        const std::string name = contenders[i].name + '.' + metric;
        series[name].push_back(value);
        const auto baseline = samples[0].find(metric);
        if (i != 0 && baseline != samples[0].end() && baseline->second > 0) {
          series[name + ".ratio"].push_back(value / baseline->second);
        }
      }
    }
  }

  Sample result{{"rounds", rounds}};
  for (const auto& [name, values] : series) result[name] = median(values);
  return result;
}

void verify_total(unsigned total, unsigned expected) {
  if (total == expected) return;
  throw std::runtime_error("the kernels added up to " + std::to_string(total) + " instead of " +
                           std::to_string(expected));
}

}  // namespace bench
