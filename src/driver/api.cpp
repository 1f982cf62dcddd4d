#include "driver/api.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <mutex>

#include "debug/modes.hpp"
#include "driver/check.hpp"

namespace safecu::detail {

constinit Api loaded_api;
constinit std::atomic<Process> process_state{Process::running};
constinit bool is_unloading = false;
constinit thread_local bool on_driver_thread = false;

namespace {

constexpr int oldest_driver = 12040;
constexpr const char* opening_driver = "opening the CUDA driver";

Failure unusable(CUresult result, const char* call) {
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    return Failure(Status(Errc::no_driver,
                          text(opening_driver,
                               ": libcuda.so.1 is the toolkit's link-time stub; take its stubs "
                               "folder off the library path and install the NVIDIA driver"),
                          result));
  }
  if (result == CUDA_ERROR_NO_DEVICE) {
    return Failure(Status(
        Errc::no_device,
        text(opening_driver, ": it finds no GPU (is CUDA_VISIBLE_DEVICES hiding it?)"), result));
  }
  const Status cause = driver_failure(result, {opening_driver, ": ", call}).value();
  return Failure(Status(Errc::no_driver, cause.message(), result));
}

Failure lacks(const char* symbol) {
  return fail(Errc::no_driver, opening_driver, ": libcuda.so.1 lacks ", symbol,
              "; reinstall the NVIDIA driver");
}

Result<void> check_version(void* library) {
  const auto get_version =
      reinterpret_cast<PFN_cuDriverGetVersion_v2020>(dlsym(library, "cuDriverGetVersion"));
  if (get_version == nullptr) return lacks("cuDriverGetVersion");
  if (const CUresult result = get_version(&loaded_api.version); result != CUDA_SUCCESS) {
    return unusable(result, "cuDriverGetVersion");
  }
  if (loaded_api.version < oldest_driver) {
    return fail(Errc::no_driver, opening_driver, ": it supports CUDA ",
                version_text(loaded_api.version), ", and safecu needs ",
                version_text(oldest_driver), " or later; update the driver");
  }
  return {};
}

Result<void> find_entry_points(void* library) {
  const auto get_address =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  if (get_address == nullptr) return lacks("cuGetProcAddress_v2");

  struct Entry {
    const char* name;
    int version;
    void* slot;
  };
  for (const Entry& entry : {
#define SAFECU_ENTRY_POINT(name, version) Entry{"cu" #name, version, &loaded_api.name},
#include "driver/entry_points.inc"
#include "driver/optional_entry_points.inc"
#undef SAFECU_ENTRY_POINT
       }) {
    if (entry.version > loaded_api.version) continue;
    auto** address = static_cast<void**>(entry.slot);
    const CUresult result =
        get_address(entry.name, address, entry.version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_FOUND) {
      return unusable(result, entry.name);
    }
    if (*address == nullptr && entry.version <= oldest_driver) return lacks(entry.name);
  }
  return {};
}

Result<void> load() {
  SAFECU_TRY(read_debug_modes());
  // Never closed: the driver's threads outlive every handle.
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the text per thread.
    return fail(Errc::no_driver, opening_driver, ": no NVIDIA driver is installed (", dlerror(),
                ")");
  }
  SAFECU_TRY(check_version(library));
  SAFECU_TRY(find_entry_points(library));
  if (const CUresult result = api().Init(0); result != CUDA_SUCCESS) {
    return unusable(result, "cuInit");
  }
  if (const CUresult result = api().DeviceGetCount(&loaded_api.device_count);
      result != CUDA_SUCCESS) {
    return unusable(result, "cuDeviceGetCount");
  }
  if (api().device_count == 0) return unusable(CUDA_ERROR_NO_DEVICE, "cuDeviceGetCount");

  pthread_atfork(nullptr, nullptr, [] { process_state = Process::forked; });
  // Registered after cuInit, so it runs before the driver's own exit handlers.
  std::atexit([] {
    Process expected = Process::running;
    if (!is_unloading) process_state.compare_exchange_strong(expected, Process::exiting);
  });
  return {};
}

}  // namespace

Result<void> open_driver() {
  static constinit std::atomic<bool> open{false};
  static constinit std::mutex opening;
  SAFECU_TRY(may_call_driver());
  if (open.load(std::memory_order_acquire)) return {};
  const std::lock_guard lock(opening);
  if (!open.load(std::memory_order_relaxed)) SAFECU_TRY(load());
  open.store(true, std::memory_order_release);
  return {};
}

std::string version_text(int version) { return text(version / 1000, ".", version % 1000 / 10); }

Result<void> require_driver(int version, const char* feature) {
  if (api().version >= version) return {};
  return fail(Errc::not_supported, feature, " needs a driver for CUDA ", version_text(version),
              ", and this one supports ", version_text(api().version));
}

Failure driver_off_limits() {
  if (on_driver_thread) {
    return fail(Errc::invalid_state, "CUDA cannot be called from a host callback");
  }
  return fail(Errc::invalid_state,
              "CUDA cannot be used in a child forked after its first use; fork earlier, or exec");
}

}  // namespace safecu::detail
