// Libraries, kernels and launches, as both drivers have them.
#include <numeric>

#include "driver/fixture.hpp"

using namespace raw_test;

namespace {

int attribute(CUfunction function, CUfunction_attribute which) {
  int value = 0;
  must(raw().FuncGetAttribute(&value, which, function));
  return value;
}

bool has_clusters() { return test::device_attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0; }

CUlaunchAttribute cluster_of(unsigned blocks) {
  CUlaunchAttribute result{};
  result.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  result.value.clusterDim = {blocks, 1, 1};
  return result;
}

std::string text_of(const char* file) {
  const std::vector<std::byte> bytes = test::kernel_bytes(file);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

// The load succeeds whatever the image; this is what comes after it.
CUresult first_use(const std::string& image, std::string& log) {
  log.assign(1000, '\0');
  const CUlibrary library = load_library(image.c_str(), &log);
  CUkernel kernel = nullptr;
  const CUresult result = raw().LibraryGetKernel(&kernel, library, "axpy");
  must(raw().LibraryUnload(library));
  return result;
}

}  // namespace

TEST_SUITE("driver") {
  TEST_CASE("driver: arguments arrive intact from a fatbin and from PTX, on each device") {
    for (int device = 0; device < test::device_count(); ++device) {
      for (const char* file : {"basic.fatbin", "basic.ptx"}) {
        CAPTURE(file);
        Gpu gpu(device);
        const CUlibrary library = gpu.load(file);
        const CUdeviceptr out = gpu.new_memory(33 * sizeof(unsigned));
        must(Call(gpu.function("echo_mixed", library), 'c', 2.5, short{-3},
                  kernels::Triple{4, 5, 6}, gpu.state, true, out)
                 .launch(gpu.stream));
        const auto mixed = gpu.read<kernels::Mixed>(out);
        CHECK(std::tie(mixed.c, mixed.d, mixed.s, mixed.t.z, mixed.b) ==
              std::tuple('c', 2.5, -3, 6, true));
        CHECK(reinterpret_cast<CUdeviceptr>(mixed.p) == gpu.state);

        kernels::Aligned aligned{};
        std::array<unsigned, 33> expected{};
        std::iota(std::begin(aligned.words), std::end(aligned.words), 1);
        std::iota(expected.begin(), expected.end(), 1);
        must(
            Call(gpu.function("echo_aligned", library), char{33}, aligned, out).launch(gpu.stream));
        CHECK(gpu.read<decltype(expected)>(out) == expected);

        kernels::Large large{};
        large.words[8187] = 9;
        must(Call(gpu.function("step_large", library), gpu.state, large).launch(gpu.stream));
        CHECK(gpu.take_state() == 9);
      }
    }
  }

  TEST_CASE("driver: a fatbin and PTX give the same layout, limits and sizes") {
    Gpu gpu;
    for (const char* file : {"basic.fatbin", "basic.ptx"}) {
      CAPTURE(file);
      const CUlibrary library = gpu.load(file);
      const auto function = [&](const char* name) { return gpu.function(name, library); };
      std::size_t offset = 0;
      std::size_t size = 0;
      must(raw().FuncGetParamInfo(function("echo_mixed"), 3, &offset, &size));
      CHECK(offset == 20);
      CHECK(size == sizeof(kernels::Triple));
      CHECK(raw().FuncGetParamInfo(function("axpy"), 4, &offset, &size) ==
            CUDA_ERROR_INVALID_VALUE);
      must(raw().FuncGetParamInfo(function("echo_aligned"), 1, &offset, &size));
      if (attribute(function("axpy"), CU_FUNC_ATTRIBUTE_BINARY_VERSION) == 90) CHECK(offset == 112);

      CHECK(attribute(function("bounded"), CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) == 128);
      CHECK(attribute(function("static_shared"), CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) == 4096);
      CHECK(attribute(function("axpy"), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) == 49152);
      CHECK(attribute(function("axpy"), CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) == -1);
    }
  }

  TEST_CASE("driver: a function's attribute overrides its kernel's and does not show there") {
    const Gpu gpu;
    constexpr auto carveout = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    const CUfunction function = gpu.function("axpy");
    CUkernel kernel = nullptr;
    int value = 0;
    must(raw().LibraryGetKernel(&kernel, gpu.basic, "axpy"));
    must(raw().KernelSetAttribute(carveout, 25, kernel, 0));
    CHECK(attribute(function, carveout) == 25);
    must(raw().FuncSetAttribute(function, carveout, 50));
    must(raw().KernelSetAttribute(carveout, 75, kernel, 0));
    must(raw().KernelGetAttribute(&value, carveout, kernel, 0));
    CHECK(value == 75);
    CHECK(attribute(function, carveout) == 50);
    CHECK(raw().KernelSetAttribute(CU_FUNC_ATTRIBUTE_NUM_REGS, 8, kernel, 0) ==
          CUDA_ERROR_INVALID_VALUE);
  }

  TEST_CASE("driver: a launch is checked against the kernel's limits") {
    const Gpu gpu;
    Call bounded(gpu.function("bounded"), gpu.state);
    CHECK(bounded.launch(gpu.stream, 0, 1) == CUDA_ERROR_INVALID_VALUE);
    CHECK(bounded.launch(gpu.stream, 1, 129) == CUDA_ERROR_INVALID_VALUE);
    must(bounded.launch(gpu.stream, 3, 128));
    CHECK(gpu.take_state() == 384);

    const CUfunction function = gpu.function("dynamic_shared");
    CHECK(Call(function, gpu.state).launch(gpu.stream, 1, 1, 60'000) == CUDA_ERROR_INVALID_VALUE);
    must(raw().FuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60'000));
    must(Call(function, gpu.state).launch(gpu.stream, 1, 1, 60'000));
    CHECK(gpu.take_state() == 60'000);
  }

  TEST_CASE("driver: a cluster must divide the grid and agree with the kernel") {
    SKIP_UNLESS(has_clusters(), "needs clusters");
    Gpu gpu;
    const CUdeviceptr out = gpu.new_memory(sizeof(kernels::Dims));
    Call any(gpu.function("report_dims"), out);
    Call fixed(gpu.function("fixed_cluster", gpu.load("clusters.fatbin")), out);
    must(any.launch(gpu.stream, 8, 1, 0, {cluster_of(4)}));
    CHECK(gpu.read<kernels::Dims>(out).cluster[0] == 4);
    must(fixed.launch(gpu.stream, 8));
    CHECK(gpu.read<kernels::Dims>(out).cluster[0] == 2);
    CHECK(any.launch(gpu.stream, 6, 1, 0, {cluster_of(4)}) == CUDA_ERROR_INVALID_CLUSTER_SIZE);
    CHECK(fixed.launch(gpu.stream, 8, 1, 0, {cluster_of(4)}) == CUDA_ERROR_INVALID_CLUSTER_SIZE);
  }

  TEST_CASE("driver: a cooperative grid may be as large as occupancy allows and no larger") {
    Gpu gpu;
    const CUfunction function = gpu.function("grid_barrier", gpu.load("cooperative.fatbin"));
    const CUdeviceptr counts = gpu.new_memory(8);
    CUlaunchAttribute cooperative{};
    cooperative.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    cooperative.value.cooperative = 1;
    int each = 0;
    must(raw().OccupancyMaxActiveBlocksPerMultiprocessor(&each, function, 256, 0));
    const unsigned most = each * test::device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    must(Call(function, counts).launch(gpu.stream, most, 256, 0, {cooperative}));
    CHECK(gpu.read(counts + 4) == most * most);
    CHECK(Call(function, counts).launch(gpu.stream, most + 1, 256, 0, {cooperative}) ==
          CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  }

  TEST_CASE("driver: C++ kernels are found by their mangled names alone") {
    Gpu gpu;
    const CUlibrary library = gpu.load("names.fatbin");
    CUkernel kernel = nullptr;
    unsigned count = 0;
    must(raw().LibraryGetKernelCount(&count, library));
    CHECK(count == 6);
    CHECK(raw().LibraryGetKernel(&kernel, library, "ns::scale<int>") == CUDA_ERROR_NOT_FOUND);
    must(Call(gpu.function("_Z10overloadedPii", library), gpu.state, 6).launch(gpu.stream));
    must(Call(gpu.function("_ZN2ns5scaleIiEEvPT_S1_i", library), gpu.state, 7, 1)
             .launch(gpu.stream));
    CHECK(gpu.take_state() == 42);
  }

  TEST_CASE("driver: each load of a library has variables of its own") {
    Gpu gpu;
    const CUdeviceptr out = gpu.new_memory(12);
    for (const char* file : {"variables.fatbin", "variables.ptx"}) {
      CAPTURE(file);
      const CUlibrary library = gpu.load(file);
      must(Call(gpu.function("use_variables", library), out).launch(gpu.stream));
      CHECK(gpu.read<std::array<int, 3>>(out) == std::array{10, 7, 11});
      CUdeviceptr address = 0;
      std::size_t size = 0;
      must(raw().LibraryGetGlobal(&address, &size, library, "coefficients"));
      CHECK(size == 16);
      must(raw().LibraryGetGlobal(&address, &size, library, "counter"));
      CHECK(gpu.read(address) == 8);
      must(raw().LibraryGetManaged(&address, &size, library, "managed_value"));
      CHECK(*reinterpret_cast<int*>(address) == 12);
      CHECK(raw().LibraryGetManaged(&address, &size, library, "counter") == CUDA_ERROR_NOT_FOUND);
    }
  }

  TEST_CASE("driver: what is wrong with an image shows at its first use, with the JIT log") {
    const test::RawContext context;
    const std::string ptx = text_of("basic.ptx");
    std::string log;
    CHECK(first_use(replaced(ptx, "\n", "\r\n"), log) == CUDA_SUCCESS);
    CHECK(first_use("plain text", log) == CUDA_ERROR_INVALID_IMAGE);
    CHECK(first_use("\xef\xbb\xbf" + ptx, log) == CUDA_ERROR_INVALID_IMAGE);
    CHECK(first_use(ptx + "// caf\xc3\xa9\n", log) == CUDA_ERROR_INVALID_PTX);
    CHECK(first_use(ptx.substr(0, ptx.find("ret;")), log) == CUDA_ERROR_INVALID_PTX);
    CHECK(first_use(replaced(ptx, "ret;", "frobnicate;"), log) == CUDA_ERROR_INVALID_PTX);
    CHECK(test::contains(log, {"frobnicate"}));
    CHECK(first_use(replaced(ptx, ".version ", ".version 99.9 //"), log) ==
          CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    CHECK(test::contains(log, {"99.9"}));
  }

  TEST_CASE("driver: a cubin runs only on its own architecture") {
    for (int device = 0; device < test::device_count(); ++device) {
      const test::RawContext context(device);
      const int major =
          test::device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
      std::string log;
      CHECK(first_use(text_of("basic.cubin"), log) ==
            (major == 9 ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU));
    }
  }
}
