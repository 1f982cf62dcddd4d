#include "raw.hpp"

#include <dlfcn.h>

#include <stdexcept>

#include "test_driver/controls.hpp"

namespace bench {

Driver driver;

bool load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto find =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
#define SAFECU_ENTRY_POINT(name, version) \
  find("cu" #name, reinterpret_cast<void**>(&driver.name), version, 0, nullptr);
#include "driver/entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
  return dlsym(library, test_driver::controls_symbol) != nullptr;
}

void fail(CUresult result) {
  const char* name = "an unknown error";
  driver.GetErrorName(result, &name);
  throw std::runtime_error(std::string("a baseline's driver call gave ") + name);
}

Owned<CUlibrary> load_library(const std::string& path) {
  CUlibrary library = nullptr;
  must(
      driver.LibraryLoadFromFile(&library, path.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  return {library, driver.LibraryUnload};
}

CUkernel find_kernel(const Owned<CUlibrary>& library, const char* name) {
  CUkernel kernel = nullptr;
  must(driver.LibraryGetKernel(&kernel, library.get(), name));
  return kernel;
}

CUfunction resolve(CUkernel kernel) {
  CUfunction function = nullptr;
  must(driver.KernelGetFunction(&function, kernel));
  return function;
}

Owned<CUstream> create_stream() {
  CUstream stream = nullptr;
  must(driver.StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
  return {stream, driver.StreamDestroy};
}

Owned<CUgraphExec> instantiate(CUgraph graph) {
  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  must(driver.GraphInstantiateWithParams(&executable, graph, &params));
  return {executable, driver.GraphExecDestroy};
}

}  // namespace bench
