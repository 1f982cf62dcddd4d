// The exported functions, what happens around every call, and the controls.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "test_driver/stream.hpp"

namespace test_driver {
namespace {

// Calls that are known to work with no current context, by how their names begin. All others are
// taken to need one. The default streams always do.
constexpr std::string_view need_no_context =
    "GetError Init Driver Device CtxCreate CtxDestroy CtxGetCurrent CtxSetCurrent CtxPushCurrent "
    "CtxPopCurrent CtxGetId CtxGetDevice ThreadExchange StreamGetCtx StreamIsCapturing EventRecord "
    "MemAllocAsync MemAllocFromPoolAsync MemFreeAsync MemPool MemsetD8 Pointer LibraryLoad "
    "LibraryUnload LibraryGetKernel LibraryEnumerate LibraryGetManaged KernelGetName "
    "KernelGetAttribute KernelSet LaunchKernel GraphLaunch GraphUpload StreamGetCaptureInfo ";

bool is_listed(std::string_view name, std::string_view list) {
  for (; !list.empty(); list.remove_prefix(list.find(' ') + 1)) {
    if (name.substr(2).starts_with(list.substr(0, list.find(' ')))) return true;
  }
  return false;
}

struct Entry {
  Entry(const char* symbol, int prototype, void* function)
      : name(symbol), version(prototype), address(function) {
    const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
    needs_context = !is_listed(name, need_no_context);
    needs_init = !is_listed(name, "GetError Init Driver ");
    releases = has("Destroy") || has("Free") || has("EndCapture");
  }

  std::string_view name;
  int version;
  void* address;
  bool needs_context;
  bool needs_init;
  bool releases;  // After a fault it reports that, but still does its job.
  std::uint64_t calls = 0;
  bool has_failed = false;
};

enum Index {
#define SAFECU_ENTRY_POINT(name, version) index_of_##name,
#include "driver/entry_points.inc"
#include "driver/optional_entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
};

struct Entries : std::vector<Entry> {
  Entries();

  Entry* named(std::string_view name) {
    const auto entry = std::ranges::find(*this, name, &Entry::name);
    return entry == end() ? nullptr : &*entry;
  }

  std::uint64_t calls = 0;
};

struct PlannedFailure {
  const Entry* entry = nullptr;  // Null for any.
  CUresult code = CUDA_SUCCESS;
  std::uint64_t calls_left = 0;
  std::string_view victim;
};

struct LastingFailures : std::unordered_map<const Entry*, CUresult> {};

constinit thread_local bool inside_call = false;

class Inside {
 public:
  Inside() : was_inside_(std::exchange(inside_call, true)), lock_(the<Driver>().mutex) {}
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { inside_call = was_inside_; }

