// Fails each driver call of each scenario in turn.
#include "trust/injection.hpp"

#include <algorithm>
#include <iostream>
#include <map>
#include <set>

namespace trust {

using namespace safecu;
using namespace test;

namespace {

/// Who has heard of the failure in the present run.
struct Heard {
  CUresult code = CUDA_SUCCESS;
  bool caller = false;
  bool hook = false;
  bool raw_call = false;  // It hit a driver call of the scenario's own.
} heard;

/// The calls whose failure nobody need hear of, because safecu gets over it.
const std::set<std::string_view> recoverable{
    // Putting the thread's state back, and undoing or finishing a step, are tried twice.
    "cuCtxPopCurrent",
    "cuThreadExchangeStreamCaptureMode",
    "cuDevicePrimaryCtxRelease",
    "cuGraphDestroy",
    "cuGraphDestroyNode",
    "cuGraphReleaseUserObject",
    "cuMemPoolDestroy",
    "cuUserObjectRelease",
    "cuStreamSynchronize",
    "cuStreamDestroy",
    // So are marking a stream, and sending the changes that native_handle() finds staged.
    "cuEventCreate",
    "cuEventRecord",
    "cuGraphExecKernelNodeSetParams",
    // So is lending a graph its resources, in native_handle().
    "cuUserObjectCreate",
    "cuGraphRetainUserObject",
    // The default pool keeps its threshold until its use changes again.
    "cuMemPoolGetAttribute",
    "cuMemPoolSetAttribute",
    // An attribute that a lookup cannot prefetch is read by its first query.
    "cuKernelGetAttribute",
    "cuFuncGetAttribute",
    // After a launch, it only spares the next one a look at the free memory.
    "cuDeviceGetGraphMemAttribute",
    // A buffer that cannot be freed in stream order goes through the queue.
    "cuCtxGetCurrent",
    "cuCtxPushCurrent",
    "cuStreamIsCapturing",
    "cuMemFreeAsync",
    // If a captured node cannot be told, the whole graph keeps its resources.
    "cuStreamGetCaptureInfo",
    "cuGraphNodeGetType",
};

/// No run can fail these.
const std::set<std::string_view> out_of_reach{
    // They word a failure.
    "cuGetErrorName",
    "cuGetErrorString",
    // They open the driver, once in a process.
    "cuInit",
    "cuDriverGetVersion",
    "cuDeviceGetCount",
};

constexpr std::array entry_points{
#define SAFECU_ENTRY_POINT(name, version) "cu" #name,
#include "driver/entry_points.inc"
#if CUDA_VERSION >= 13000  // The test driver has the version of its headers.
#include "driver/optional_entry_points.inc"
#endif
#undef SAFECU_ENTRY_POINT
};

struct Tally {
  int runs = 0;
  int statuses = 0;
  int hooks = 0;
  int recovered = 0;
  std::set<std::string_view> failed;
};

auto live_objects() {
  std::map<std::string_view, std::int64_t> live;
  for (std::size_t kind = 0; kind < test_driver::object_names.size(); ++kind) {
    live[test_driver::object_names[kind]] = driver().live(static_cast<Object>(kind));
  }
  return live;
}

void check_thread_state() {
  CHECK(current_context() == nullptr);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  must(raw().ThreadExchangeStreamCaptureMode(&mode));
  CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

/// Gives the name of the call that failed, or "" if the scenario makes fewer than `nth`. With a
/// `name`, only that entry point's calls count.
std::string_view run(const Scenario& scenario, CUresult code, std::uint64_t nth, Tally& tally,
                     std::string_view name = "") {
  INFO(std::string(scenario.name), ", with call ", nth, " returning ", static_cast<int>(code));
  const auto before = live_objects();
  heard = {code};
  {
    std::optional<Rig> rig;
    if (scenario.with_rig != nullptr) rig.emplace();
    driver().fail_call(name, code, nth);
    if (rig) {
      scenario.with_rig(*rig);
    } else {
      scenario.alone();
    }
  }
  // A graph of others drops its resources on the driver's thread, and a release that failed is
  // tried again.
  for (int round = 0; round < 3; ++round) {
    STEP(collect());
    driver().finish_work();
  }
  const std::string_view victim = driver().stop_failing();
  INFO("that call is ", victim);

  for (const std::string& violation : driver().take_violations()) FAIL_CHECK(violation);
  for (const auto& [kind, count] : live_objects()) {
    CHECK_MESSAGE(count == before.at(kind), "leaked: ", kind);
  }
  CHECK(pending_drops() == 0);
  check_thread_state();
  if (victim.empty() || heard.raw_call) return victim;

  ++tally.runs;
  int& unreturned = heard.hook ? tally.hooks : tally.recovered;
  ++(heard.caller ? tally.statuses : unreturned);
  tally.failed.insert(victim);
  const bool retried = code == CUDA_ERROR_OUT_OF_MEMORY;
  CHECK((heard.caller || heard.hook || retried || recoverable.contains(victim) ||
         scenario.has_fallback));
  return victim;
}

void fail_each_call(const Scenario& scenario, Tally& tally) {
  if (scenario.by_name) {
    std::map<std::string_view, std::uint64_t> calls;
    for (const std::string_view name : entry_points) calls[name] = driver().calls(name);
    run(scenario, CUDA_ERROR_UNKNOWN, UINT32_MAX, tally);
    for (auto& [name, count] : calls) count = driver().calls(name) - count;
    for (const auto& [name, count] : calls) {
      for (const std::uint64_t nth : std::set<std::uint64_t>{1, count - 1, count}) {
        if (nth >= 1 && nth <= count) run(scenario, CUDA_ERROR_UNKNOWN, nth, tally, name);
      }
    }
    return;
  }
  for (std::uint64_t nth = 1;; ++nth) {
    const std::string_view victim = run(scenario, CUDA_ERROR_UNKNOWN, nth, tally);
    if (victim.empty()) return;
    // These have a second way to fail, on which safecu frees what it can and tries again.
    if (contains(victim, {"Alloc"}) || contains(victim, {"Instantiate"}) ||
        contains(victim, {"Array", "Create"}) || victim == "cuMemCreate") {
      run(scenario, CUDA_ERROR_OUT_OF_MEMORY, nth, tally);
    }
  }
}

/// How often a scenario polls varies from run to run, so counting calls can step over a rare one.
bool fail_by_name(std::string_view name, Tally& tally) {
  for (const auto scenarios : {stream_scenarios(), graph_scenarios(), nesting_scenarios(),
                               replay_scenarios(), texture_scenarios(), memory_scenarios()}) {
    for (const Scenario& scenario : scenarios) {
      if (tally.failed.contains(name)) return true;
      run(scenario, CUDA_ERROR_UNKNOWN, 1, tally, name);
    }
  }
  return tally.failed.contains(name);
}

struct Listening {
  Listening() {
    set_drop_error_hook([](const Status& error) {
      CHECK_MESSAGE(error.driver_code() == heard.code, error.message());
      heard.hook = true;
    });
  }
  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;
  ~Listening() { set_drop_error_hook(nullptr); }
};

}  // namespace

bool is_injected(const Status& status) {
  return status.driver_code() == heard.code && !std::exchange(heard.caller, true);
}

bool is_injected(CUresult result) {
  return result == heard.code && !std::exchange(heard.raw_call, true);
}

Buffer<unsigned> word(const Stream& stream, unsigned value) {
  auto made = STEP(Buffer<unsigned>::allocate(stream, 1));
  STEP(made.fill(stream, value));
  return made;
}

unsigned read(const Stream& stream, const BufferSlice<unsigned>& slice) {
  return STEP(slice.to_vector(stream)).at(0);
}

TEST_SUITE("injection") {
  TEST_CASE("any driver call can fail: somebody is told, nothing leaks and the next call works") {
    SIMULATED_ONLY();
    NEEDS_TWO_DEVICES();
    const Exporter exporter;
    const Listening listening;
    Tally tally;
    for (const auto scenarios : {stream_scenarios(), graph_scenarios(), nesting_scenarios(),
                                 replay_scenarios(), texture_scenarios(), memory_scenarios()}) {
      for (const Scenario& scenario : scenarios) fail_each_call(scenario, tally);
    }
    for (const std::string_view name : entry_points) {
      CHECK_MESSAGE((out_of_reach.contains(name) || fail_by_name(name, tally)),
                    "no scenario makes safecu call ", name);
    }
    std::cout << tally.runs << " failures in " << tally.failed.size()
              << " entry points: " << tally.statuses << " returned, " << tally.hooks
              << " told to the hook, " << tally.recovered << " got over\n";
  }

  TEST_CASE("a failure while the driver is opened is returned, and the next call opens it") {
    SIMULATED_ONLY();
    const auto scenario = [] {
      for (const char* name : {"cuInit", "cuDriverGetVersion", "cuDeviceGetCount"}) {
        driver().fail_call(name, CUDA_ERROR_UNKNOWN);
        CHECK_FALSE(Device::open(0).has_value());
        CHECK(driver().stop_failing() == name);
      }
      CHECK(succeeds(Device::open(0)));
    };
    CHECK(run_child(scenario).passed());
  }
}

}  // namespace trust
