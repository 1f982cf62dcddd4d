// safecu-benchmarks KERNELS [--seconds=S] [--skip-slow] [Google Benchmark's options]
// safecu-benchmarks KERNELS --check
//
// KERNELS is the path of kernels.fatbin, and S the time for an ordinary comparison. A row's time is
// that of its second contender, and its counters hold the rest: tools/benchmark-report reads them.
// --skip-slow leaves the rows of the slowest comparisons without counters.
// --check runs each of the small comparisons once and prints no times, so it suits the test driver.
#include <benchmark/benchmark.h>

#include <iostream>
#include <optional>

#include "comparison.hpp"
#include "raw.hpp"

namespace bench {
namespace {

constexpr int skipped = 77;

struct Options {
  bool check = false;
  bool skip_slow = false;
  double seconds = 0.2;
};

/// Reads what follows KERNELS. Returns nothing if the command line is wrong.
std::optional<Options> parse_options(int argc, char** argv) {
  if (argc < 2) return std::nullopt;
  const std::string seconds = "--seconds=";
  Options options;
  for (int i = 2; i < argc; ++i) {
    const std::string option = argv[i];
    if (option == "--check") {
      options.check = true;
    } else if (option == "--skip-slow") {
      options.skip_slow = true;
    } else if (option.starts_with(seconds)) {
      options.seconds = std::stod(option.substr(seconds.size()));
    } else {
      return std::nullopt;
    }
  }
  return options;
}

Comparisons all_comparisons() {
  Comparisons all;
  // The driver builds its graphs from the heap as earlier comparisons have left it. So the graph
  // steps come first, and those that make and drop 100,000 objects come late.
  add_graph_steps(all);
  add_replay_steps(all);
#ifdef SAFECU_DECODER_KERNELS  // It needs cuBLAS.
  add_replay_decoder(all);
#endif
  add_replay_overlap(all);
  add_queries(all);
  add_memory_kinds(all);
  add_defaults(all);
  add_program_cache(all);
  add_stream_work(all);
  add_growth(all);
  add_graph_building(all);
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
    unwrap(cu::collect());
  }
  return 0;
}

int measure(const Setting& setting, const Options& options) {
  benchmark::AddCustomContext("gpu", unwrap(setting.device.name()));
  benchmark::AddCustomContext("cuda_driver", std::to_string(unwrap(cu::driver_version())));
#ifdef __clang__
  benchmark::AddCustomContext("compiler", __VERSION__);
#else
  benchmark::AddCustomContext("compiler", "g++ " __VERSION__);
#endif

  bool failed = false;
  for (const Comparison& comparison : all_comparisons()) {
    const auto run = [&, comparison](benchmark::State& state) {
      while (state.KeepRunning()) {
        if (comparison.slow && options.skip_slow) continue;
        try {
          unwrap(cu::collect());
          const std::vector<Contender> contenders = comparison.prepare(setting);
          const Sample result = compare(comparison, contenders, options.seconds);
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
  const std::optional<Options> options = parse_options(argc, argv);
  if (!options) {
    std::cerr << "usage: safecu-benchmarks KERNELS [--check | --seconds=S] [--skip-slow] "
                 "[--benchmark_...]\n";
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

  if (options->check) return check(setting);
  if (setting.simulated) {
    std::cerr << "this is the test driver, whose times mean nothing\n";
    return skipped;
  }
#ifdef SAFECU_LIBRARY_NOT_OPTIMIZED
  std::cerr << "warning: the library in this build is not optimized\n";
#endif
  return measure(setting, *options);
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
