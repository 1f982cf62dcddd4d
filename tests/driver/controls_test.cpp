// The test driver's controls, its twin of the patch kernel, and the support code.
#include <dlfcn.h>

#include <memory>

#include "driver/fixture.hpp"
#include "support/allocations.hpp"
#include "support/child.hpp"

using namespace raw_test;
using test::driver;

namespace {

struct PatchRecord {
  CUgraphDeviceNode node;
  std::uint64_t value;
  std::uint32_t offset;
  std::uint32_t kind;
};

using Records = std::array<PatchRecord, 2>;

constexpr const char* patch_declaration = R"(.version 8.0
.target sm_80
.visible .entry safecu_patch_2(.param .u64 far, .param .u64 status, .param .u32 count,
                               .param .u32 token, .param .align 8 .b8 near[48]) { ret; })";

}  // namespace

TEST_SUITE("driver") {
  TEST_CASE("test driver: work runs only when it is waited for, or polled again and again") {
    SIMULATED_ONLY();
    Gpu gpu;
    const CUstream other = gpu.new_stream();
    must(gpu.step(4).launch(other));
    CHECK(raw().StreamQuery(other) == CUDA_ERROR_NOT_READY);
    CHECK(raw().StreamQuery(other) == CUDA_ERROR_NOT_READY);
    CHECK(gpu.read(gpu.state) == 0);
    CHECK(raw().StreamQuery(other) == CUDA_SUCCESS);
    CHECK(gpu.read(gpu.state) == 4);
  }

  TEST_CASE("test driver: calls and objects are counted, and a failed call has no effect") {
    SIMULATED_ONLY();
    Gpu gpu;
    const test::CallCounter all;
    const test::CallCounter creations("cuEventCreate");
    const std::int64_t events = driver().live(test::Object::event);
    CUevent event = nullptr;
    driver().fail_call("cuEventCreate", CUDA_ERROR_OUT_OF_MEMORY, 2);
    gpu.new_stream();
    gpu.new_event();
    CHECK(raw().EventCreate(&event, 0) == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(event == nullptr);
    gpu.new_event();
    CHECK(driver().stop_failing() == "cuEventCreate");
    CHECK(all.count() == 4);
    CHECK(creations.count() == 3);
    CHECK(driver().live(test::Object::event) == events + 2);

    driver().fail_call("", CUDA_ERROR_UNKNOWN, 2);
    must(gpu.step(1).launch(gpu.stream));
    CHECK(gpu.step(2).launch(gpu.stream) == CUDA_ERROR_UNKNOWN);
    CHECK(gpu.take_state() == 1);
    driver().calls("cuMisspelt");
    CHECK(test::violated("unknown entry point"));
  }

  TEST_CASE("test driver: an entry point is served at its listed version only") {
    SIMULATED_ONLY();
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    const auto get_address =
        reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
    void* address = &address;
    must(get_address("cuCtxSynchronize", &address, 13000, 0, nullptr));
    CHECK(address == nullptr);
    CHECK(test::violated("cuCtxSynchronize is served at version 2000"));
    dlclose(library);
  }

  TEST_CASE("test driver: a kernel is unlike on the two devices") {
    SIMULATED_ONLY();
    const Gpu gpu;
    CUkernel kernel = nullptr;
    must(raw().LibraryGetKernel(&kernel, gpu.basic, "axpy"));
    for (const auto attribute : {CU_FUNC_ATTRIBUTE_NUM_REGS, CU_FUNC_ATTRIBUTE_BINARY_VERSION}) {
      int first = 0;
      int second = 0;
      must(raw().KernelGetAttribute(&first, attribute, kernel, 0));
      must(raw().KernelGetAttribute(&second, attribute, kernel, 1));
      CHECK(first != second);
    }
  }

  TEST_CASE("test driver: the patch kernel's twin applies records and reports failures") {
    SIMULATED_ONLY();
    const Gpu gpu;
    const CUlibrary library = load_library(patch_declaration);
    const CUgraph graph = new_graph();
    const CUgraphDeviceNode node = make_device_updatable(
        add_node(graph, Call(gpu.function("step_grid"), gpu.state, 1U).node()));
    const CUgraphExec executable = instantiate(graph);
    must(raw().GraphUpload(executable, gpu.stream));
    void* pinned = nullptr;
    must(raw().MemHostAlloc(&pinned, 8 + sizeof(Records), 0));
    auto* status = static_cast<std::uint64_t*>(pinned);
    auto* far = reinterpret_cast<PatchRecord*>(status + 1);
    *status = 0;
    const auto patch = [&](PatchRecord* from, unsigned count, const Records& near) {
      must(Call(function_of(library, "safecu_patch_2"), from, status, count, 7U, near)
               .launch(gpu.stream));
      must(raw().GraphLaunch(executable, gpu.stream));
      return gpu.take_state();
    };

    const std::uint64_t grid = 2 | 3ULL << 32 | 4ULL << 48;
    CHECK(patch(nullptr, 2, {{{node, 9, 8, 4}, {node, grid, 0, 9}}}) == steps({9, 2, 3, 4, 1}));
    *far = {node, 0, 0, 10};
    CHECK(patch(far, 1, {}) == 0);
    CHECK(*status == 0);
    patch(nullptr, 1, {{{node, 9, 12, 4}}});
    CHECK(*status == (7ULL << 32 | 1));
    driver().fail_patches(999);
    CHECK(patch(nullptr, 1, {{{node, 1, 0, 10}}}) == 0);
    CHECK(*status == (7ULL << 32 | 999));

    destroy(graph, executable);
    must(raw().MemFreeHost(pinned));
    must(raw().LibraryUnload(library));
  }

  TEST_CASE("test driver: a chain of 100,000 nodes is built, run and destroyed") {
    SIMULATED_ONLY();
    const Gpu gpu;
    const CUgraph graph = new_graph();
    unsigned expected = 0;
    std::vector<CUgraphNode> last;
    for (unsigned i = 0; i < 100'000; ++i) {
      last = {add_node(graph, gpu.step(i).node(), last)};
      expected = kernels::step(expected, i);
    }
    const CUgraphExec executable = instantiate(graph);
    must(raw().GraphLaunch(executable, gpu.stream));
    destroy(graph, executable);
    CHECK(gpu.take_state() == expected);
  }

  TEST_CASE("the allocation counter sees the test's allocations and not the test driver's") {
    SIMULATED_ONLY();
    const Gpu gpu;
    const test::AllocationCounter counter;
    must(gpu.step(1).launch(gpu.stream));
    must(raw().StreamSynchronize(gpu.stream));
    const std::uint64_t by_driver = counter.count();
    const auto plain = std::make_unique<int>();
    const auto aligned = std::make_unique<kernels::Aligned>();
    const std::uint64_t by_test = counter.count();
    CHECK(static_cast<void*>(plain.get()) != aligned.get());
    CHECK(by_driver == 0);
    CHECK(by_test == 2);
  }

  TEST_CASE("a failed check in a child process shows in its exit code and output") {
    const test::Child child = test::run_child([] { FAIL_CHECK("on purpose"); });
    CHECK(child.exit_code == 1);
    CHECK(test::contains(child.output, {"on purpose"}));
  }

  TEST_CASE("fails_with holds only for the code and all the phrases") {
    using safecu::Errc;
    const safecu::Result<int> failed = tl::unexpected(safecu::Status(Errc::not_found, "no axpi"));
    CHECK(test::fails_with(failed, Errc::not_found, "no", "axpi"));
    CHECK(!test::fails_with(failed, Errc::not_found, "no", "axpy"));
    CHECK(!test::fails_with(failed, Errc::expired));
    CHECK(!test::fails_with(safecu::Result<int>(1), Errc::not_found));
  }
}
