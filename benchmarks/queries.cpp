// Attribute and parameter queries.
#include <cuda_runtime_api.h>

#include <atomic>
#include <future>
#include <stdexcept>

#include "job.hpp"

// The same kernel as in the fatbin, compiled into this program for the CUDA runtime to find.
extern "C" void accumulate_value(unsigned* total, unsigned value);

namespace bench {
namespace {

constexpr int attribute_count = 16;

// Given a Device or nothing, so that each form is compiled as a user's call would be.
template <bool All, class... Device>
[[gnu::always_inline]] inline void query(const cu::KernelAttributes& of, const Device&... device) {
  use(must(of.num_regs(device...)));
  if constexpr (All) {
    use(must(of.max_threads_per_block(device...)));
    use(must(of.shared_size_bytes(device...)));
    use(must(of.const_size_bytes(device...)));
    use(must(of.local_size_bytes(device...)));
    use(must(of.ptx_version(device...)));
    use(must(of.binary_version(device...)));
    use(must(of.cache_mode_ca(device...)));
    use(must(of.max_dynamic_shared_size_bytes(device...)));
    use(must(of.preferred_shared_memory_carveout(device...)));
    use(must(of.cluster_size_must_be_set(device...)));
    use(must(of.required_cluster_width(device...)));
    use(must(of.required_cluster_height(device...)));
    use(must(of.required_cluster_depth(device...)));
    use(must(of.non_portable_cluster_size_allowed(device...)));
    use(must(of.cluster_scheduling_policy_preference(device...)));
  }
}

template <bool All, bool Explicit>
[[gnu::always_inline]] inline void query_safecu(const cu::KernelAttributes& attributes,
                                                const cu::Device& device) {
  if constexpr (Explicit) {
    query<All>(attributes, device);
  } else {
    query<All>(attributes);
  }
}

template <bool All, class Get, class... Target>
[[gnu::always_inline]] inline void query_driver(Get get, Target... target) {
  const int first = All ? 0 : CU_FUNC_ATTRIBUTE_NUM_REGS;
  for (int attribute = first; attribute < (All ? attribute_count : first + 1); ++attribute) {
    int value = 0;
    must(get(&value, static_cast<CUfunction_attribute>(attribute), target...));
    use(value);
  }
}

// One call gives all the attributes, so there is no cheaper way to get one.
void query_runtime() {
  cudaFuncAttributes attributes;
  const cudaError_t error =
      cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(&accumulate_value));
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
  use(attributes.numRegs);
}

/// A contender whose threads all run `operation` at once. Gives their mean time for one.
template <class Operation>
Contender on_threads(const char* name, const Setting& setting, int threads, int count,
                     Operation operation) {
  const auto run_batch = [=, context = setting.device.native_handle()] {
    std::atomic<int> absent = threads;
    const auto work = [&] {
      driver.CtxSetCurrent(context);
      for (--absent; absent != 0;) std::this_thread::yield();
      use(&operation);
      time_each(count / 8 + 1, operation);
      return time_each(count, operation);
    };
    std::vector<std::future<double>> others;
    for (int i = 1; i < threads; ++i) others.push_back(std::async(std::launch::async, work));
    double sum = work();
    for (std::future<double>& other : others) sum += other.get();
    return Sample{{"ns", sum / threads}};
  };
  return {name, run_batch};
}

struct Kernels {
  explicit Kernels(const Setting& setting)
      : job(setting, "accumulate_value", Cells::create(setting.device)),
        library(load_library(setting.kernels)) {}

