#include <sys/wait.h>

#include <thread>

#include "compile/sources.hpp"
#include "image/image.hpp"
#include "support/child.hpp"

namespace {

using namespace safecu;
using namespace test;

constexpr const char* multiply_symbol = "_Z8multiplyff";

}  // namespace

TEST_SUITE("compile") {
  TEST_CASE("PTX, cubins and LTO-IR link in any mix, and keep their name expressions") {
    NEEDS_COMPILERS();
    const std::vector callees{callee(CodeType::ptx), callee(CodeType::cubin),
                              callee(CodeType::ltoir)};
    for (const CodeType type : {CodeType::ptx, CodeType::cubin, CodeType::ltoir}) {
      const ObjectCode first = caller(type);
      for (const ObjectCode& second : callees) {
        CAPTURE(type);
        CAPTURE(second.code_type());
        const ObjectCode linked = must(link_all({first, second}, {.name = "both"}));
        CHECK(linked.name() == "both");
        CHECK(must(detail::check_image(linked.code())).description == "a cubin for sm_90");
        CHECK(has(linked, scale_float_symbol));
        REQUIRE(linked.symbol_mapping().size() == 1);
        CHECK(linked.symbol_mapping()[0].symbol == scale_float_symbol);
      }
    }
  }

  TEST_CASE("link-time optimization inlines across units") {
    NEEDS_COMPILERS();
    CHECK(has(must(link_all({caller(CodeType::ptx), callee(CodeType::ptx)})), multiply_symbol));
    const Linker linker =
        must(Linker::create({caller(CodeType::ltoir), callee(CodeType::ltoir)}, {.arch = "sm_90"}));
    CHECK(!has(must(linker.link()), multiply_symbol));
    const ObjectCode ptx = must(linker.link(CodeType::ptx));
    CHECK(ptx.code_type() == CodeType::ptx);
    CHECK(has(ptx, "mul.f32"));
    CHECK(!has(ptx, "call"));
  }

  TEST_CASE("nvcc's fatbins and relocatable cubins link") {
    NEEDS_COMPILERS();
    for (const char* form : {"lto.fatbin", "relocatable.cubin"}) {
      const ObjectCode input = must(ObjectCode::from_file(sample_path(form)));
      CHECK(has(must(link_all({input})), scale_float_symbol));
    }
  }

  TEST_CASE("kernels_used takes name expressions, and the other kernels go") {
    NEEDS_COMPILERS();
    const ObjectCode both =
        must(compile(scale_source, CodeType::ltoir, {}, {"ns::scale<float>", "ns::scale<double>"}));
    CHECK(has(must(link_all({both})), "scaleId"));
    const ObjectCode one = must(link_all({both}, {.kernels_used = {"ns::scale<float>"}}));
    CHECK(has(one, scale_float_symbol));
    CHECK(!has(one, "scaleId"));
  }

  TEST_CASE("nvJitLink knows every option, and its remarks can be read") {
    NEEDS_COMPILERS();
    const std::vector inputs{caller(CodeType::ltoir), callee(CodeType::ltoir)};
    // The assembler says nothing when its result is in the cache.
    const char* no_cache = CUDA_VERSION >= 12090 ? "-no-cache" : "";
    const ObjectCode linked = must(link_all(inputs, {.max_register_count = 32,
                                                     .verbose = true,
                                                     .link_time_optimization = true,
                                                     .optimization_level = 3,
                                                     .lineinfo = true,
                                                     .ftz = false,
                                                     .prec_div = true,
                                                     .prec_sqrt = true,
                                                     .fma = true,
                                                     .variables_used = {"counter"},
                                                     .optimize_unused_variables = true,
                                                     .ptxas_options = {"-v"},
                                                     .extra_flags = {no_cache}}));
    CHECK(contains(linked.log(), {"registers"}));
    CHECK(succeeds(link_all(inputs, {.debug = true})));
  }

  TEST_CASE("a failed link names the cause") {
    NEEDS_COMPILERS();
    const ObjectCode first = caller(CodeType::cubin);
    const ObjectCode second = callee(CodeType::cubin);
    // nvJitLink 12.4 prints the symbol instead of logging it.
    CHECK(fails_with(link_all({first}, {.name = "app"}), Errc::compile_failed,
                     "linking app for sm_90",
                     CUDA_VERSION >= 13000 ? multiply_symbol : "nvJitLink"));
    CHECK(fails_with(link_all({caller(CodeType::ltoir)}), Errc::compile_failed, multiply_symbol));
    CHECK(fails_with(link_all({first, must(compile(callee_source, CodeType::cubin))}),
                     Errc::invalid_argument, "input 1", "relocatable_device_code"));
    CHECK(fails_with(link_all({first, second}, {.arch = "sm_80"}), Errc::invalid_argument,
                     "caller.cu, a relocatable cubin for sm_90", "cannot run on sm_80"));
    CHECK(succeeds(link_all({callee(CodeType::cubin, "sm_80")}, {.arch = "sm_86"})));
    CHECK(fails_with(link_all({first}, {.arch = "sm_7"}), Errc::invalid_argument, "sm_7"));
    CHECK(fails_with(link_all({first}, {.extra_flags = {"-bogus"}}), Errc::invalid_argument,
                     "-bogus"));
    CHECK(fails_with(link_all({first}, {.arch = "compute_90"}), Errc::invalid_argument, "sm_90"));
    CHECK(fails_with(link_all({}), Errc::invalid_argument, "no inputs"));
    CHECK(fails_with(link_all({first}, {}, CodeType::ltoir), Errc::invalid_argument, "target"));
    CHECK(fails_with(link_all({caller(CodeType::ltoir), second}, {}, CodeType::ptx),
                     Errc::invalid_argument, "input 1 (callee.cu, "));
  }

  TEST_CASE("two definitions of a symbol fail, and two instances of a template do not") {
    NEEDS_COMPILERS();
    const auto unit = [](const char* source, CodeType type,
                         const std::vector<std::string>& names = {}) {
      return must(compile(source, type, {.relocatable_device_code = true}, names));
    };
    for (const auto& [source, name] : {std::pair(callee_source, "multiply(float, float)"),
                                       std::pair("__managed__ int total[2] = {1};", "total"),
                                       std::pair("__global__ void start() {}", "start()")}) {
      CHECK(fails_with(link_all({unit(source, CodeType::ptx), unit(source, CodeType::cubin)}),
                       Errc::compile_failed, name, "defined in both input 0"));
    }
    const char* kernel = "__global__ void start() {}";
    const ObjectCode ltoir = unit(kernel, CodeType::ltoir);
    CHECK(fails_with(link_all({ltoir, ltoir}), Errc::compile_failed, "_Z5startv"));
    CHECK(fails_with(link_all({ltoir, unit(kernel, CodeType::ptx)}), Errc::compile_failed));

    const char* shared = R"(
      inline __device__ __noinline__ int helper(int x) { return x + 1; }
      static __device__ int hidden;
      template <class T> __global__ void bump(T* x) { __shared__ T s[2]; s[*x] = ++hidden; *x = helper(s[1]); })";
    const ObjectCode cubin = unit(shared, CodeType::cubin, {"bump<int>"});
    const ObjectCode ptx = unit(shared, CodeType::ptx, {"bump<int>"});
    CHECK(succeeds(link_all({cubin, cubin, ptx, ptx})));
  }

  TEST_CASE("link_time_optimization with no LTO-IR is an ordinary link") {
    NEEDS_COMPILERS();
    CHECK(succeeds(link_all({caller(CodeType::ptx), callee(CodeType::ptx)},
                            {.link_time_optimization = true})));
  }

  TEST_CASE("any thread can link after nvJitLink rejected a cubin") {
    NEEDS_COMPILERS();
    SKIP_UNLESS(CUDA_VERSION >= 12090, "needs sm_103");
    const auto scenario = [] {
      CHECK(fails_with(link_all({callee(CodeType::cubin, "sm_100")}, {.arch = "sm_103"}),
                       Errc::compile_failed, "callee.cu, a relocatable cubin for sm_100"));
      const std::vector inputs{caller(CodeType::cubin), callee(CodeType::cubin)};
      std::thread([&] { CHECK(succeeds(link_all(inputs))); }).join();
      CHECK(succeeds(link_all(inputs)));

      // That takes a thread of safecu's, which a forked child lacks.
      const pid_t forked = fork();
      if (forked == 0) _exit(fails_with(link_all(inputs), Errc::invalid_state, "forked") ? 0 : 1);
      int status = -1;
      REQUIRE(waitpid(forked, &status, 0) == forked);
      CHECK(status == 0);
    };
    CHECK(run_child(scenario).passed());
  }

  TEST_CASE("a complaint of nvJitLink after link-time optimization does not crash") {
    NEEDS_COMPILERS();
    const auto scenario = [] {
      must(link_all({caller(CodeType::ltoir), callee(CodeType::ptx)}));
      const ProgramOptions options{.relocatable_device_code = true};
      const char* user =
          R"(extern "C" __device__ int f(int); __global__ void k(int* x) { *x = f(1); })";
      const char* misfit =
          R"(extern "C" __device__ double f(double a, double b) { return a + b; })";
      static_cast<void>(link_all({must(compile(user, CodeType::cubin, options)),
                                  must(compile(misfit, CodeType::cubin, options))}));
    };
    CHECK(run_child(scenario).exit_code == 0);
  }

  TEST_CASE("LTO-IR that was cut short fails to link") {
    NEEDS_COMPILERS();
    const ObjectCode whole = must(compile(scale_source, CodeType::ltoir, {}, {"ns::scale<int>"}));
    for (const std::size_t size : {std::size_t{4}, std::size_t{30}, whole.code().size() / 2}) {
      const auto cut = ObjectCode::from_data(whole.code().first(size));
      CHECK(!(cut && link_all({*cut})));
    }
  }
}
