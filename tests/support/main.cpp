// The test program. It runs on the test driver, or on the real one if SAFECU_TEST_GPU is 1.
#define DOCTEST_CONFIG_IMPLEMENT
#include <dlfcn.h>
#include <doctest/doctest.h>

#include <cstdlib>
#include <iostream>

#include "support/child.hpp"
#include "support/listener.hpp"
#include "support/raw.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs yet.
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The loader read its path before main(), so that serves only child processes. Here, a library that
// is already loaded answers to its soname.
bool use_test_driver() {
  const std::string path = variable("LD_LIBRARY_PATH");
  const std::string folder = test::test_driver_dir();
  setenv("LD_LIBRARY_PATH", (path.empty() ? folder : folder + ":" + path).c_str(), 1);
  if (dlopen((folder + "/libcuda.so.1").c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return true;
  std::cerr << "cannot load the test driver: " << dlerror() << '\n';
  return false;
}

bool use_gpu() {
  // With the default of 8, a stream on a latch would hold up others that share its hardware queue.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto init =
      library == nullptr ? nullptr : reinterpret_cast<PFN_cuInit_v2000>(dlsym(library, "cuInit"));
  if (init != nullptr && !test::simulated() && init(0) == CUDA_SUCCESS) return true;
  std::cerr << "SAFECU_TEST_GPU is 1, but there is no NVIDIA driver with a GPU\n";
  return false;
}

}  // namespace
// NOLINTEND(concurrency-mt-unsafe)

int main(int argc, char** argv) {
  doctest::Context context;
  context.setOption("minimal", true);
  if (test::is_child()) {
    context.setOption("no-skip", true);
    context.addFilter("test-case", test::child_case);
    return context.run();
  }

  if (!(variable("SAFECU_TEST_GPU") == "1" ? use_gpu() : use_test_driver())) {
    std::cout << "0 passed, 1 failed, 0 skipped\n";
    return 1;
  }
  context.applyCommandLine(argc, argv);
  test::add_listener();
  const int result = context.run();
  return test::print_totals() ? result : 1;
}