  Job job;
  Owned<CUlibrary> library;
  CUkernel kernel = find_kernel(library, "accumulate_value");
  CUfunction function = resolve(kernel);
};

template <bool All, bool Explicit>
std::vector<Contender> repeated_queries(const Setting& setting, int threads) {
  const auto kernels = std::make_shared<Kernels>(setting);
  // Each batch takes about a millisecond.
  const int count = setting.simulated ? 1 : 64'000 / (All ? attribute_count : 1);
  std::vector<Contender> contenders{
      on_threads("cuKernelGetAttribute", setting, threads, count,
                 [kernels, kernel = kernels->kernel] {
                   query_driver<All>(driver.KernelGetAttribute, kernel, CUdevice{0});
                 }),
      on_threads("safecu", setting, threads, count * 16,
                 [kernels, attributes = kernels->job.kernel.attributes(), device = setting.device] {
                   query_safecu<All, Explicit>(attributes, device);
                 }),
      on_threads("cuFuncGetAttribute", setting, threads, count,
                 [kernels, function = kernels->function] {
                   query_driver<All>(driver.FuncGetAttribute, function);
                 }),
  };
  if (!setting.simulated) {
    contenders.push_back(
        on_threads("cudaFuncGetAttributes", setting, threads, 1000, query_runtime));
  }
  return contenders;
}

/// Finds and loads each spare kernel of a new library, and then runs `query` on each. "ns" is the
/// time of the query, and "with_lookup_ns" that of both.
template <class Find, class Query>
Sample time_first_queries(const Find& find, const Query& query) {
  std::vector<std::string> names;
  for (const char letter : {'a', 'b', 'c', 'd'}) {
    for (const char digit : {'0', '1', '2', '3'}) {
      names.push_back(std::string("spare_") + letter + digit);
    }
  }
  std::vector<decltype(find(""))> kernels;
  kernels.reserve(names.size());
  const Stopwatch lookups;
  for (const std::string& name : names) kernels.push_back(find(name.c_str()));
  const double lookup_ns = lookups.ns();
  const Stopwatch queries;
  for (const auto& kernel : kernels) query(kernel);
  const double query_ns = queries.ns();
  const auto count = static_cast<double>(kernels.size());
  return {{"ns", query_ns / count}, {"with_lookup_ns", (lookup_ns + query_ns) / count}};
}

// The runtime loads a program's kernels once, so it has no first query that could be repeated.
template <bool All, bool Explicit>
std::vector<Contender> first_queries(const Setting& setting) {
  const auto raw = [setting](auto query) {
    const Owned<CUlibrary> library = load_library(setting.kernels);
    const auto find = [&](const char* name) {
      const CUkernel kernel = find_kernel(library, name);
      return std::pair(kernel, resolve(kernel));
    };
    return time_first_queries(find, query);
  };
  const auto of_kernel = [](auto kernel) {
    query_driver<All>(driver.KernelGetAttribute, kernel.first, CUdevice{0});
  };
  const auto of_function = [](auto kernel) {
    query_driver<All>(driver.FuncGetAttribute, kernel.second);
  };
  const auto safecu = [setting] {
    must(cu::collect());
    const auto library = must(cu::Library::load_file(setting.device, setting.kernels));
    return time_first_queries(
        [&](const char* name) { return must(library.kernel(name)).attributes(); },
        [&](const auto& attributes) { query_safecu<All, Explicit>(attributes, setting.device); });
  };
  return {{"cuKernelGetAttribute", [=] { return raw(of_kernel); }},
          {"safecu", safecu},
          {"cuFuncGetAttribute", [=] { return raw(of_function); }}};
}

std::vector<Contender> param_info(const Setting& setting) {
  const auto kernels = std::make_shared<Kernels>(setting);
  const int count = setting.simulated ? 1 : 16'000;
  const std::size_t index = 1;
  const auto raw = [kernels, kernel = kernels->kernel] {
    std::size_t offset = 0;
    std::size_t size = 0;
    must(driver.KernelGetParamInfo(kernel, index, &offset, &size));
    use(offset + size);
  };
  const auto safecu = [kernels, kernel = kernels->job.kernel] {
    const cu::KernelParamInfo info = must(kernel.param_info(index));
    use(info.offset + info.size);
  };
  return {on_threads("cuKernelGetParamInfo", setting, 1, count, raw),
          on_threads("safecu", setting, 1, count * 64, safecu)};
}

template <bool All, bool Explicit>
void add_attribute_queries(Comparisons& all) {
  const std::string form =
      std::string(All ? "sixteen" : "one") + (Explicit ? "/explicit" : "/default");
  all.push_back({"attribute/first/" + form + "/threads:1", first_queries<All, Explicit>, 0.5});
  for (const int threads : {1, 8}) {
    all.push_back({"attribute/repeated/" + form + "/threads:" + std::to_string(threads),
                   [threads](const Setting& setting) {
                     return repeated_queries<All, Explicit>(setting, threads);
                   }});
  }
}

}  // namespace

void add_queries(Comparisons& all) {
  add_attribute_queries<false, true>(all);
  add_attribute_queries<false, false>(all);
  add_attribute_queries<true, true>(all);
  add_attribute_queries<true, false>(all);
  all.push_back({"param_info", param_info, 0.5});
}

}  // namespace bench
