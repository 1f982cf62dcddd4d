// A model of the CUDA runtime's table of __global__ functions, which works on the test driver. The
// linker's --wrap puts these functions in place of the runtime's.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <map>
#include <utility>

namespace {

/// What nvcc registers for each source file.
struct FatbinWrapper {
  int magic;
  int version;
  const void* image;
};

struct Registry {
  const void* image = nullptr;  // A program of these tests has one .cu file.
  CUlibrary library = nullptr;
  std::map<const void*, const char*> names;
  cudaError_t last_error = cudaSuccess;
};

Registry& registry() {
  static Registry one;
  return one;
}

template <class Function>
Function* from_driver(const char* name) {
  const auto find = reinterpret_cast<decltype(&cuGetProcAddress_v2)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2"));
  void* address = nullptr;
  CUdriverProcAddressQueryResult found{};
  find(name, &address, 12000, 0, &found);
  return reinterpret_cast<Function*>(address);
}

cudaError_t find_kernel(CUkernel* kernel, const void* function) {
  auto& [image, library, names, last_error] = registry();
  if (!names.contains(function)) return cudaErrorInvalidDeviceFunction;
  if (library == nullptr) {
    const CUresult loaded = from_driver<decltype(cuLibraryLoadData)>("cuLibraryLoadData")(
        &library, image, nullptr, nullptr, 0, nullptr, nullptr, 0);
    if (loaded != CUDA_SUCCESS) return static_cast<cudaError_t>(loaded);
  }
  return static_cast<cudaError_t>(from_driver<decltype(cuLibraryGetKernel)>("cuLibraryGetKernel")(
      kernel, library, names[function]));
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

void** __real___cudaRegisterFatBinary(void* wrapper);

void** __wrap___cudaRegisterFatBinary(void* wrapper) {
  registry().image = static_cast<const FatbinWrapper*>(wrapper)->image;
  return __real___cudaRegisterFatBinary(wrapper);
}

// The runtime's has more parameters after these.
void __wrap___cudaRegisterFunction(void** /*fatbin*/, const char* function, const char* name) {
  registry().names[function] = name;
}

cudaError_t __wrap_cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  const cudaError_t error = find_kernel(kernel, function);
  if (error != cudaSuccess) registry().last_error = error;
  return error;
}

cudaError_t __wrap_cudaGetLastError() { return std::exchange(registry().last_error, cudaSuccess); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
