// safecu-benchmarks KERNELS [--seconds=S] [Google Benchmark's options]
// safecu-benchmarks KERNELS --check
//
// KERNELS is the path of kernels.fatbin, and S the time for an ordinary comparison. A row's time is
// that of its second contender, and its counters hold the rest: tools/benchmark-report reads them.
// --check runs each of the small comparisons once and prints no times, so it suits the test driver.
#include <benchmark/benchmark.h>

#include <iostream>

#include "comparison.hpp"
#include "raw.hpp"

namespace bench {
namespace {

constexpr int skipped = 77;

Comparisons all_comparisons() {
  Comparisons all;
  add_queries(all);
  add_stream_work(all);
  add_memory_kinds(all);
  add_defaults(all);
  add_graph_steps(all);
  add_graph_building(all);
  add_growth(all);
  add_replay_steps(all);
#ifdef SAFECU_DECODER_KERNELS  // It needs cuBLAS.
  add_replay_decoder(all);
#endif
  add_replay_overlap(all);
  add_program_cache(all);
  return all;
}

int check(const Setting& setting) {
  for (Comparison& comparison : all_comparisons()) {
    if (comparison.name.find("0000") != std::string::npos) continue;
    if (comparison.needs_gpu && setting.simulated) continue;
    comparison.least_rounds = 1;
    comparison.warm_up_rounds = 0;
    std::cout << comparison.name << '\n' << std::flush;
    compare(comparison, comparison.prepare(setting), 0);
    must(cu::collect());
  }
  return 0;
}

int measure(const Setting& setting, double seconds) {
  benchmark::AddCustomContext("gpu", must(setting.device.name()));
  benchmark::AddCustomContext("cuda_driver", std::to_string(must(cu::driver_version())));
  benchmark::AddCustomContext("compiler", __VERSION__);

  bool failed = false;
  for (const Comparison& comparison : all_comparisons()) {
    const auto run = [&, comparison](benchmark::State& state) {
      while (state.KeepRunning()) {
        try {
          must(cu::collect());
          const std::vector<Contender> contenders = comparison.prepare(setting);
          const Sample result = compare(comparison, contenders, seconds);
          state.SetIterationTime(result.at(contenders[1].name + ".ns") / 1e9);
          for (const auto& [name, value] : result) state.counters[name] = value;
        } catch (const std::exception& error) {
          state.SkipWithError(error.what());
          failed = true;
        }
      }
    };
    benchmark::RegisterBenchmark(comparison.name.c_str(), run)->Iterations(1)->UseManualTime();
  }
  return benchmark::RunSpecifiedBenchmarks() == 0 || failed ? 1 : 0;
}

int run(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const std::string option = argc == 3 ? argv[2] : "--seconds=0.3";
  const std::string seconds_option = "--seconds=";
  if (argc < 2 || argc > 3 || (option != "--check" && !option.starts_with(seconds_option))) {
    std::cerr << "usage: safecu-benchmarks KERNELS [--check | --seconds=S] [--benchmark_...]\n";
    return 2;
  }

  const auto device = cu::Device::open(0);
  if (!device) {
    std::cerr << device.error().message() << '\n';
    const cu::Errc code = device.error().code();
    return code == cu::Errc::no_driver || code == cu::Errc::no_device ? skipped : 1;
  }
  const Setting setting{*device, argv[1], load_driver()};
  must(driver.CtxSetCurrent(device->native_handle()));

  if (option == "--check") return check(setting);
  if (setting.simulated) {
    std::cerr << "this is the test driver, whose times mean nothing\n";
    return skipped;
  }
#ifndef __OPTIMIZE__
  std::cerr << "warning: this build is not optimized\n";
#endif
  return measure(setting, std::stod(option.substr(seconds_option.size())));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
