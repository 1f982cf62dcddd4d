// Sources and link inputs as people have them, and failures whose cause is known.
#include "compile/sources.hpp"
#include "image/image.hpp"
#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

constexpr const char* hopper_source =
    R"(extern "C" __global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); })";

}  // namespace

TEST_SUITE("compile") {
  TEST_CASE("source and headers compile to the same code however they were saved") {
    NEEDS_COMPILERS();
    const std::string header = "// A header.\n#define VALUE \\\n  7\n";
    const std::string source =
        "// A kernel.\n#include \"a.h\"\n__global__ void k(int* out) {\n"
        "  *out = VALUE * __LINE__;\n}\n";
    const auto ptx_of = [](const std::string& text, const std::string& included) {
      return text_of(must(compile(text, CodeType::ptx, {.headers = {{"a.h", included}}})).code());
    };
    const std::string clean = ptx_of(source, header);
    CHECK(contains(clean, {", 28;"}));
    const std::vector<Variant> headers = encodings_of(header);
    const std::vector<Variant> sources = encodings_of(source);
    for (std::size_t index = 0; index < sources.size(); ++index) {
      CAPTURE(sources[index].first);
      CHECK(ptx_of(sources[index].second, headers[index].second) == clean);
    }
    CHECK(ptx_of(replaced(source, "\n#include", "\n\xef\xbb\xbf#include"), header) == clean);
    // A stray CR among LFs is a blank, and ends no comment.
    CHECK(ptx_of(replaced(source, "A kernel", "A\rkernel"), header) == clean);
    CHECK(contains(must(compile("\n// A\r__global__ void k() {}\n", CodeType::ptx)).log(),
                   {"line 2 of the source has a CR"}));
  }

  TEST_CASE("a character that only looks like ASCII is named") {
    NEEDS_COMPILERS();
    for (const auto& [source, name] :
         {std::pair("__global__\xc2\xa0void k() {}", "no-break space"),
          std::pair("\x1b[32m__global__ void k() {}", "colour codes"),
          std::pair("__global__\xa0void k() {}", "no-break space"),
          std::pair("__global__ void k() { printf(\xe2\x80\x9cx\xe2\x80\x9d); }", "quote")}) {
      CHECK(fails_with(compile(source, CodeType::ptx), Errc::compile_failed, name));
    }
  }

  TEST_CASE("a standard header is answered with its counterpart in cuda/std") {
    NEEDS_COMPILERS();
    for (const auto& [header, advice] : {std::pair("type_traits", "<cuda/std/type_traits>"),
                                         std::pair("stdint.h", "<cuda/std/cstdint>"),
                                         std::pair("vector", "cuda/std do not include <vector>")}) {
      CHECK(fails_with(compile(std::string("#include <") + header + ">", CodeType::ptx),
                       Errc::compile_failed, advice));
    }
    const auto own = compile("#include <mine.h>", CodeType::ptx);
    REQUIRE(!own);
    CHECK(own.error().message().find("note:") == std::string::npos);
  }

  TEST_CASE("an instruction that needs sm_90a says so when compiled or linked") {
    NEEDS_COMPILERS();
    CHECK(
        fails_with(compile(hopper_source, CodeType::cubin), Errc::compile_failed, "needs sm_90a"));
    CHECK(succeeds(compile(hopper_source, CodeType::cubin, {.arch = "sm_90a"})));
    const ObjectCode ptx = object_of(
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() { wgmma.fence.sync.aligned; }");
    CHECK(fails_with(link_all({ptx}), Errc::compile_failed, "needs sm_90a"));
  }

  TEST_CASE_FIXTURE(Rig, "an instruction that needs sm_90a says so when loaded") {
    const std::string ptx =
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { wgmma.fence.sync.aligned; }";
    CHECK(
        fails_with(Library::load_data(device, bytes_of(ptx)), Errc::invalid_image, "needs sm_90a"));
  }

  TEST_CASE("an unresolved symbol is named in C++ when compiled or linked") {
    NEEDS_COMPILERS();
    CHECK(fails_with(compile(caller_source, CodeType::cubin, {}, {"ns::scale<float>"}),
                     Errc::compile_failed, "multiply(float, float) is unresolved", "Linker"));
    for (const CodeType type : {CodeType::ptx, CodeType::cubin}) {
      CHECK(fails_with(link_all({caller(type)}), Errc::compile_failed,
                       "no input defines multiply(float, float)"));
    }
  }

  TEST_CASE_FIXTURE(Rig, "an unresolved symbol is named when the driver refuses the code") {
    NEEDS_COMPILERS();
    SKIP_UNLESS((device.compute_capability() == ComputeCapability{9, 0}), "needs sm_90");
    const ObjectCode in_data = relocatable(
        "namespace ns { extern __device__ int other; } __device__ int* p = &ns::other;"
        "__global__ void k() { *p = 1; }");
    CHECK(fails_with(in_data.load(device), Errc::not_found, "unresolved symbols: ns::other;"));

    // The driver loads a kernel, and so misses what it calls, only when it is asked for.
    GPU_ONLY();
    const Library library = must(caller(CodeType::cubin).load(device));
    CHECK(
        fails_with(library.kernel("ns::scale<float>"), Errc::not_found, "multiply(float, float)"));
    const LibraryKernel listed = must(library.kernels()).at(0);
    CHECK(fails_with(listed.info(device), Errc::not_found, "multiply(float, float)"));
    CHECK(fails_with(caller(CodeType::ptx).load(device), Errc::invalid_image,
                     "multiply(float, float)"));
  }

  TEST_CASE("what the driver provides does not count as unresolved") {
    NEEDS_COMPILERS();
    const char* source = R"(
      extern __shared__ int dynamic[];
      extern __device__ int missing;
      __global__ void k(int i) { printf("%p", malloc(dynamic[i])); assert(missing); })";
    for (const CodeType type : {CodeType::ptx, CodeType::cubin}) {
      const ObjectCode object = must(compile(source, type, {.relocatable_device_code = true}));
      const detail::Image image = must(detail::check_image(object.code()));
      std::vector<std::string> undefined;
      for (const detail::ImageSymbol& symbol : image.symbols) {
        if (symbol.linkage == detail::ImageSymbol::Linkage::undefined)
          undefined.push_back(symbol.name);
      }
      CHECK(undefined == std::vector<std::string>{"missing"});
    }
  }

  TEST_CASE("object code gets back the last zero byte of a cubin or fatbin, and links") {
    NEEDS_COMPILERS();
    for (const char* form : {"relocatable.cubin", "definition.fatbin"}) {
      const std::string whole = sample(form);
      const ObjectCode object = object_of(whole.substr(0, whole.size() - 1));
      CHECK(text_of(object.code()) == whole);
      CHECK(text_of(must(link_all({object})).code()) ==
            text_of(must(link_all({object_of(whole)})).code()));
    }
  }

  TEST_CASE("every image of a link input is linked") {
    NEEDS_COMPILERS();
    const std::string definition = sample("definition.fatbin");
    for (const char* form : {"unlinked.fatbin", "unlinked.cubin"}) {
      const std::string both = sample(form) + std::string(8, '\0') + definition;
      CHECK(text_of(object_of(both).code()) == both);
      const ObjectCode linked = must(link_all({object_of(both)}));
      CHECK(has(linked, "call_from_table"));
      CHECK(has(linked, "beside_definition"));
      CHECK(linked.log().empty());
    }
  }

  TEST_CASE("a further image that cannot be linked is left out, and the log says why") {
    NEEDS_COMPILERS();
    const std::string definition = sample("definition.fatbin");
    for (const Variant& bad : std::initializer_list<Variant>{
             {"cannot run on sm_90", sample("sm75.cubin")},
             {"finished cubin", text_of(kernel_bytes("names.fatbin"))},
             {"defined in both", definition},
             {"cut short", definition.substr(0, 100)},
             {"multiply(float, float)", text_of(caller(CodeType::cubin).code())},
         }) {
      const ObjectCode linked = must(link_all({object_of(definition + bad.second)}));
      CHECK(has(linked, "beside_definition"));
      CHECK(contains(linked.log(), {"left out", bad.first}));
    }
    const ObjectCode finished = object_of(text_of(kernel_bytes("names.fatbin")));
    CHECK(contains(must(link_all({finished})).log(), {"leaves out the cubin of input 0"}));
  }
}
