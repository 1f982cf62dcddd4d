#include <thread>

#include "compile/sources.hpp"
#include "image/image.hpp"
#include "support/child.hpp"
#include "support/raw.hpp"

namespace {

using namespace std::string_literals;
using namespace safecu;
using namespace test;

constexpr const char* arithmetic = R"(
  extern "C" __global__ void arithmetic(float* x) {
    x[0] = x[1] / x[2];
    x[3] = sqrtf(x[4]);
    x[5] = x[6] * x[7] + x[8];
    x[9] = sinf(x[10]);
  })";

ObjectCode ptx_with(const ProgramOptions& options) {
  return must(compile(arithmetic, CodeType::ptx, options));
}

}  // namespace

TEST_SUITE("compile") {
  TEST_CASE("a program compiles to PTX, a cubin and LTO-IR, as often as asked") {
    NEEDS_COMPILERS();
    const Program program =
        must(Program::create(arithmetic, {.name = "sums.cu", .arch = ComputeCapability{8, 6}}));
    const ObjectCode ptx = must(program.compile(CodeType::ptx));
    CHECK(ptx.code_type() == CodeType::ptx);
    CHECK(ptx.name() == "sums.cu");
    CHECK(ptx.log().empty());
    CHECK(contains(text_of(ptx.code()), {".target sm_86", ".entry arithmetic"}));
    CHECK(!has(ptx, "\0"s));

    const ObjectCode cubin = must(program.compile(CodeType::cubin));
    CHECK(cubin.code_type() == CodeType::cubin);
    CHECK(must(detail::check_image(cubin.code())).description == "a cubin for sm_86");

    const ObjectCode ltoir = must(program.compile(CodeType::ltoir));
    CHECK(ltoir.code_type() == CodeType::ltoir);
    CHECK(must(detail::check_image(ltoir.code())).kind == detail::ImageKind::ltoir);
    CHECK(fails_with(program.compile(CodeType::fatbin), Errc::invalid_argument, "target"));
  }

  TEST_CASE("a failed compile has the log, and a good one its warnings") {
    NEEDS_COMPILERS();
    CHECK(
        fails_with(compile("\n__global__ void k() { missing(); }", CodeType::ptx, {.name = "a.cu"}),
                   Errc::compile_failed, "compiling a.cu for sm_90", "a.cu(2)", "\"missing\""));
    const char* careless = "__global__ void k() { int unused; }";
    CHECK(contains(must(compile(careless, CodeType::ptx)).log(), {"warning", "\"unused\""}));
    CHECK(must(compile(careless, CodeType::ptx, {.disable_warnings = true})).log().empty());
  }

  TEST_CASE("bad options and text are refused") {
    NEEDS_COMPILERS();
    const auto refused = [](std::string_view source, const ProgramOptions& options,
                            const char* phrase) {
      return fails_with(compile(source, CodeType::cubin, options), Errc::invalid_argument, phrase);
    };
    CHECK(refused("", {.arch = "sm_71"}, "architecture"));
    CHECK(refused("", {.arch = "9.0"}, "of the form sm_90"));
    CHECK(refused("", {.arch = "compute_90"}, "such as sm_90"));
    CHECK(refused("", {.extra_flags = {"--no-such-flag"}}, "--no-such-flag"));
    CHECK(refused("", {.extra_flags = {"--dlink-time-opt"}}, "no code of this type"));
    CHECK(refused("", {.define_macro = {{"A", "1\0 2"s}}}, "NUL"));
    CHECK(refused("int a;\0int b;"s, {}, "the source has a NUL character at offset 6"));
    CHECK(refused("", {.headers = {{"a.h", "\0x"s}}}, "a.h has a NUL"));
    CHECK(succeeds(compile("\xef\xbb\xbf__global__ void k() {}\r\n\0"s, CodeType::ptx)));
  }

  TEST_CASE("macros, headers and the standard reach the source") {
    NEEDS_COMPILERS();
    const TemporaryFolder folder;
    std::filesystem::create_directory(folder.path() / "my headers");
    folder.write("my headers/on_disk.h", "constexpr int on_disk = 3;");
    const char* source = R"(
      #include "in/memory.h"
      #include <on_disk.h>
      #ifdef GONE
      #error "GONE is defined"
      #endif
      static_assert(SUM == 3 && FLAG == 1 && in_memory == 2 && on_disk == 3 && early == 4 EMPTY);
      static_assert(__cplusplus == 202002L);)";
    CHECK(succeeds(compile(source, CodeType::ptx,
                           {.define_macro = {{"SUM", "(1 + 2)"}, {"FLAG"}, {"EMPTY", ""}, {"GONE"}},
                            .undefine_macro = {"GONE"},
                            .include_path = {folder.path() / "my headers"},
                            .headers = {{"in/memory.h", "constexpr int in_memory = 2;"},
                                        {"early.h", "constexpr int early = 4;"}},
                            .pre_include = {"early.h"},
                            .std = CppStandard::cpp20})));
    CHECK(succeeds(compile("static_assert(__cplusplus == 201703L);", CodeType::ptx)));
  }

  TEST_CASE("each code generation option shows in the code") {
    NEEDS_COMPILERS();
    const ObjectCode plain = ptx_with({});
    CHECK(contains(text_of(plain.code()), {"div.rn.f32", "sqrt.rn.f32"}));
    for (const char* absent : {"sin.approx", "div.rn.ftz", ".loc\t", ", debug", "add.rn.f32"}) {
      CHECK(!has(plain, absent));
    }
    CHECK(has(ptx_with({.debug = true}), ", debug"));
    CHECK(has(ptx_with({.lineinfo = true}), ".loc\t"));
    CHECK(has(ptx_with({.ftz = true}), "div.rn.ftz"));
    CHECK(has(ptx_with({.prec_sqrt = false}), "sqrt.approx.f32"));
    CHECK(has(ptx_with({.prec_div = false}), "div.full.f32"));
    CHECK(has(ptx_with({.fma = false}), "add.rn.f32"));
    CHECK(has(ptx_with({.use_fast_math = true}), "sin.approx"));
    CHECK(has(caller(CodeType::ptx), ".extern .func"));
  }

  TEST_CASE("the register cap reaches the assembler") {
    NEEDS_COMPILERS();
    const char* hungry = R"(
      __global__ void hungry(volatile float* x) {
        float held[64];
        for (int i = 0; i < 64; ++i) held[i] = x[i];
        for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
      })";
    const ObjectCode cubin =
        must(compile(hungry, CodeType::cubin,
                     {.ptxas_options = {"-v"}, .max_register_count = 32, .no_cache = true}));
    CHECK(contains(cubin.log(), {"Used 32 registers"}));
  }

  TEST_CASE("name expressions instantiate templates and give their symbols") {
    NEEDS_COMPILERS();
    const std::string source = scale_source + "template <int N> __device__ int table[N];"s;
    const ObjectCode ptx =
        must(compile(source, CodeType::ptx, {}, {"ns::scale<float>", "&table<4>"}));
    const std::vector<SymbolMapping>& mapping = ptx.symbol_mapping();
    REQUIRE(mapping.size() == 3);
    CHECK(mapping[0].name == "ns::scale<float>");
    CHECK(mapping[0].symbol == scale_float_symbol);
    CHECK(mapping[2].name == "table<4>");
    CHECK(contains(text_of(ptx.code()), {mapping[0].symbol, mapping[2].symbol}));
    CHECK(fails_with(compile(source, CodeType::ptx, {}, {"ns::sacle<float>"}), Errc::compile_failed,
                     "sacle"));
  }

  TEST_CASE("the toolkit's headers need no set-up") {
    NEEDS_COMPILERS();
    const char* source = R"(
      #include <cuda_fp16.h>
      #include <cuda/std/cstdint>
      __global__ void twice(__half2* x, cuda::std::uint32_t i) { x[i] = __hadd2(x[i], x[i]); })";
    CHECK(has(must(compile(source, CodeType::ptx)), "add.f16x2"));
  }

  TEST_CASE("threads can compile one program at once") {
    NEEDS_COMPILERS();
    const Program program = must(Program::create(scale_source, {.arch = "compute_80"}));
    const auto instantiate = [&](const char* name, const char* instruction) {
      CHECK(has(must(program.compile(CodeType::ptx, {name})), instruction));
    };
    const std::jthread other(instantiate, "ns::scale<float>", "mul.f32");
    instantiate("ns::scale<double>", "mul.f64");
  }

  TEST_CASE("with no_cache and an architecture, compiling does not start the driver") {
    NEEDS_COMPILERS();
    SIMULATED_ONLY();
    const auto scenario = [] {
      must(compile(arithmetic, CodeType::cubin, {.no_cache = true}));
      CHECK(driver().calls("cuInit") == 0);
    };
    CHECK(run_child(scenario).passed());
  }

  TEST_CASE("with no arch, it is that of the current context's device, else device 0") {
    NEEDS_COMPILERS();
    SIMULATED_ONLY();
    const auto default_ptx = [] { return must(must(Program::create("")).compile(CodeType::ptx)); };
    const CallCounter contexts("cuDevicePrimaryCtxRetain");
    CHECK(has(default_ptx(), ".target sm_90"));
    CHECK(contexts.count() == 0);
    const RawContext second(1);
    CHECK(has(default_ptx(), ".target sm_80"));
  }
}
