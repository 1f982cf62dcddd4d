// Images and names from end to end: loaded, launched and checked.
#include "library/image_samples.hpp"
#include "support/fixture.hpp"
// After the others, as it defines __global__.
#include "launch/mangled_name_kernels.cu"

namespace {

using namespace safecu;
using namespace test;

struct ImageRig : Rig {
  Result<Library> load_text(std::string_view contents) const {
    return Library::load_data(device, bytes_of(contents));
  }

  /// Whether a library made from kernels/names.cu computes what it should.
  bool runs(const Library& library) const {
    const auto values = buffer<float>({1, 2, 3});
    must(must(library.kernel("ns::scale<float>")).launch(stream, {.block = 3}, values, 2.5F, 3));
    return read(values) == std::vector<float>{2.5, 5, 7.5};
  }

  bool runs(const std::string& form) const {
    return runs(must(Library::load_file(device, sample_path(form))));
  }

  bool is_sm90() const { return device.compute_capability() == ComputeCapability{9, 0}; }
};

std::string many_kernels(int count) {
  std::string ptx = ".version 8.0\n.target sm_80\n.address_size 64\n";
  for (int number = 0; number < count; ++number) {
    ptx += ".visible .entry _Z4stepILi" + std::to_string(number) + "EEvv()\n{\n\tret;\n}\n";
  }
  return ptx;
}

}  // namespace

