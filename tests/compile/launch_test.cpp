// From source to result. The test driver runs a kernel's twin instead of the compiled code, so
// there these cases show that it loads, is found and takes its arguments; a GPU shows the rest.
#include "compile/sources.hpp"
#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

struct CompileRig : Rig {
  bool runs(const ObjectCode& object, const char* name = "ns::scale<float>") const {
    const Library library = must(object.load(device));
    const auto values = buffer<float>({1, 2, 3});
    must(must(library.kernel(name)).launch(stream, {.block = 3}, values, 2.5F, 3));
    return read(values) == std::vector<float>{2.5, 5, 7.5};
  }
};

}  // namespace

TEST_SUITE("compile") {
  TEST_CASE_FIXTURE(CompileRig, "compiled code runs, and so does its saved file") {
    NEEDS_COMPILERS();
    const Program program = must(Program::create(scale_source, {.arch = device}));
    const TemporaryFolder folder;
    for (const CodeType type : {CodeType::ptx, CodeType::cubin}) {
      const ObjectCode object = must(program.compile(type, {"ns::scale<float>"}));
      CHECK(runs(object));
      must(object.save(folder.path() / "saved"));
      CHECK(runs(must(ObjectCode::from_file(folder.path() / "saved"))));
    }
    CHECK(fails_with(must(program.compile(CodeType::ltoir)).load(device), Errc::invalid_image,
                     "LTO-IR", "Linker"));
  }

  TEST_CASE_FIXTURE(CompileRig, "name expressions find what no symbol spells that way") {
    NEEDS_COMPILERS();
    const std::string source =
        std::string(scale_source) + "using Real = float; template <int N> __device__ int table[N];";
    const ObjectCode cubin = must(
        compile(source, CodeType::cubin, {.arch = device}, {"ns::scale<Real>", "&table<2 * 3>"}));
    CHECK(runs(cubin, "ns::scale<Real>"));
    const Library library =
        must(cubin.load(device, {.symbol_mapping = {{"mine", scale_float_symbol}}}));
    CHECK(must(library.global<int>("table<2 * 3>")).size() == 6);
    CHECK(succeeds(library.kernel("mine")));
    CHECK(succeeds(library.kernel("ns::scale<Real>")));
  }

  TEST_CASE_FIXTURE(CompileRig, "linked code runs, with and without link-time optimization") {
    NEEDS_COMPILERS();
    const auto linker = [&](CodeType first_type, CodeType second_type) {
      return must(Linker::create({caller(first_type, device), callee(second_type, device)},
                                 {.arch = device}));
    };
    const Linker optimizing = linker(CodeType::ltoir, CodeType::ltoir);
    CHECK(runs(must(optimizing.link())));
    CHECK(runs(must(optimizing.link(CodeType::ptx))));
    CHECK(runs(must(linker(CodeType::ptx, CodeType::cubin).link())));
    CHECK(runs(must(linker(CodeType::ltoir, CodeType::ptx).link())));
  }

  TEST_CASE_FIXTURE(CompileRig, "a kernel that includes cuda_fp16.h computes in half precision") {
    NEEDS_COMPILERS();
    GPU_ONLY();
    const char* source = R"(
      #include <cuda_fp16.h>
      __global__ void add_one(float* x) { *x = __half2float(__float2half(*x) + __half(1.0f)); })";
    const Library library =
        must(must(compile(source, CodeType::cubin, {.arch = device})).load(device));
    // Halves have eleven bits, so 2049 rounds to 2048.
    const auto values = buffer<float>({2047, 2048});
    for (const std::size_t index : {0, 1}) {
      must(
          must(library.kernel("add_one")).launch(stream, one_thread, must(values.slice(index, 1))));
    }
    CHECK(read(values) == std::vector<float>{2048, 2048});
  }
}
