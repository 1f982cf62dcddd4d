#include <array>
#include <set>

#include "support/allocations.hpp"
#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;
using Attribute = FunctionAttribute;

struct Query {
  std::string_view name;
  Attribute which;
  CUfunction_attribute native;
  Result<std::int64_t> (*ask)(const KernelAttributes&, DeviceChoice);
  std::int64_t (*field)(const KernelInfo&);
};

#define QUERY(name, NATIVE)                                                         \
  Query {                                                                           \
    #name, Attribute::name, CU_FUNC_ATTRIBUTE_##NATIVE,                             \
        [](const KernelAttributes& view, DeviceChoice on) -> Result<std::int64_t> { \
          return SAFECU_TRY(view.name(on));                                         \
        },                                                                          \
        [](const KernelInfo& info) { return static_cast<std::int64_t>(info.name); } \
  }

const std::array<Query, 16> queries{
    QUERY(max_threads_per_block, MAX_THREADS_PER_BLOCK),
    QUERY(shared_size_bytes, SHARED_SIZE_BYTES),
    QUERY(const_size_bytes, CONST_SIZE_BYTES),
    QUERY(local_size_bytes, LOCAL_SIZE_BYTES),
    QUERY(num_regs, NUM_REGS),
    QUERY(ptx_version, PTX_VERSION),
    QUERY(binary_version, BINARY_VERSION),
    QUERY(cache_mode_ca, CACHE_MODE_CA),
    QUERY(max_dynamic_shared_size_bytes, MAX_DYNAMIC_SHARED_SIZE_BYTES),
    QUERY(preferred_shared_memory_carveout, PREFERRED_SHARED_MEMORY_CARVEOUT),
    QUERY(cluster_size_must_be_set, CLUSTER_SIZE_MUST_BE_SET),
    QUERY(required_cluster_width, REQUIRED_CLUSTER_WIDTH),
    QUERY(required_cluster_height, REQUIRED_CLUSTER_HEIGHT),
    QUERY(required_cluster_depth, REQUIRED_CLUSTER_DEPTH),
    QUERY(non_portable_cluster_size_allowed, NON_PORTABLE_CLUSTER_SIZE_ALLOWED),
    QUERY(cluster_scheduling_policy_preference, CLUSTER_SCHEDULING_POLICY_PREFERENCE),
};

const Query& query_of(Attribute which) { return queries.at(static_cast<std::size_t>(which)); }

/// The sixteen values and the parameters, from a copy of the file that the driver loads by itself.
std::pair<std::vector<int>, std::vector<KernelParamInfo>> ask_driver(const std::string& file,
                                                                     const char* name, int device) {
  const RawContext context(device);
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  must(raw().LibraryLoadFromFile(&library, kernel_path(file).c_str(), nullptr, nullptr, 0, nullptr,
                                 nullptr, 0));
  must(raw().LibraryGetKernel(&kernel, library, name));
  std::vector<int> values;
  for (const Query& query : queries) {
    must(raw().KernelGetAttribute(&values.emplace_back(), query.native, kernel, device));
  }
  std::vector<KernelParamInfo> params;
  for (KernelParamInfo param; raw().KernelGetParamInfo(kernel, params.size(), &param.offset,
                                                       &param.size) == CUDA_SUCCESS;) {
    params.push_back(param);
  }
  must(raw().LibraryUnload(library));
  return {values, params};
}

/// Asks for everything that is cached, and returns whether it was all there.
bool ask_all(const LibraryKernel& kernel, DeviceChoice device) {
  const KernelAttributes view = kernel.attributes();
  bool worked = kernel.param_info(0).has_value();
  for (const Query& query : queries) {
    worked = worked && query.ask(view, device) && kernel.attribute(query.which, device);
  }
  return worked;
}

constexpr Attribute carveout = Attribute::preferred_shared_memory_carveout;
constexpr Attribute dynamic_limit = Attribute::max_dynamic_shared_size_bytes;

}  // namespace

