// A compile of a kernel that includes cuda_fp16.h, against a hit in each kind of cache.
#include <unistd.h>

#include "comparison.hpp"

namespace bench {
namespace {

std::vector<Contender> compiles(const Setting& setting) {
  const auto program = unwrap(
      cu::Program::create("#include <cuda_fp16.h>\n__global__ void twice(__half* x) { *x += *x; }",
                          {.arch = setting.device, .no_cache = true}));
  const auto through = [=](const char* name, const cu::ProgramCache& cache,
                           std::shared_ptr<const void> folder) {
    unwrap(program.compile_cached(cu::CodeType::cubin, {}, cache));
    return Contender{name, [=, kept = std::move(folder)] {
                       const auto hit = [&] {
                         unwrap(program.compile_cached(cu::CodeType::cubin, {}, cache));
                       };
                       const double ns = time_each(5, hit);
                       verify_total(static_cast<unsigned>(cache.statistics().misses), 1);
                       return Sample{{"ns", ns}};
                     }};
  };
  const auto path =
      std::filesystem::temp_directory_path() / ("safecu-benchmark-" + std::to_string(getpid()));
  const std::shared_ptr<const void> folder(nullptr,
                                           [path](auto) { std::filesystem::remove_all(path); });
  const auto compile = [=] {
    return Sample{{"ns", time_each(1, [&] { unwrap(program.compile(cu::CodeType::cubin)); })}};
  };
  return {{"compile", compile},
          through("on_disk", unwrap(cu::ProgramCache::on_disk(path)), folder),
          through("in_memory", cu::ProgramCache::in_memory(), nullptr)};
}

}  // namespace

void add_program_cache(Comparisons& all) {
  all.push_back(
      {.name = "program_cache", .prepare = compiles, .least_rounds = 3, .needs_gpu = true});
}

}  // namespace bench