 private:
  bool was_inside_;
  std::lock_guard<std::mutex> lock_;
};

void admit(Entry& entry) {
  ++entry.calls;
  ++the<Entries>().calls;
  this_thread().call = entry.name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
  const bool only_text = entry.name.starts_with("cuGetError");
  if (on_driver_thread() && !only_text) {
    refuse("a call from a host function or a user object's destructor", CUDA_ERROR_NOT_PERMITTED);
  }
  auto& plan = the<PlannedFailure>();
  if (plan.calls_left > 0 && (plan.entry == nullptr ? !only_text : plan.entry == &entry)) {
    if (--plan.calls_left == 0) plan.victim = entry.name;
    require(plan.calls_left > 0, plan.code);
  }
  if (const auto found = the<LastingFailures>().find(&entry);
      found != the<LastingFailures>().end()) {
    throw Failure{found->second};
  }
  if (entry.needs_init) {
    require(the<Driver>().initialized && !the<Driver>().forked, CUDA_ERROR_NOT_INITIALIZED);
    require(!the<Driver>().exited, CUDA_ERROR_DEINITIALIZED);
  }
  if (this_thread().contexts.empty() && entry.name == "cuGraphExecKernelNodeSetParams") {
    refuse("no current context, which crashes the real driver", CUDA_ERROR_INVALID_CONTEXT);
  }
}

CUresult dispatch(Index index, CUresult (*invoke)(const void*), const void* closure) {
  const Inside inside;
  try {
    Entry& entry = the<Entries>()[index];
    admit(entry);
    const CUresult fault = entry.needs_context ? current_context()->fault : CUDA_SUCCESS;
    if (fault != CUDA_SUCCESS && !entry.releases) return fault;
    const CUresult result = invoke(closure);
    wait_for_queue_space();
    return fault != CUDA_SUCCESS ? fault : result;
  } catch (const Failure& failure) {
    return failure.code;
  }
}

void note_failure(Index index) {
  const Inside inside;
  the<Entries>()[index].has_failed = true;
}

template <Index Which, auto Function>
struct Thunk;

template <Index Which, class... Args, CUresult (*Function)(Args...)>
struct Thunk<Which, Function> {
  static CUresult call(Args... arguments) {
    const auto bound = [&] { return Function(arguments...); };
    using Bound = decltype(bound);
    const CUresult result = dispatch(
        Which, [](const void* closure) { return (*static_cast<Bound*>(closure))(); }, &bound);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) note_failure(Which);
    return result;
  }
};

Entries::Entries() {
#define SAFECU_ENTRY_POINT(name, version) \
  emplace_back("cu" #name, version,       \
               reinterpret_cast<void*>(&Thunk<index_of_##name, &api::name>::call));
#include "driver/entry_points.inc"
#include "driver/optional_entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
}

class TheControls final : public Controls {
 public:
  std::uint64_t calls(std::string_view name) override {
    const Inside inside;
    const Entry* entry = entry_for(name);
    return entry == nullptr ? the<Entries>().calls : entry->calls;
  }

  std::vector<std::string> take_failed_calls() override {
    const Inside inside;
    std::vector<std::string> names;
    for (Entry& entry : the<Entries>()) {
      if (std::exchange(entry.has_failed, false)) names.emplace_back(entry.name);
    }
    return names;
  }

  void fail_call(std::string_view name, CUresult code, std::uint64_t nth) override {
    const Inside inside;
    the<PlannedFailure>() = {entry_for(name), code, nth, ""};
  }

  void keep_failing(std::string_view name, CUresult code) override {
    const Inside inside;
    the<LastingFailures>()[entry_for(name)] = code;
  }

  std::string_view stop_failing() override {
    const Inside inside;
    the<LastingFailures>().clear();
    return std::exchange(the<PlannedFailure>(), {}).victim;
  }

  void fail_patches(int error) override {
    const Inside inside;
    the<Driver>().patch_error = error;
  }

  std::int64_t live(Object kind) override {
    const Inside inside;
    return the<Driver>().live.at(static_cast<std::size_t>(kind));
  }

  std::vector<std::string> take_violations() override {
    const Inside inside;
    return std::exchange(the<Driver>().violations, {});
  }

  void finish_work() override {
    const Inside inside;
    this_thread().call = "finish_work";
    try {
      block_until([] {
        advance_all(nullptr);
        return driver_thread_is_idle();
      });
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): it is on record as a violation.
    }
  }

  void set_deadlock_timeout(std::chrono::milliseconds timeout) override {
    const Inside inside;
    the<Driver>().deadlock_timeout = timeout;
  }

  bool in_call() override { return inside_call; }
  bool on_driver_thread() override { return test_driver::on_driver_thread(); }

 private:
  static const Entry* entry_for(std::string_view name) {
    if (name.empty()) return nullptr;
    const Entry* entry = the<Entries>().named(name);
    if (entry == nullptr) violation("the test names an unknown entry point: " + std::string(name));
    return entry;
  }
};

[[gnu::destructor]] void report_violations() {
  const Inside inside;
  if (the<Driver>().forked || the<Driver>().violations.empty()) return;
  for (const std::string& text : the<Driver>().violations) {
    std::fprintf(stderr, "test driver: violation: %s\n", text.c_str());
  }
  std::fflush(nullptr);
  _exit(70);
}

CUdriverProcAddressQueryResult look_up(const char* symbol, int version, cuuint64_t flags,
                                       void*& address) {
  const Inside inside;
  address = nullptr;
  const Entry* entry = the<Entries>().named(symbol);
  if (entry == nullptr || entry->name == the<Driver>().hidden_symbol) {
    return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  if (version != entry->version || flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
    violation(std::string(symbol) + " is served at version " + std::to_string(entry->version) +
              " with the legacy stream, but was asked for at " + std::to_string(version));
    return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  if (version > the<Driver>().version) return CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  address = entry->address;
  return CU_GET_PROC_ADDRESS_SUCCESS;
}

}  // namespace

CUresult api::Init(unsigned flags) {
  require(flags == 0);
  require(!the<Driver>().forked, CUDA_ERROR_NOT_INITIALIZED);
  require(the<Driver>().device_count > 0, CUDA_ERROR_NO_DEVICE);
  if (std::exchange(the<Driver>().initialized, true)) return CUDA_SUCCESS;
  pthread_atfork([] { the<Driver>().mutex.lock(); }, [] { the<Driver>().mutex.unlock(); },
                 [] {
                   the<Driver>().forked = true;
                   the<Driver>().mutex.unlock();
                 });
  std::atexit([] {
    const Inside inside;
    the<Driver>().exited = true;
  });
  return CUDA_SUCCESS;
}

CUresult api::DriverGetVersion(int* version) {
  at(version) = the<Driver>().version;
  return CUDA_SUCCESS;
}

}  // namespace test_driver

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// NVRTC asks the driver for its disk cache, and crashes if this symbol is missing.
[[gnu::visibility("default")]] CUresult cuGetExportTable(const void** /*table*/,
                                                         const CUuuid* /*id*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

[[gnu::visibility("default")]] CUresult cuInit(unsigned flags) {
  using namespace test_driver;
  return Thunk<index_of_Init, &api::Init>::call(flags);
}

[[gnu::visibility("default")]] CUresult cuDriverGetVersion(int* version) {
  using namespace test_driver;
  return Thunk<index_of_DriverGetVersion, &api::DriverGetVersion>::call(version);
}

[[gnu::visibility("default")]] CUresult cuGetProcAddress_v2(
    const char* symbol, void** address, int version, cuuint64_t flags,
    CUdriverProcAddressQueryResult* status) {
  const auto found = test_driver::look_up(symbol, version, flags, *address);
  if (status != nullptr) *status = found;
  return CUDA_SUCCESS;
}

[[gnu::visibility("default")]] test_driver::Controls* safecu_test_driver_controls() {
  static constinit test_driver::TheControls controls;
  return &controls;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
