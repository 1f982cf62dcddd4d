// A right program makes no driver call that fails, as compute-sanitizer reports each one.
#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

namespace {

/// How many parameters the driver says that the kernel has.
std::size_t probed_count(CUfunction function) {
  std::size_t count = 0;
  KernelParamInfo param;
  while (raw().FuncGetParamInfo(function, count, &param.offset, &param.size) == CUDA_SUCCESS)
    ++count;
  return count;
}

}  // namespace

TEST_SUITE("debug") {
  TEST_CASE_FIXTURE(Rig, "parameters are counted from the image, and as the driver counts them") {
    for (const char* file : {"basic.fatbin", "basic.cubin", "basic.ptx", "names.fatbin",
                             "names.ptx", "structs.fatbin"}) {
      if (std::string_view(file).ends_with(".cubin") && device.compute_capability().major != 9)
        continue;
      const Library library = load(file);
      for (const LibraryKernel& kernel : must(library.kernels())) {
        INFO(file, ": ", must(kernel.name()));
        if (simulated()) driver().take_failed_calls();
        const std::size_t count = must(kernel.params()).size();
        if (simulated()) CHECK(driver().take_failed_calls().empty());
        const RawContext in_context;
        CHECK(count == probed_count(must(kernel.function())));
      }
    }
  }

  TEST_CASE_FIXTURE(Rig, "the parameters of other code's kernel are counted from a mangled name") {
    SIMULATED_ONLY();
    const Library library = load("structs.fatbin");
    const auto count_of = [&](const char* name) {
      const CUfunction function = must(must(library.kernel(name)).function());
      driver().take_failed_calls();
      return must(must(unsafe::borrow_function(device, function)).params()).size();
    };
    CHECK(count_of("step_blocks") == 3);
    CHECK(driver().take_failed_calls().empty());
    CHECK(count_of("takes_nothing") == 0);
    CHECK(driver().take_failed_calls().empty());
    CHECK(count_of("takes_pair") == 1);
    CHECK(driver().take_failed_calls() == std::vector<std::string>{"cuFuncGetParamInfo"});
  }

  TEST_CASE("launches, variables, captures and updates make no call that fails") {
    SIMULATED_ONLY();
    driver().take_failed_calls();
    {
      const Rig rig;
      const Library variables = rig.load("structs.fatbin");
      must(variables.global("ns::bias"));
      const auto state = rig.zeros();
      must(rig.kernel("step_scalar").launch(rig.stream, one_thread, state, 1U));
      auto capture = must(GraphCapture::begin(rig.stream));
      must(rig.kernel("step_scalar").launch(rig.stream, one_thread, state, 2U));
      const GraphNode node = must(capture.last_node());
      auto executable = must(must(capture.end()).instantiate({.batch_updates = true}));
      must(executable.set_arg(node, 1, 3U));
      must(executable.launch(rig.stream));
      CHECK(rig.first(state) == kernels::step(1, 3));
    }
    must(collect());
    CHECK(driver().take_failed_calls().empty());
  }
}
