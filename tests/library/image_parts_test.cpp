// Images as other tools hand them over: without their last byte, several in a row, or unlinked.
#include <dlfcn.h>

#include <algorithm>

#include "image/image.hpp"
#include "library/image_samples.hpp"
#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

std::string file(const char* name) { return text_of(kernel_bytes(name)); }

std::string without_last(const std::string& image) { return image.substr(0, image.size() - 1); }

/// PTX whose kernel `symbol` takes `bytes` bytes, by which tests tell it from others of that name.
std::string ptx_with(const std::string& symbol, int bytes) {
  return ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry " + symbol +
         "(.param .align 4 .b8 p[" + std::to_string(bytes) + "]) { ret; }\n";
}

struct PartsRig : Rig {
  Result<Library> load_bytes(std::string_view contents) const {
    return Library::load_data(device, bytes_of(contents));
  }

  int run_overloaded(const Library& library) const {
    const auto out = zeros<int>();
    must(must(library.kernel("overloaded(int*, int)")).launch(stream, one_thread, out, 7));
    return first(out);
  }

  bool has_sm90() const { return device.compute_capability() == ComputeCapability{9, 0}; }

  const std::string names = file("names.fatbin");
  const std::string variables = file("variables.fatbin");
};

}  // namespace

TEST_SUITE("library") {
  TEST_CASE_FIXTURE(PartsRig, "an image that lost its last zero byte runs") {
    CHECK(run_overloaded(must(load_bytes(without_last(names)))) == 7);
    SKIP_UNLESS(has_sm90(), "needs compute capability 9.0");
    const std::string cubin = without_last(sample("lineinfo.cubin"));
    CHECK(run_overloaded(must(load_bytes(cubin))) == 7);
    CHECK(fails_with(load_bytes(without_last(cubin)), Errc::invalid_image, "cut short"));
    CHECK(run_overloaded(must(load_bytes(without_last(file("basic.cubin")) + cubin))) == 7);
  }

  TEST_CASE_FIXTURE(PartsRig, "the kernels and variables of every fatbin in a row are found") {
    for (const std::string& padding : {std::string(), std::string(24, '\0'), std::string("\n")}) {
      std::string both = variables + padding;
      const Library library = must(load_bytes(both.append(names).append(padding)));
      CHECK(must(library.jit_log()).find("part at byte") == std::string::npos);
      CHECK(run_overloaded(library) == 7);
      CHECK(succeeds(library.kernel("use_variables")));

      std::vector<std::string> listed;
      const std::vector<LibraryKernel> kernels = must(library.kernels());
      listed.reserve(kernels.size());
      for (const LibraryKernel& kernel : kernels) listed.push_back(must(kernel.name()));
      CHECK(listed.size() == 7);
      CHECK(std::ranges::is_sorted(listed));
    }
    const Library library = must(load_bytes(names + variables));
    CHECK(first(must(library.global<int>("counter"))) == 7);
    CHECK(first(must(library.managed<int>("managed_value"))) == 11);
  }

  TEST_CASE_FIXTURE(PartsRig, "a part that cannot be loaded is left out, and the log says why") {
    for (const Variant& bad : std::initializer_list<Variant>{
             {"a cubin for sm_75", sample("sm75.cubin")},
             {"LTO-IR", sample("lto.fatbin")},
             {"elsewhere(int*)", sample("unlinked.cubin")},
             {"unknown layout", variables.substr(0, 4) + '\2' + variables.substr(5)},
         }) {
      if (bad.first == "elsewhere(int*)" && !has_sm90()) continue;
      CAPTURE(bad.first);
      const Library library = must(load_bytes(variables + bad.second + names));
      CHECK(run_overloaded(library) == 7);
      const std::string place = "the part at byte " + std::to_string(variables.size());
      CHECK(contains(must(library.jit_log()), {place, "left out", bad.first}));
      CHECK(fails_with(library.kernel("absent"), Errc::not_found, "1 of the input's 3 parts"));
      CHECK(fails_with(library.global("absent"), Errc::not_found, "jit_log()"));
    }
    CHECK(run_overloaded(must(load_bytes(sample("sm75.cubin") + names))) == 7);
    CHECK(fails_with(load_bytes(sample("sm75.cubin") + sample("lto.fatbin")), Errc::invalid_image,
                     "none of its 2 parts", "sm_75"));
  }

  TEST_CASE_FIXTURE(PartsRig, "bytes after an image that are no image are named in the log") {
    for (const Variant& tail : std::initializer_list<Variant>{
             {"cut short", variables.substr(0, 500)}, {"9 bytes cannot be used", "signature"}}) {
      const Library library = must(load_bytes(names + tail.second));
      CHECK(run_overloaded(library) == 7);
      CHECK(contains(must(library.jit_log()), {tail.first}));
    }
  }

  TEST_CASE_FIXTURE(PartsRig, "a name that two parts define means the first, and both are listed") {
    const char* symbol = "_ZN2ns5scaleIfEEvPT_S1_i";
    const Library twice = must(load_bytes(names + ptx_with(symbol, 64)));
    CHECK(must(must(twice.kernel(symbol)).params()).size() == 3);
    CHECK(must(must(twice.kernel("ns::scale<float>")).params()).size() == 3);
    CHECK(must(twice.kernels()).size() == 7);
    CHECK(contains(must(must(load_bytes(variables + variables)).jit_log()),
                   {"defines again", "counter", "use_variables"}));

    // The first part's names do not become ambiguous.
    for (const char* later : {"_Z9add_valueP5Other", "add_value"}) {
      const Library library = must(load_bytes(names + ptx_with(later, 8)));
      CHECK(must(must(library.kernel("add_value")).params()).size() == 4);
    }
  }

  TEST_CASE_FIXTURE(PartsRig,
                    "data that points to an undefined function never reaches the driver") {
    SKIP_UNLESS(has_sm90(), "needs compute capability 9.0");
    const std::uint64_t loads = simulated() ? driver().calls("cuLibraryLoadData") : 0;
    std::vector<std::string> forms{"unlinked.cubin", "unlinked-plain.fatbin",
                                   "unlinked-lz4.fatbin"};
    if (dlopen("libzstd.so.1", RTLD_NOW) != nullptr) forms.emplace_back("unlinked.fatbin");
    for (const std::string& form : forms) {
      CAPTURE(form);
      CHECK(fails_with(load_bytes(sample(form)), Errc::invalid_image, "elsewhere(int*)", "Linker"));
    }
    if (simulated()) CHECK(driver().calls("cuLibraryLoadData") == loads);
    const Library complete = must(load_bytes(sample("relocatable.cubin")));
    CHECK(succeeds(complete.kernel("add_value")));
  }

  TEST_CASE("a compressed entry has the symbols of the plain one") {
    const auto symbols = [](const std::string& image) {
      std::vector<std::string> all;
      const auto code = detail::code_for(must(detail::check_image(bytes_of(image))), 90);
      for (const auto& symbol : code.value_or(detail::ImageInfo()).symbols)
        all.push_back(symbol.name);
      return all;
    };
    CHECK(symbols(file("names.fatbin")).size() == 6);
    CHECK(symbols(sample("lz4.fatbin")) == symbols(file("names.fatbin")));
  }
}
