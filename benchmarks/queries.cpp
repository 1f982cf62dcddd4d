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

// Each of these functions makes its query `count` times, so that the query is in the loop's body.

// Given a Device or nothing, so that each form is compiled as a user's call would be.
template <bool All, class... Device>
cu::Result<void> query(int count, const cu::KernelAttributes& of, const Device&... device) {
  for (int i = 0; i < count; ++i) {
    use(SAFECU_TRY(of.num_regs(device...)));
    if constexpr (All) {
      use(SAFECU_TRY(of.max_threads_per_block(device...)));
      use(SAFECU_TRY(of.shared_size_bytes(device...)));
      use(SAFECU_TRY(of.const_size_bytes(device...)));
      use(SAFECU_TRY(of.local_size_bytes(device...)));
      use(SAFECU_TRY(of.ptx_version(device...)));
      use(SAFECU_TRY(of.binary_version(device...)));
      use(SAFECU_TRY(of.cache_mode_ca(device...)));
      use(SAFECU_TRY(of.max_dynamic_shared_size_bytes(device...)));
      use(SAFECU_TRY(of.preferred_shared_memory_carveout(device...)));
      use(SAFECU_TRY(of.cluster_size_must_be_set(device...)));
      use(SAFECU_TRY(of.required_cluster_width(device...)));
      use(SAFECU_TRY(of.required_cluster_height(device...)));
      use(SAFECU_TRY(of.required_cluster_depth(device...)));
      use(SAFECU_TRY(of.non_portable_cluster_size_allowed(device...)));
      use(SAFECU_TRY(of.cluster_scheduling_policy_preference(device...)));
    }
  }
  return {};
}

template <bool All, bool Explicit>
void query_safecu(int count, const cu::KernelAttributes& attributes, const cu::Device& device) {
  if constexpr (Explicit) {
    unwrap(query<All>(count, attributes, device));
  } else {
    unwrap(query<All>(count, attributes));
  }
}

void query_with_unwrap(int count, const cu::KernelAttributes& of, const cu::Device& device) {
  for (int i = 0; i < count; ++i) use(unwrap(of.num_regs(device)));
}

template <bool All, class Get, class... Target>
void query_driver(int count, Get get, Target... target) {
  const int first = All ? 0 : CU_FUNC_ATTRIBUTE_NUM_REGS;
  for (int i = 0; i < count; ++i) {
    for (int attribute = first; attribute < (All ? attribute_count : first + 1); ++attribute) {
      int value = 0;
      must(get(&value, static_cast<CUfunction_attribute>(attribute), target...));
      use(value);
    }
  }
}

// One call gives all the attributes, so there is no cheaper way to get one.
void query_runtime(int count) {
  for (int i = 0; i < count; ++i) {
    cudaFuncAttributes attributes;
    const cudaError_t error =
        cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(&accumulate_value));
    if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
    use(attributes.numRegs);
  }
}

cu::Result<void> query_param(int count, const cu::LibraryKernel& kernel, std::size_t index) {
  for (int i = 0; i < count; ++i) {
    const cu::KernelParamInfo info = SAFECU_TRY(kernel.param_info(index));
    use(info.offset + info.size);
  }
  return {};
}

/// A contender whose threads all run `operation(count)` at once. Gives their mean time for a query.
template <class Operation>
Contender on_threads(const char* name, const Setting& setting, int threads, int count,
                     Operation operation) {
  const auto run_batch = [=, context = setting.device.native_handle()] {
    std::atomic<int> absent = threads;
    const auto work = [&] {
      driver.CtxSetCurrent(context);
      for (--absent; absent != 0;) std::this_thread::yield();
      operation(count / 8 + 1);
      const Stopwatch watch;
      operation(count);
      return watch.ns() / count;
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
                 [kernels, kernel = kernels->kernel](int times) {
                   query_driver<All>(times, driver.KernelGetAttribute, kernel, CUdevice{0});
                 }),
      on_threads("safecu", setting, threads, count * 16,
                 [kernels, attributes = kernels->job.kernel.attributes(), device = setting.device](
                     int times) { query_safecu<All, Explicit>(times, attributes, device); }),
      on_threads("cuFuncGetAttribute", setting, threads, count,
                 [kernels, function = kernels->function](int times) {
                   query_driver<All>(times, driver.FuncGetAttribute, function);
                 }),
  };
  if constexpr (!All && Explicit) {
    contenders.push_back(on_threads(
        "safecu_unwrap", setting, threads, count * 16,
        [kernels, attributes = kernels->job.kernel.attributes(),
         device = setting.device](int times) { query_with_unwrap(times, attributes, device); }));
  }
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
    query_driver<All>(1, driver.KernelGetAttribute, kernel.first, CUdevice{0});
  };
  const auto of_function = [](auto kernel) {
    query_driver<All>(1, driver.FuncGetAttribute, kernel.second);
  };
  const auto safecu = [setting] {
    unwrap(cu::collect());
    const auto library = unwrap(cu::Library::load_file(setting.device, setting.kernels));
    return time_first_queries(
        [&](const char* name) { return unwrap(library.kernel(name)).attributes(); },
        [&](const auto& attributes) {
          query_safecu<All, Explicit>(1, attributes, setting.device);
        });
  };
  return {{"cuKernelGetAttribute", [=] { return raw(of_kernel); }},
          {"safecu", safecu},
          {"cuFuncGetAttribute", [=] { return raw(of_function); }}};
}

std::vector<Contender> param_info(const Setting& setting) {
  const auto kernels = std::make_shared<Kernels>(setting);
  const int count = setting.simulated ? 1 : 16'000;
  const std::size_t index = 1;
  const auto raw = [kernels, kernel = kernels->kernel](int times) {
    for (int i = 0; i < times; ++i) {
      std::size_t offset = 0;
      std::size_t size = 0;
      must(driver.KernelGetParamInfo(kernel, index, &offset, &size));
      use(offset + size);
    }
  };
  const auto safecu = [kernels](int times) {
    unwrap(query_param(times, kernels->job.kernel, index));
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
