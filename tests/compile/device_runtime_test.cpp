// Kernels that launch kernels, through libcudadevrt.a.
#include "compile/device_runtime.hpp"

#include <algorithm>

#include "compile/sources.hpp"
#include "compile/toolkit.hpp"
#include "image/image.hpp"
#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

constexpr const char* launcher_source = R"(
  __global__ void child(int* out) { *out = 9; }
  extern "C" __global__ void parent(int* out) { child<<<1, 1>>>(out); })";

ObjectCode launcher(CodeType type, const Architecture& arch = {}) {
  return must(compile(launcher_source, type, {.arch = arch, .relocatable_device_code = true}));
}

ObjectCode toolkit_runtime() {
  return must(detail::read_device_runtime(*must(detail::open_nvjitlink())));
}

}  // namespace

TEST_SUITE("compile") {
  TEST_CASE("the device runtime is linked whether or not it is an input") {
    NEEDS_COMPILERS();
    const ObjectCode runtime = toolkit_runtime();
    CHECK(runtime.code_type() == CodeType::archive);
    for (const CodeType type : {CodeType::ptx, CodeType::cubin, CodeType::ltoir}) {
      CAPTURE(type);
      const ObjectCode code = launcher(type);
      const ObjectCode given = must(link_all({code, runtime}));
      CHECK(has(given, "memset_3d_device"));
      CHECK(given.log().empty());
      CHECK(std::ranges::equal(must(link_all({code})).code(), given.code()));
    }
  }

  TEST_CASE("the device runtime is not linked into code that does not call it") {
    NEEDS_COMPILERS();
    const ObjectCode plain = callee(CodeType::ptx);
    CHECK(std::ranges::equal(must(link_all({plain, toolkit_runtime()})).code(),
                             must(link_all({plain})).code()));
    CHECK(!has(must(link_all({caller(CodeType::ltoir), plain})), "memset_3d_device"));
  }

  TEST_CASE("a failed link with the device runtime names only what the user left out") {
    NEEDS_COMPILERS();
    const auto linked = link_all({launcher(CodeType::ptx), caller(CodeType::ptx)});
    REQUIRE(fails_with(linked, Errc::compile_failed));
    CHECK(linked.error().message().ends_with("no input defines multiply(float, float)"));
  }

  TEST_CASE("a toolkit's archive is taken from beside the linker first") {
    const TemporaryFolder root;
    for (const char* folder : {"toolkit/lib", "cuda_runtime/lib"}) {
      std::filesystem::create_directories(root.path() / folder);
    }
    const auto beside = root.write("toolkit/lib/libcudadevrt.a", "");
    const auto in_package = root.write("cuda_runtime/lib/libcudadevrt.a", "");
    CHECK(must(detail::toolkit_archive("libcudadevrt.a", root.path() / "toolkit/lib")) == beside);
    CHECK(must(detail::toolkit_archive("libcudadevrt.a", root.path() / "nvjitlink/lib")) ==
          in_package);
    CHECK(fails_with(detail::toolkit_archive("libabsent.a", root.path() / "toolkit/lib"),
                     Errc::no_compiler, "libabsent.a", "toolkit/lib", "/usr/local/cuda/lib64"));
  }

  TEST_CASE_FIXTURE(Rig, "code that is linked with the device runtime loads") {
    NEEDS_COMPILERS();
    const ObjectCode linked = must(link_all({launcher(CodeType::ptx, device)}, {.arch = device}));
    CHECK(std::ranges::none_of(must(detail::check_image(linked.code())).symbols,
                               [](const detail::ImageSymbol& symbol) {
                                 return symbol.linkage == detail::ImageSymbol::Linkage::undefined;
                               }));
    const Library library = must(linked.load(device));
    CHECK(succeeds(library.kernel<void(int*)>("parent")));
    CHECK(succeeds(library.kernel("child")));
    CHECK(succeeds(library.kernels()));
  }

  TEST_CASE_FIXTURE(Rig, "a kernel launches a kernel") {
    NEEDS_COMPILERS();
    GPU_ONLY();
    for (const CodeType type : {CodeType::ptx, CodeType::cubin, CodeType::ltoir}) {
      CAPTURE(type);
      const ObjectCode code = launcher(type, device);
      for (const auto& inputs : {std::vector{code}, {code, toolkit_runtime()}}) {
        const Library library = must(must(link_all(inputs, {.arch = device})).load(device));
        const auto out = zeros<int>();
        must(must(library.kernel("parent")).launch(stream, one_thread, out));
        CHECK(read(out) == std::vector{9});
      }
    }
  }
}
