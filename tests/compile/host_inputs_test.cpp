// Host objects and archives as link inputs.
#include "compile/sources.hpp"
#include "image/host_file.hpp"
#include "library/archive_samples.hpp"
#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;

ObjectCode sample_input(const std::string& form) {
  return must(ObjectCode::from_file(sample_path(form)));
}

ObjectCode archive_of(const std::vector<Variant>& members) {
  return object_of(gnu_archive(members));
}

/// A member that defines a kernel named `marker`, by which a test sees that it was linked.
Variant marked_member(const std::string& marker, const std::string& source) {
  const std::string kernel = "extern \"C\" __global__ void " + marker + "() {}";
  return {marker + ".cubin", text_of(relocatable(source + kernel).code())};
}

constexpr const char* calls_f = "__device__ int f(); __global__ void k(int* x) { *x = f(); }";
constexpr const char* defines_f = "__device__ int f() { return 1; }";

}  // namespace

TEST_SUITE("compile") {
  TEST_CASE("objects and archives keep their bytes, and link as their fatbins do") {
    NEEDS_COMPILERS();
    const ObjectCode expected =
        must(link_all({sample_input("unlinked.o"), sample_input("definition.fatbin")}));
    const Variant member{"a_member_with_a_long_name.o", sample("definition.o")};
    for (const auto& [bytes, type] : {std::pair(member.second, CodeType::object),
                                      std::pair(gnu_archive({member}), CodeType::archive),
                                      std::pair(bsd_archive({member}), CodeType::archive)}) {
      const ObjectCode input = object_of(bytes);
      CHECK(input.code_type() == type);
      CHECK(text_of(input.code()) == bytes);
      const ObjectCode linked = must(link_all({sample_input("unlinked.o"), input}));
      CHECK(has(linked, "call_from_table"));
      CHECK(has(linked, "beside_definition"));
      CHECK(linked.code().size() == expected.code().size());
      CHECK(linked.log().empty());
    }
  }

  TEST_CASE("a host file that cannot be linked is refused when it is read") {
    const std::string object = sample("definition.o");
    for (const Variant& bad : std::initializer_list<Variant>{
             {"host object file with no device code", sample("no-device.o")},
             {"host object file with no relocatable device code", sample("host.o")},
             {"archive with no relocatable device code", gnu_archive({{"a.o", sample("host.o")}})},
             {"object file is cut short", object.substr(0, object.size() / 2)},
             {"member b.o: the object file is cut short",
              gnu_archive({{"a.o", object}, {"b.o", object.substr(0, 999)}})},
             {"empty archive", gnu_archive({})},
             {"thin archive", "!<thin>\n"},
         }) {
      CHECK(
          fails_with(ObjectCode::from_data(bytes_of(bad.second)), Errc::invalid_image, bad.first));
    }
    CHECK(fails_with(ObjectCode::from_file("/proc/self/exe"), Errc::invalid_image, "program"));
  }

  TEST_CASE("damage inside an object's compressed code is found before nvJitLink sees it") {
    NEEDS_COMPILERS();
    std::string object = sample("definition-lz4.o");
    const std::size_t fatbin = must(detail::find_embedded_images(bytes_of(object))).at(0).offset;
    object.at(object.find("\177ELF", fatbin) + 1) = 'X';
    CHECK(fails_with(link_all({object_of(object)}), Errc::invalid_image, "input 0", "damaged"));
    CHECK(fails_with(link_all({archive_of({{"a.o", object}})}), Errc::invalid_image, "(a.o)"));
  }

  TEST_CASE_FIXTURE(Rig, "loading an object or an archive points to the linker") {
    CHECK(fails_with(sample_input("definition.o").load(device), Errc::invalid_image,
                     "host object file", "Linker"));
    CHECK(fails_with(archive_of({{"a.o", sample("definition.o")}}).load(device),
                     Errc::invalid_image, "static library", "Linker"));
  }

  TEST_CASE("an object is always linked, so it must suit the link and define nothing again") {
    NEEDS_COMPILERS();
    const ObjectCode object = sample_input("definition.o");
    CHECK(has(must(link_all({callee(CodeType::ptx), object})), "beside_definition"));
    CHECK(fails_with(link_all({object}, {.arch = "sm_80"}), Errc::invalid_argument, "definition.o",
                     "sm_90", "cannot run on sm_80"));
    const ObjectCode again = relocatable("__device__ void elsewhere(int*) {}");
    for (const ObjectCode& other : {object, again}) {
      CHECK(fails_with(link_all({object, other}), Errc::compile_failed, "defined in both"));
      CHECK(fails_with(link_all({other, object}), Errc::compile_failed, "defined in both"));
    }
    CHECK(fails_with(link_all({sample_input("unlinked.o")}), Errc::compile_failed,
                     "no input defines elsewhere(int*)"));
  }

  TEST_CASE("only the members that a link needs are linked, in any order of the inputs") {
    NEEDS_COMPILERS();
    const ObjectCode first = archive_of({
        marked_member("with_variable", "__device__ int total;"),
        marked_member("unneeded", "__device__ void gone(); __global__ void u() { gone(); }"),
    });
    const ObjectCode second = archive_of({
        marked_member("with_f",
                      "extern __device__ int total; __device__ int f() { return total; }"),
        marked_member("with_f_again", defines_f),
    });
    const ObjectCode root = relocatable(calls_f);
    for (const auto& inputs : {std::vector{root, first, second}, {second, first, second, root}}) {
      const ObjectCode linked = must(link_all(inputs));
      CHECK(has(linked, "with_f"));
      CHECK(has(linked, "with_variable"));
      CHECK(!has(linked, "with_f_again"));
      CHECK(!has(linked, "unneeded"));
      CHECK(linked.log().empty());
    }
    CHECK(!has(must(link_all({root, second, relocatable(defines_f)})), "with_f"));
    CHECK(fails_with(link_all({root, second}), Errc::compile_failed, "no input defines total"));
  }

  TEST_CASE("a weak definition meets a need, and a static one does not") {
    NEEDS_COMPILERS();
    const ObjectCode archive = archive_of({marked_member("with_f", defines_f)});
    const std::string rest =
        " __device__ __noinline__ int f() { return clock(); }"
        "__global__ void other(int* x) { *x = f(); }";
    for (const CodeType type : {CodeType::ptx, CodeType::cubin}) {
      for (const std::string linkage : {"inline", "static"}) {
        const ObjectCode other =
            must(compile(linkage + rest, type, {.relocatable_device_code = true}));
        CHECK(has(must(link_all({relocatable(calls_f), other, archive})), "with_f") ==
              (linkage == "static"));
      }
    }
  }

  TEST_CASE("a member that is needed must define nothing again") {
    NEEDS_COMPILERS();
    const Variant member = marked_member("twice", defines_f);
    const ObjectCode root = object_of(marked_member("twice", calls_f).second);
    CHECK(fails_with(link_all({root, archive_of({member})}), Errc::compile_failed,
                     "twice is defined in both input 0", "(twice.cubin)"));
  }

  TEST_CASE("archives alone give all their members, or those with kernels_used") {
    NEEDS_COMPILERS();
    const ObjectCode archive =
        archive_of({marked_member("first_kernel", defines_f), marked_member("second_kernel", ""),
                    marked_member("third_kernel", defines_f)});
    const ObjectCode all = must(link_all({archive}));
    CHECK(has(all, "first_kernel"));
    CHECK(has(all, "second_kernel"));
    CHECK(contains(all.log(), {"left out", "f() is defined in both", "third_kernel.cubin"}));
    const ObjectCode one = must(link_all({archive}, {.kernels_used = {"third_kernel"}}));
    CHECK(has(one, "third_kernel"));
    CHECK(!has(one, "first_kernel"));
  }

  TEST_CASE("members are linked where LTO-IR hides who needs or defines what") {
    NEEDS_COMPILERS();
    const ObjectCode root = must(compile(calls_f, CodeType::ltoir));
    CHECK(has(must(link_all({root, archive_of({marked_member("with_f", defines_f)})})), "with_f"));
    const ObjectCode hidden = archive_of({{"a.o", sample("definition-lto.o")}});
    CHECK(succeeds(link_all({sample_input("unlinked.o"), hidden})));
    const ObjectCode complete = callee(CodeType::ptx);
    CHECK(text_of(must(link_all({complete, hidden})).code()) ==
          text_of(must(link_all({complete})).code()));
  }

  TEST_CASE("members for another GPU or with finished code are left out, and named") {
    NEEDS_COMPILERS();
    const Variant old{"old.cubin", text_of(callee(CodeType::cubin, "sm_80").code())};
    const ObjectCode archive =
        archive_of({old, {"finished.o", sample("host.o")}, {"fit.o", sample("definition.o")}});
    CHECK(contains(must(link_all({sample_input("unlinked.o"), archive})).log(),
                   {"(old.cubin)", "cannot run on sm_90", "finished.o has no relocatable"}));
    CHECK(fails_with(link_all({caller(CodeType::ptx), archive}), Errc::compile_failed,
                     "no input defines multiply", "(old.cubin)"));
    CHECK(fails_with(link_all({caller(CodeType::ptx), archive_of({old})}), Errc::invalid_argument,
                     "(old.cubin)", "cannot run on sm_90"));
  }
}
