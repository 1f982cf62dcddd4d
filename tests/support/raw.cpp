#include "support/raw.hpp"

#include <dlfcn.h>

#include "support/child.hpp"

namespace test {
namespace {

void* driver_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return library == nullptr ? nullptr : dlsym(library, name);
}

test_driver::Controls* find_controls() {
  static const auto get =
      reinterpret_cast<test_driver::GetControls>(driver_symbol(test_driver::controls_symbol));
  return get == nullptr ? nullptr : get();
}

RawApi load() {
  const auto get_address =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(driver_symbol("cuGetProcAddress_v2"));
  if (get_address == nullptr) stop("there is no CUDA driver");
  const auto find = [&](const char* name, int version) {
    void* address = nullptr;
    get_address(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    if (address == nullptr) stop(std::string("the driver lacks ") + name);
    return address;
  };
  RawApi api;
#define SAFECU_ENTRY_POINT(name, version) \
  api.name = reinterpret_cast<decltype(api.name)>(find("cu" #name, version));
#include "driver/entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
  if (api.Init(0) != CUDA_SUCCESS) stop("cuInit failed");
  return api;
}

}  // namespace

bool simulated() { return find_controls() != nullptr; }

test_driver::Controls& driver() {
  test_driver::Controls* controls = find_controls();
  if (controls == nullptr) stop("this needs the test driver: begin with SIMULATED_ONLY()");
  return *controls;
}

const RawApi& raw() {
  static const RawApi api = load();
  return api;
}

void must(CUresult result, Where where) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  raw().GetErrorName(result, &name);
  stop("the driver returned " + (name != nullptr ? name : std::to_string(result)), where);
}

int device_count() {
  int count = 0;
  must(raw().DeviceGetCount(&count));
  return count;
}

int device_attribute(CUdevice_attribute attribute, CUdevice device) {
  int value = 0;
  must(raw().DeviceGetAttribute(&value, attribute, device));
  return value;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  must(raw().CtxGetCurrent(&context));
  return context;
}

void keep_primary_context(CUdevice device) {
  static CUcontext kept = nullptr;
  if (kept == nullptr && !simulated() && !is_child()) {
    must(raw().DevicePrimaryCtxRetain(&kept, device));
  }
}

RawContext::RawContext(CUdevice device, Kind kind) : device_(device), kind_(kind) {
  if (kind == created) {
    must(raw().CtxCreate(&context_, 0, device));
  } else {
    must(raw().DevicePrimaryCtxRetain(&context_, device));
    must(raw().CtxPushCurrent(context_));
    keep_primary_context(device);
  }
}

RawContext::~RawContext() {
  CUcontext popped = nullptr;
  CHECK(raw().CtxPopCurrent(&popped) == CUDA_SUCCESS);
  CHECK(popped == context_);
  // After a fault these may report it.
  kind_ == created ? raw().CtxDestroy(context_) : raw().DevicePrimaryCtxRelease(device_);
}

}  // namespace test