TEST_SUITE("library") {
  TEST_CASE_FIXTURE(ImageRig, "nvcc's PTX and fatbins run") {
    CHECK(runs(load("names.fatbin")));
    CHECK(runs(load("names.ptx")));
    CHECK(runs("lineinfo.ptx"));
    CHECK(runs("debug.ptx"));
  }

  TEST_CASE_FIXTURE(ImageRig, "nvcc's cubins run") {
    SKIP_UNLESS(is_sm90(), "needs compute capability 9.0");
    CHECK(runs("lineinfo.cubin"));
    CHECK(runs("debug.cubin"));
  }

  TEST_CASE_FIXTURE(ImageRig, "nvcc's compressed fatbins run") {
    GPU_ONLY();
    CHECK(runs("compressed.fatbin"));
    CHECK(runs("lz4.fatbin"));
  }

  TEST_CASE_FIXTURE(ImageRig, "PTX runs however it was saved") {
    const TemporaryFolder folder;
    const std::string ptx = sample("lineinfo.ptx");
    for (const auto& variants : {ptx_encodings_of(ptx), edits_of(ptx)}) {
      for (const Variant& variant : variants) {
        CAPTURE(variant.first);
        CHECK(runs(must(Library::load_file(device, folder.write("saved.ptx", variant.second)))));
      }
    }
  }

  TEST_CASE_FIXTURE(ImageRig, "the content decides what a file is, whatever its name") {
    const TemporaryFolder folder;
    const std::string fatbin = text_of(kernel_bytes("names.fatbin"));
    CHECK(runs(must(Library::load_file(device, folder.write("donn\303\251es 1.ptx", fatbin)))));
    CHECK(runs(must(Library::load_file(device, folder.write("k.cubin", sample("lineinfo.ptx"))))));
  }

  TEST_CASE_FIXTURE(ImageRig, "an image in memory needs no alignment, no NUL and no long life") {
    for (const char* file : {"names.fatbin", "names.ptx"}) {
      std::string padded = 'x' + text_of(kernel_bytes(file)) + "garbage";
      const Library library =
          must(load_text(std::string_view(padded).substr(1, padded.size() - 8)));
      padded.assign(padded.size(), 'x');
      CHECK(runs(library));
    }
  }

  TEST_CASE_FIXTURE(ImageRig, "a file that is no image is named at load, with its path") {
    const TemporaryFolder folder;
    const auto half = [](const std::string& whole) { return whole.substr(0, whole.size() / 2); };
    const std::string ptx = sample("lineinfo.ptx");
    const std::uint64_t loads = simulated() ? driver().calls("cuLibraryLoadData") : 0;
    for (const Variant& bad : std::initializer_list<Variant>{
             {"empty", ""},
             {"cubin is cut short", half(sample("debug.cubin"))},
             {"fatbin is cut short", half(sample("compressed.fatbin"))},
             {"PTX is cut short", ptx.substr(0, ptx.find("ret;"))},
             {"CUDA C++ source", "__global__ void k() {}\n"},
             {"host object", sample("host.o")},
             {"LTO-IR", sample("lto.fatbin")},
         }) {
      CHECK(fails_with(Library::load_file(device, folder.write("input.bin", bad.second)),
                       Errc::invalid_image, "input.bin", bad.first));
      CHECK(fails_with(load_text(bad.second), Errc::invalid_image, bad.first));
    }
    CHECK(fails_with(Library::load_file(device, folder.path()), Errc::invalid_image, "folder"));
    CHECK(fails_with(Library::load_file(device, folder.path() / "gone"), Errc::not_found, "gone"));
    if (simulated()) CHECK(driver().calls("cuLibraryLoadData") == loads);
  }

  TEST_CASE_FIXTURE(ImageRig, "code that the device cannot run is named with both versions") {
    const ComputeCapability capability = device.compute_capability();
    const std::string own = "sm_" + std::to_string(capability.major * 10 + capability.minor);
    CHECK(fails_with(load_text(sample("sm75.cubin")), Errc::invalid_image, "sm_75", own));

    const std::string driver_cuda = "CUDA " + std::to_string(must(driver_version()) / 1000) + ".";
    const std::string ptx = many_kernels(1);
    CHECK(fails_with(load_text(replaced(ptx, ".version 8.0", ".version 99.9")), Errc::invalid_image,
                     "PTX 99.9", driver_cuda, "Unsupported .version"));
  }

  TEST_CASE_FIXTURE(ImageRig, "a mistake in PTX comes with the driver's log and the file's line") {
    GPU_ONLY();
    const std::string wrong = replaced(replaced(many_kernels(1), "ret;", "retire;"), "\n", "\r\n");
    CHECK(fails_with(load_text("\xff\xfe" + widened(wrong, 2, false)), Errc::invalid_image,
                     "line 6", "retire"));
  }

  TEST_CASE_FIXTURE(ImageRig, "a kernel is found by any of its names, and others are suggested") {
    const Library library = load("names.fatbin");
    for (const char* name :
         {"_ZN2ns5scaleIiEEvPT_S1_i", "ns::scale<int>", "ns::scale< int32_t >"}) {
      CHECK(must(must(library.kernel(name)).name()) == "_ZN2ns5scaleIiEEvPT_S1_i");
    }
    const auto out = zeros<float>();
    must(must(library.kernel("overloaded(float*, float)")).launch(stream, one_thread, out, 1.5F));
    CHECK(first(out) == 1.5F);
    CHECK(fails_with(library.kernel("overloaded"), Errc::ambiguous, "overloaded(int*, int)",
                     "overloaded(float*, float)"));
    CHECK(fails_with(library.kernel("add_valeu"), Errc::not_found, "add_value("));
  }

  TEST_CASE_FIXTURE(ImageRig, "of 5,000 kernels only the one asked for is loaded") {
    const Library library = must(load_text(many_kernels(5000)));
    if (simulated()) {
      const CallCounter loads("cuKernelGetFunction");
      must(library.kernel("step<1234>"));
      CHECK(loads.count() == 1);
      const CallCounter calls;
      must(library.kernel("step<4321>"));
      CHECK(calls.count() < 30);
      CHECK(must(library.kernels()).size() == 5000);
      CHECK(loads.count() == 2);
    } else {
      must(must(library.kernel("step<4321>")).launch(stream, one_thread));
      must(stream.sync());
    }
    CHECK(must(must(library.kernel("step<4321>")).name()) == "_Z4stepILi4321EEvv");
  }

  TEST_CASE_FIXTURE(ImageRig, "a built-in type that the name proves wrong is refused") {
    const Library library = load("names.fatbin");
    const LibraryKernel scale = must(library.kernel("ns::scale<float>"));
    const auto floats = buffer<float>({1});
    const BufferSlice<const float> read_only = floats;
    const auto refused = [&](const char* index, const auto&... arguments) {
      return fails_with(scale.launch(stream, one_thread, arguments...), Errc::argument_mismatch,
                        "ns::scale<float>", index);
    };
    CHECK(refused("argument 1", floats, 2, 1));
    CHECK(refused("argument 2", floats, 2.0F, 1.0F));
    CHECK(refused("argument 0", zeros<int>(), 2.0F, 1));
    CHECK(refused("argument 0", read_only, 2.0F, 1));
    CHECK(fails_with(library.kernel<void(float*, int, int)>("ns::scale<float>"),
                     Errc::argument_mismatch));
    CHECK(first(floats) == 1);
  }

  TEST_CASE_FIXTURE(ImageRig, "the true signatures of kernels with intricate names are accepted") {
    const Library library = load("../launch/mangled_name_kernels.ptx");
    const auto accepted = [&]<class... Parameters>(const char* name,
                                                   void (* /*kernel*/)(Parameters...)) {
      return succeeds(library.kernel<void(Parameters...)>(name));
    };
    using namespace signatures;
    CHECK(accepted("signatures::integers", integers));
    CHECK(accepted("signatures::others", others));
    CHECK(accepted("signatures::repeats", repeats));
    CHECK(accepted("signatures::qualifiers", qualifiers));
    CHECK(accepted("signatures::mixed<float, int>", &mixed<float, int>));
    CHECK(accepted("signatures::mixed<const short*, const double>",
                   &mixed<const short*, const double>));
    CHECK(accepted("signatures::pack<>", static_cast<void (*)(int)>(pack)));
    CHECK(accepted("signatures::pointer_pack",
                   static_cast<void (*)(float*, const int*, const float*)>(pointer_pack)));
    CHECK(accepted("signatures::member", &member<Pair>));
    CHECK(accepted("signatures::aliased", &aliased<ReadOnly>));
    CHECK(accepted("signatures::guarded", &guarded<float>));
    CHECK(accepted("signatures::deduced", &deduced<short>));
    CHECK(succeeds(library.kernel<void(void*, int*, float*, const float*, const float*)>(
        "signatures::indirect")));
  }
}