TEST_SUITE("library") {
  TEST_CASE_FIXTURE(Rig, "all sixteen attributes and the parameters equal the driver's") {
    std::set<std::vector<int>> unlike;
    for (const auto& sample : std::initializer_list<std::pair<std::string, const char*>>{
             {"basic.fatbin", "axpy"},
             {"basic.fatbin", "static_shared"},
             {"basic.fatbin", "bounded"},
             {"basic.fatbin", "echo_aligned"},
             {"basic.ptx", "echo_mixed"},
             {"frames.fatbin", "frame_16000"},
             {"variables.fatbin", "use_variables"},
             {"clusters.fatbin", "fixed_cluster"}}) {
      const bool clusters = sample.first == "clusters.fatbin";
      if (clusters && device.compute_capability().major < 9) continue;
      const auto library = load(sample.first);
      const auto found = must(library.kernel(sample.second));
      for (int ordinal = 0; ordinal < (clusters ? 1 : device_count()); ++ordinal) {
        INFO(std::string(sample.second), " on device ", ordinal);
        const Device on = open_device(ordinal);
        const auto [values, params] = ask_driver(sample.first, sample.second, ordinal);
        const KernelInfo info = must(found.info(on));
        for (const Query& query : queries) {
          CAPTURE(query.name);
          const int expected = values[static_cast<std::size_t>(query.which)];
          CHECK(must(query.ask(found.attributes(), on)) == expected);
          CHECK(must(query.ask(found.attributes(), ordinal)) == expected);
          CHECK(must(found.attribute(query.which, on)) == expected);
          CHECK(query.field(info) == expected);
          if (ordinal == 0) CHECK(must(query.ask(found.attributes(), {})) == expected);
          CHECK(to_string(query.which) == query.name);
        }
        CHECK(info.device_ordinal == ordinal);
        CHECK(info.params == params);
        if (ordinal != 0) continue;
        CHECK(must(found.params()) == params);
        unlike.insert(values);
      }
    }
    CHECK(unlike.size() >= 6);
  }

  TEST_CASE_FIXTURE(Rig, "param_info gives each parameter, and the count past the last") {
    const auto axpy = kernel("axpy");
    CHECK(fails_with(axpy.param_info(9), Errc::out_of_range, "axpy", "9", "4"));
    CHECK(must(axpy.param_info(1)) == KernelParamInfo{4, 4});
    CHECK(must(axpy.param_info(3)) == KernelParamInfo{16, 8});
    CHECK(fails_with(axpy.param_info(4), Errc::out_of_range));
    CHECK(must(kernel("no_parameters").params()).empty());
    CHECK(fails_with(kernel("no_parameters").param_info(0), Errc::out_of_range));
  }

  TEST_CASE_FIXTURE(Rig, "with no device given, the current context's is meant at each call") {
    SIMULATED_ONLY();
    const auto here = kernel("axpy").attributes();
    const Rig other(open_device(1));
    const auto there = other.kernel("axpy").attributes();
    CHECK(must(here.binary_version()) == 90);
    CHECK(must(there.binary_version()) == 80);
    {
      const RawContext second(1);
      CHECK(must(here.binary_version()) == 80);
      CHECK(must(here.binary_version(device)) == 90);
      must(kernel("axpy").set_attribute(carveout, 25));
      const RawContext foreign(0, RawContext::created);
      CHECK(must(here.binary_version()) == 90);
      CHECK(must(there.binary_version()) == 90);
    }
    CHECK(must(here.binary_version()) == 90);
    CHECK(must(here.preferred_shared_memory_carveout(1)) == 25);
    CHECK(must(here.preferred_shared_memory_carveout(0)) == -1);
  }

  TEST_CASE_FIXTURE(Rig, "a wrong ordinal or attribute is refused, also with a warm cache") {
    const auto axpy = kernel("axpy");
    REQUIRE(ask_all(axpy, device));
    const auto view = axpy.attributes();
    CHECK(fails_with(view.num_regs(device_count()), Errc::out_of_range));
    CHECK(fails_with(view.num_regs(-1), Errc::out_of_range, "-1"));
    CHECK(fails_with(view.num_regs(std::int64_t{1} << 32), Errc::out_of_range));
    CHECK(fails_with(axpy.set_attribute(carveout, 0, 55), Errc::out_of_range, "55"));
    CHECK(fails_with(axpy.set_cache_config(FunctionCache::prefer_l1, 55), Errc::out_of_range));
    CHECK(fails_with(axpy.function(55), Errc::out_of_range));
    CHECK(fails_with(axpy.info(55), Errc::out_of_range));
    CHECK(fails_with(axpy.attribute(static_cast<Attribute>(16)), Errc::invalid_argument));
    CHECK(fails_with(axpy.set_attribute(static_cast<Attribute>(-1), 0), Errc::invalid_argument));
  }

  TEST_CASE_FIXTURE(Rig, "a set shows at once through every view, and reaches the driver") {
    const auto axpy = kernel("axpy");
    const auto early = kernel("axpy").attributes();
    const auto owner = must(basic.kernel<>("axpy"));
    REQUIRE(ask_all(axpy, {}));
    std::vector<std::pair<Attribute, int>> settings{{dynamic_limit, 65536}, {carveout, 50}};
    if (device.compute_capability().major >= 9) {
      settings.insert(settings.end(), {{Attribute::non_portable_cluster_size_allowed, 1},
                                       {Attribute::cluster_scheduling_policy_preference, 2},
                                       {Attribute::required_cluster_width, 4},
                                       {Attribute::required_cluster_height, 2},
                                       {Attribute::required_cluster_depth, 1}});
    }
    for (const auto& setting : settings) {
      const auto [which, value] = setting;
      CAPTURE(to_string(setting.first));
      must(axpy.set_attribute(which, value));
      CHECK(must(query_of(which).ask(early, {})) == value);
      CHECK(must(query_of(which).ask(early, device)) == value);
      CHECK(must(owner.attribute(which, 0)) == value);
    }
    CHECK(must(kernel("bounded").attribute(carveout)) == -1);

    // One set may change another attribute, so compare them all.
    std::vector<int> cached;
    cached.reserve(queries.size());
    for (const Query& query : queries) cached.push_back(must(axpy.attribute(query.which)));
    for (const Query& query : queries) {
      CAPTURE(query.name);
      int actual = 0;
      must(raw().KernelGetAttribute(&actual, query.native, owner.native_handle(), 0));
      CHECK(cached[static_cast<std::size_t>(query.which)] == actual);
    }
  }

  TEST_CASE_FIXTURE(Rig, "a read-only attribute or a value out of range says which and why") {
    const auto shared = kernel("static_shared");
    for (const Query& query : queries) {
      if (query.which >= dynamic_limit && query.which != Attribute::cluster_size_must_be_set) {
        continue;
      }
      CHECK(fails_with(shared.set_attribute(query.which, 1), Errc::invalid_argument, query.name,
                       "read-only", "static_shared"));
    }
    const int most = device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - 4096;
    const int limit = must(shared.attribute(dynamic_limit));
    const auto refused = [&](Attribute which, std::int64_t value, const std::string& bound) {
      return fails_with(shared.set_attribute(which, value), Errc::out_of_range, to_string(which),
                        std::to_string(value), bound);
    };
    CHECK(refused(dynamic_limit, most + 1, std::to_string(most)));
    CHECK(refused(dynamic_limit, -1, "0"));
    CHECK(refused(dynamic_limit, std::int64_t{1} << 32, std::to_string(most)));
    CHECK(refused(carveout, 101, "100"));
    CHECK(refused(carveout, -2, "-1"));
    CHECK(refused(Attribute::non_portable_cluster_size_allowed, 2, "1"));
    CHECK(refused(Attribute::cluster_scheduling_policy_preference, 3, "2"));
    CHECK(refused(Attribute::required_cluster_width, -1, "0"));
    CHECK(must(shared.attribute(dynamic_limit)) == limit);

    // The refusals must not count as a limit that the user set.
    CHECK(succeeds(shared.launch(stream, {.shared_bytes = 64 << 10}, zeros(), 1U)));
    CHECK(succeeds(shared.set_attribute(dynamic_limit, most)));
  }

  TEST_CASE_FIXTURE(Rig, "a cluster size fixed at compile time cannot be set") {
    SKIP_UNLESS(device.compute_capability().major >= 9, "needs clusters");
    const auto library = load("clusters.fatbin");
    const auto fixed = must(library.kernel("fixed_cluster"));
    const auto refused = fixed.set_attribute(Attribute::required_cluster_width, 4);
    REQUIRE_FALSE(refused);
    CHECK(contains(refused.error().message(), {"required_cluster_width", "fixed_cluster"}));
    CHECK(must(fixed.attributes().required_cluster_width()) == 2);
  }

  TEST_CASE_FIXTURE(Rig, "all four cache preferences reach the driver, and the kernel still runs") {
    const auto count = kernel("bounded");
    const auto total = zeros();
    const std::uint64_t calls = simulated() ? driver().calls("cuKernelSetCacheConfig") : 0;
    for (const auto config : {FunctionCache::prefer_shared, FunctionCache::prefer_l1,
                              FunctionCache::prefer_equal, FunctionCache::prefer_none}) {
      must(count.set_cache_config(config));
      must(count.launch(stream, one_thread, total));
    }
    CHECK(first(total) == 4);
    if (simulated()) CHECK(driver().calls("cuKernelSetCacheConfig") == calls + 4);
    CHECK(
        fails_with(count.set_cache_config(static_cast<FunctionCache>(9)), Errc::invalid_argument));
  }

  TEST_CASE_FIXTURE(Rig, "a raw set through a native handle is never hidden by the cache") {
    const auto axpy = kernel("axpy");
    const auto view = axpy.attributes();
    REQUIRE(ask_all(axpy, {}));
    CUkernel native = nullptr;
    SUBCASE("the kernel's") { native = must(axpy.to_owned()).native_handle(); }
    SUBCASE("the library's") {
      must(raw().LibraryGetKernel(&native, basic.native_handle(), "axpy"));
    }
    for (const int percent : {25, 75}) {
      must(raw().KernelSetAttribute(query_of(carveout).native, percent, native, 0));
      CHECK(must(view.preferred_shared_memory_carveout()) == percent);
      CHECK(must(view.preferred_shared_memory_carveout(device)) == percent);
      must(axpy.set_attribute(carveout, 10));
    }
  }

  TEST_CASE_FIXTURE(Rig, "every cached value expires with the library, whatever is loaded next") {
    const auto axpy = kernel("axpy");
    const auto view = axpy.attributes();
    REQUIRE(ask_all(axpy, {}));
    for (int ordinal = 0; ordinal < device_count(); ++ordinal) REQUIRE(ask_all(axpy, ordinal));
    drop(basic);
    must(collect());
    basic = load("basic.fatbin");
    REQUIRE(ask_all(kernel("axpy"), {}));

    for (const Query& query : queries) {
      CAPTURE(query.name);
      CHECK(fails_with(query.ask(view, {}), Errc::expired, "axpy"));
      CHECK(fails_with(query.ask(view, device), Errc::expired));
      CHECK(fails_with(query.ask(view, device_count() - 1), Errc::expired));
      CHECK(fails_with(axpy.attribute(query.which), Errc::expired));
    }
    CHECK(fails_with(axpy.param_info(0), Errc::expired));
  }

  TEST_CASE_FIXTURE(Rig, "repeated queries allocate nothing and do not call the driver") {
    const auto axpy = kernel("axpy");
    REQUIRE(ask_all(axpy, device));
    const std::uint64_t calls = simulated() ? driver().calls() : 0;
    const AllocationCounter counter;
    bool worked = ask_all(axpy, device) && ask_all(axpy, 0);
    const std::uint64_t made = simulated() ? driver().calls() - calls : 0;
    worked = worked && ask_all(axpy, {});
    const auto allocations = counter.count();
    CHECK(worked);
    CHECK(made == 0);
    CHECK(allocations == 0);
  }

  TEST_CASE("with one device, a query that names none does not call the driver either") {
    SIMULATED_ONLY();
    const auto scenario = [] {
      const Rig rig;
      REQUIRE(ask_all(rig.kernel("axpy"), {}));
      const auto axpy = rig.kernel("axpy");
      const CallCounter calls;
      CHECK(ask_all(axpy, {}));
      CHECK(calls.count() == 0);
    };
    CHECK(run_child(scenario, {"SAFECU_TEST_DRIVER_DEVICES=1"}).passed());
  }

  TEST_CASE_FIXTURE(Rig, "a query that fails caches nothing") {
    SIMULATED_ONLY();
    driver().keep_failing("cuKernelGetAttribute", CUDA_ERROR_UNKNOWN);
    const auto view = kernel("bounded").attributes();  // The lookup does not need them.
    CHECK(fails_with(view.ptx_version(), Errc::driver_error, "ptx_version", "bounded"));
    driver().stop_failing();
    CHECK(must(view.ptx_version()) == 90);
  }

  TEST_CASE_FIXTURE(Rig, "the first query after a lookup does not call the driver") {
    SIMULATED_ONLY();
    const CallCounter reads("cuKernelGetAttribute");
    const CallCounter loads("cuKernelGetFunction");
    const auto axpy = kernel("axpy");
    CHECK(reads.count() == queries.size());  // For one of the two devices.
    CHECK(loads.count() == 1);
    const CallCounter calls;
    CHECK(ask_all(axpy, device));
    CHECK(calls.count() == 0);
    kernel("axpy");
    CHECK(reads.count() == queries.size());
  }

  TEST_CASE_FIXTURE(Rig, "a lookup does not cache what a raw call could still set") {
    CUkernel native = nullptr;
    must(raw().LibraryGetKernel(&native, basic.native_handle(), "axpy"));
    const auto view = kernel("axpy").attributes();
    must(raw().KernelSetAttribute(query_of(carveout).native, 25, native, 0));
    CHECK(must(view.preferred_shared_memory_carveout(device)) == 25);
  }

  TEST_CASE_FIXTURE(Rig, "no thread reads a value older than the last set") {
    const auto axpy = kernel("axpy");
    std::atomic<int> published{0};
    must(axpy.set_attribute(dynamic_limit, 0));
    on_threads(3, [&](int index) {
      for (int round = 1; round <= 2000; ++round) {
        if (index == 0) {
          must(axpy.set_attribute(dynamic_limit, round));
          published = round;
        } else if (const int at_least = published; must(axpy.attribute(dynamic_limit)) < at_least) {
          FAIL_CHECK("a stale value");
        }
      }
    });
    CHECK(must(axpy.attribute(dynamic_limit)) == 2000);
  }

  TEST_CASE_FIXTURE(Rig, "a thread that races the last drop succeeds or is told expired") {
    const auto total = zeros();
    std::atomic<unsigned> launched{0};
    const auto settled = [](const auto& result) {
      return result ? succeeds(result) : fails_with(result, Errc::expired);
    };
    for (int round = 0; round < 30; ++round) {
      auto library = load("basic.fatbin");
      const auto count = must(library.kernel("bounded"));
      std::atomic<int> calls{0};
      on_threads(4, [&](int index) {
        if (index == 0) {
          while (calls < round) std::this_thread::yield();
          drop(library);
          must(collect());
          return;
        }
        for (int call = 0; call < 16; ++call, ++calls) {
          if (index == 1) {
            const auto result = count.launch(stream, one_thread, total);
            CHECK(settled(result));
            launched += result ? 1 : 0;
          } else if (index == 2) {
            CHECK(settled(queries.at(call).ask(count.attributes(), device)));
            CHECK(settled(count.param_info(0)));
          } else {
            CHECK(settled(count.set_attribute(carveout, call)));
            CHECK(settled(count.to_owned()));
            CHECK(settled(count.occupancy().max_active_blocks_per_multiprocessor(32)));
          }
          std::this_thread::yield();
        }
      });
      CHECK(fails_with(count.attributes().num_regs(device), Errc::expired));
      CHECK(fails_with(count.attribute(carveout, device), Errc::expired));
    }
    CHECK(first(total) == launched.load());
  }
}
