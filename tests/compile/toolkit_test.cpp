#include "compile/toolkit.hpp"

#include <cstdlib>

#include "compile/compilers.hpp"
#include "compile/sources.hpp"
#include "support/child.hpp"

#if __has_include(<nvrtc.h>) && __has_include(<nvJitLink.h>)
#include <nvJitLink.h>
#include <nvrtc.h>

using Input = safecu::detail::NvJitLink::Input;
static_assert(safecu::detail::Nvrtc::invalid_option == NVRTC_ERROR_INVALID_OPTION);
static_assert(safecu::detail::NvJitLink::invalid_input == NVJITLINK_ERROR_INVALID_INPUT);
static_assert(static_cast<int>(Input::cubin) == NVJITLINK_INPUT_CUBIN &&
              static_cast<int>(Input::ptx) == NVJITLINK_INPUT_PTX &&
              static_cast<int>(Input::ltoir) == NVJITLINK_INPUT_LTOIR &&
              static_cast<int>(Input::fatbin) == NVJITLINK_INPUT_FATBIN);
#endif

using namespace safecu;
using namespace test;
namespace fs = std::filesystem;

TEST_SUITE("compile") {
  TEST_CASE("a missing library is named with the places that were searched") {
    const auto scenario = [] {
      CHECK(fails_with(detail::open_toolkit_library("absent", "SAFECU_ABSENT", {}),
                       Errc::no_compiler, "libabsent.so.13", ".so.12", "loader's path",
                       "/first/home, /second/path", "/usr/local/cuda", "SAFECU_ABSENT"));
    };
    CHECK(run_child(scenario, {"CUDA_HOME=/first/home", "CUDA_PATH=/second/path"}).passed());
  }

  TEST_CASE("a library is found under CUDA_HOME, past one that is broken") {
    const TemporaryFolder home;
    fs::create_directory(home.path() / "lib64");
    fs::create_directory(home.path() / "lib");
    home.write("lib64/libstandin.so.12", "not a library");
    fs::create_symlink(test_driver_dir() + "/libcuda.so.1", home.path() / "lib/libstandin.so.12");
    const auto scenario = [] {
      void* function = nullptr;
      const auto open = [&](const char* name) {
        return detail::open_toolkit_library("standin", "SAFECU_STANDIN", {{name, &function}});
      };
      CHECK(must(open("cuDriverGetVersion")) == fs::canonical(test_driver_dir()));
      CHECK(function != nullptr);
      CHECK(fails_with(open("newFunction"), Errc::no_compiler,
                       "lib64/libstandin.so.12: ", "lib/libstandin.so.12 lacks newFunction"));
    };
    SIMULATED_ONLY();
    CHECK(run_child(scenario, {"CUDA_HOME=" + home.path().native()}).passed());
  }

  TEST_CASE("a compiler that is named and missing fails with no_compiler") {
    const auto scenario = [] {
      CHECK(fails_with(Program::create("", {.arch = "sm_90"}), Errc::no_compiler, "SAFECU_NVRTC",
                       "/no/nvrtc.so"));
      const ObjectCode input = must(ObjectCode::from_file(sample_path("relocatable.cubin")));
      CHECK(fails_with(Linker::create({input}, {.arch = "sm_90"}), Errc::no_compiler,
                       "SAFECU_NVJITLINK", "/no/link.so"));
    };
    CHECK(run_child(scenario, {"SAFECU_NVRTC=/no/nvrtc.so", "SAFECU_NVJITLINK=/no/link.so"})
              .passed());
  }

  TEST_CASE("with an architecture, compiling and linking need no GPU and print nothing") {
    NEEDS_COMPILERS();
    const auto scenario = [] {
      const std::vector inputs{caller(CodeType::ltoir), callee(CodeType::ptx)};
      CHECK(succeeds(must(Linker::create(inputs, {.arch = "sm_90"})).link()));
      CHECK(!must(Linker::create({inputs[0]}, {.arch = "sm_90"})).link());
      CHECK(!must(Linker::create(inputs, {.arch = "sm_71"})).link());
      CHECK(!compile("nonsense", CodeType::cubin));
      CHECK(fails_with(Program::create(""), Errc::no_device, "no arch was given"));
    };
    CHECK(run_child(scenario, {"SAFECU_TEST_DRIVER_DEVICES=0", "CUDA_VISIBLE_DEVICES="}).passed());
  }

  TEST_CASE("headers are taken from beside the compiler first") {
    const TemporaryFolder root;
    for (const char* folder : {"toolkit/include/cccl", "cuda_runtime/include"}) {
      fs::create_directories(root.path() / folder);
    }
    root.write("toolkit/include/cuda_fp16.h", "");
    root.write("cuda_runtime/include/cuda_fp16.h", "");
    CHECK(detail::toolkit_include_folders(root.path() / "toolkit/lib64") ==
          std::vector{root.path() / "toolkit/include", root.path() / "toolkit/include/cccl"});
    CHECK(detail::toolkit_include_folders(root.path() / "cuda_nvrtc/lib") ==
          std::vector{root.path() / "cuda_runtime/include"});
  }
}

// nvJitLink leaks a few kilobytes in each optimizing link, and more in a failed one. After
// rejecting a cubin, it destroys a locked mutex at exit.
// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers look for these names.
extern "C" const char* __lsan_default_suppressions() {
  return "leak:libnvJitLink.so\nleak:libnvrtc.so\n";
}
extern "C" const char* __lsan_default_options() { return "print_suppressions=0"; }
extern "C" const char* __tsan_default_suppressions() { return "mutex:libnvJitLink.so\n"; }
// NOLINTEND(bugprone-reserved-identifier)
