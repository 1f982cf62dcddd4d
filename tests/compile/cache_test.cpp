#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "compile/sources.hpp"
#include "support/fixture.hpp"

namespace {

using namespace safecu;
using namespace test;
namespace fs = std::filesystem;

constexpr const char* stores_value =
    "template <class T> __global__ void store(T* out) { *out = VALUE; }\n";

struct Cached {
  Cached() { REQUIRE(mkdtemp(name.data()) != nullptr); }
  Cached(const Cached&) = delete;
  Cached& operator=(const Cached&) = delete;
  ~Cached() { fs::remove_all(name); }

  fs::path at(const fs::path& relative) const { return name / relative; }
  void write(const fs::path& relative, std::string_view contents) const {
    fs::create_directories(at(relative).parent_path());
    std::ofstream(at(relative), std::ios::binary) << contents;
  }
  ProgramCache on_disk(std::size_t size = mib) const {
    return must(ProgramCache::on_disk(at("cache"), size));
  }
  std::vector<fs::path> entries() const { return {fs::directory_iterator(at("cache")), {}}; }

  /// Whether the compile is a hit. Either way its code must store `value`.
  static bool hits(const ProgramCache& cache, const std::string& start, int value,
                   ProgramOptions options = {}) {
    options.arch = "sm_90";
    options.no_cache = true;
    const std::uint64_t before = cache.statistics().hits;
    const Program program = must(Program::create(start + "\n" + stores_value, options));
    const ObjectCode ptx = must(program.compile_cached(CodeType::ptx, {"store<int>"}, cache));
    CHECK(has(ptx, ", " + std::to_string(value) + ";"));
    return cache.statistics().hits != before;
  }
  static bool hits(const ProgramCache& cache, int value) {
    return hits(cache, "#define VALUE " + std::to_string(value), value);
  }

  std::string name = fs::temp_directory_path() / "safecu-cache-XXXXXX";
};

}  // namespace

TEST_SUITE("compile") {
  TEST_CASE_FIXTURE(Cached, "a hit has all that the compile gave, and any other input misses") {
    NEEDS_COMPILERS();
    const std::string source = stores_value + std::string("__global__ void f() { int unused; }");
    const ProgramOptions options{.name = "a.cu", .arch = "sm_90", .define_macro = {{"VALUE"}}};
    const Program program = must(Program::create(source, options));
    for (const ProgramCache& cache : {ProgramCache::in_memory(), on_disk()}) {
      for (const CodeType target : {CodeType::ptx, CodeType::cubin, CodeType::ltoir}) {
        const ObjectCode made = must(program.compile_cached(target, {"store<int>"}, cache));
        const ObjectCode found = must(program.compile_cached(target, {"store<int>"}, cache));
        CHECK(text_of(found.code()) == text_of(made.code()));
        CHECK((found.code_type() == target && found.name() == "a.cu"));
        CHECK(contains(found.log(), {"unused"}));
        CHECK(found.symbol_mapping().at(0).symbol == made.symbol_mapping().at(0).symbol);
      }
      CHECK((cache.statistics().hits == 3 && cache.statistics().misses == 3));

      std::vector<ProgramOptions> others(4, options);
      others[0].name = "b.cu";
      others[1].arch = "sm_80";
      others[2].define_macro = {{"VALUE", "2"}};
      others[3].headers = {{"unused.h", ""}};
      for (const ProgramOptions& other : others) {
        must(must(Program::create(source, other))
                 .compile_cached(CodeType::ptx, {"store<int>"}, cache));
      }
      must(program.compile_cached(CodeType::ptx, {"store<char>"}, cache));
      for (int i = 0; i < 2; ++i) {
        CHECK(fails_with(program.compile_cached(CodeType::ptx, {"none"}, cache),
                         Errc::compile_failed));
      }
      CHECK(cache.statistics().hits == 3);
      must(cache.clear());
      must(program.compile_cached(CodeType::ptx, {"store<int>"}, cache));
      CHECK(cache.statistics().hits == 3);
    }
  }

  TEST_CASE_FIXTURE(Cached, "a cache notices a header that changes, appears or goes") {
    NEEDS_COMPILERS();
    const ProgramCache cache = ProgramCache::in_memory();
    const ProgramOptions both{.include_path = {at("first"), at("second")}};
    write("second/outer.h",
          "#pragma once\n#include \"sub/../outer.h\"\n# inc\\\nlude \"sub/inner.h\"");
    const auto follows = [&](const fs::path& header, const std::string& start,
                             const ProgramOptions& options) {
      INFO(start, " ", header);
      for (const int value : {4711, 4712}) {  // Of one length, and within one tick of the clock.
        write(header, "#define VALUE " + std::to_string(value));
        CHECK_FALSE(hits(cache, start, value, options));
        CHECK(hits(cache, start, value, options));
      }
    };
    follows("second/sub/inner.h", "#include <outer.h>", both);
    follows("first/outer.h", "#include <outer.h>", both);
    fs::remove(at("first/outer.h"));
    CHECK(hits(cache, "#include <outer.h>", 4712, both));
    follows("near/a.h", "#include \"a.h\"", {.name = at("near/main.cu")});
    follows("b.h", "#include \"" + at("b.h").native() + "\"", {});
    follows("flag/c.h", "", {.pre_include = {"c.h"}, .extra_flags = {"-I" + at("flag").native()}});
    follows("first/d.h", "#include <memory.h>",
            {.include_path = {at("first")}, .headers = {{"memory.h", "#include <d.h>"}}});

    const std::string asks =
        "#if __has_include(<e.h>)\n#define VALUE 11\n#else\n#define VALUE 12\n#endif";
    CHECK_FALSE(hits(cache, asks, 12, both));
    write("first/e.h", "");
    CHECK_FALSE(hits(cache, asks, 11, both));

    for (const int value : {21, 22}) {
      write("first/f.h", "#define VALUE " + std::to_string(value));
      CHECK_FALSE(hits(cache, "#define NAME <f.h>\n#include NAME", value, both));
    }
    CHECK(cache.statistics().bypasses == 2);
    const std::string toolkit =
        "#include <cuda_fp16.h>\n#include <cuda/std/cstdint>\n#define VALUE 33";
    CHECK_FALSE(hits(cache, toolkit, 33));
    CHECK(hits(cache, toolkit, 33));
  }

  TEST_CASE_FIXTURE(Cached, "a cache notices headers that are named in roundabout ways") {
    NEEDS_COMPILERS();
    const ProgramCache cache = ProgramCache::in_memory();
    const ProgramOptions plain{.include_path = {at("i")}};
    write("i/split.h", "#\rinclude \"a.h\"\n");
    for (const int value : {11, 12}) {
      write("i/a.h", "#define VALUE " + std::to_string(value));
      hits(cache, "#include <a.h>", value, {.include_path = {at("i\n")}});
      hits(cache, "", value, {.include_path = {at("i")}, .pre_include = {"a.h "}});
      hits(cache, "#include <split.h>", value, plain);
      hits(cache, "#include <a.h>  // Not #include HEADER", value, plain);
    }
    CHECK(cache.statistics().misses == 8);

    const std::string choice = "\n#define VALUE 22\n#else\n#define VALUE 21\n#endif";
    const std::string wrapped = "#include <cuda/std/version>\n#if _CCCL_HAS_INCLUDE(<n.h>)";
    const bool has_wrapper = compile(wrapped + choice, CodeType::ptx).has_value();  // Not in all.
    for (const int value : {21, 22}) {
      hits(cache, "#define HAS __has_include\n#if HAS(<n.h>)" + choice, value, plain);
      hits(cache, "#if HAS" + choice, value,
           {.define_macro = {{"HAS", "__has_include(<n.h>)"}}, .include_path = {at("i")}});
      if (has_wrapper) hits(cache, wrapped + choice, value, plain);
      write("i/n.h", "");
    }

    const char* const once =
        "#pragma once\n#ifdef VALUE\n#undef VALUE\n#define VALUE 32\n#else\n#define VALUE "
        "31\n#endif";
    write("i/p.h", once);
    write("i/q.h", once);
    hits(cache, "#include <p.h>\n#include <q.h>", 32, plain);
    fs::remove(at("i/q.h"));
    fs::create_hard_link(at("i/p.h"), at("i/q.h"));
    hits(cache, "#include <p.h>\n#include <q.h>", 31, plain);
  }

  TEST_CASE_FIXTURE(Cached, "old headers are not read again, and any change to them still shows") {
    NEEDS_COMPILERS();
    write("outer.h", "#include \"inner.h\"");
    for (const fs::path folder : {"edited", "shadowed", "old", "new"}) {
      write(folder / "inner.h", folder == "new" ? "#define VALUE 12" : "#define VALUE 11");
      fs::create_symlink(at("outer.h"), at(folder / "outer.h"));
    }
    fs::create_directory_symlink(at("old"), at("linked"));
    const auto hits_in = [&](const char* folder, int value) {
      return hits(on_disk(), "#include <outer.h>", value,
                  {.include_path = {at("first") / folder, at(folder)}});
    };
    // Only files that are older than the coarsest file time get an entry of stamps.
    std::this_thread::sleep_for(std::chrono::milliseconds(3100));
    for (const char* folder : {"edited", "shadowed", "linked"}) {
      CHECK_FALSE(hits_in(folder, 11));
      CHECK(hits_in(folder, 11));
    }
    CHECK(entries().size() == 6);

    const auto time = fs::last_write_time(at("edited/inner.h"));
    write("edited/inner.h", "#define VALUE 12");
    fs::last_write_time(at("edited/inner.h"), time);
    write("first/shadowed/outer.h", "#define VALUE 12");
    fs::remove(at("linked"));
    fs::create_directory_symlink(at("new"), at("linked"));
    for (const char* folder : {"edited", "shadowed", "linked"}) CHECK_FALSE(hits_in(folder, 12));
    write("edited/inner.h", "#define VALUE 11");
    CHECK(hits_in("edited", 11));
  }

  TEST_CASE_FIXTURE(Cached, "a full cache drops what was used least recently, and no other file") {
    NEEDS_COMPILERS();
    hits(on_disk(), 100);
    const std::size_t entry = fs::file_size(entries().at(0));
    write("cache/notes.txt", std::string(4 * entry, 'x'));
    write("cache/.safecu-1-1", "what a killed writer left");
    fs::last_write_time(at("cache/.safecu-1-1"),
                        fs::file_time_type::clock::now() - std::chrono::hours(2));
    for (const ProgramCache& cache : {ProgramCache::in_memory(2 * entry), on_disk(2 * entry)}) {
      CHECK_FALSE(hits(cache, 101));
      CHECK_FALSE(hits(cache, 102));
      CHECK(hits(cache, 101));
      CHECK_FALSE(hits(cache, 103));
      CHECK(hits(cache, 101));
      CHECK_FALSE(hits(cache, 102));
    }
    CHECK(entries().size() == 3);
    must(on_disk().clear());
    CHECK(entries() == std::vector{at("cache/notes.txt")});
    const ProgramCache tiny = ProgramCache::in_memory(entry - 1);
    CHECK_FALSE((hits(tiny, 101) || hits(tiny, 101)));
  }

  TEST_CASE_FIXTURE(Cached, "a damaged entry, or a folder that takes none, costs a compile") {
    NEEDS_COMPILERS();
    hits(on_disk(), 100);
    const fs::path path = entries().at(0);
    std::string whole(fs::file_size(path), '\0');
    std::ifstream(path, std::ios::binary).read(whole.data(), std::ssize(whole));
    CHECK(whole.starts_with("safecu program 1"));
    std::string changed = whole;
    changed.replace(changed.rfind(", 100;"), 6, ", 101;");
    hits(on_disk(), 200);
    const fs::path other = entries().at(entries().at(0) == path ? 1 : 0);
    for (const std::string& damaged : {changed, whole.substr(0, whole.size() / 2), std::string()}) {
      write(path, damaged);
      CHECK_FALSE(hits(on_disk(), 100));
      CHECK(hits(on_disk(), 100));
    }
    write(other, whole);  // As if two keys had one checksum.
    CHECK_FALSE(hits(on_disk(), 200));

    write("file", "");
    const ProgramCache blocked = must(ProgramCache::on_disk(at("file/cache")));
    CHECK_FALSE((hits(blocked, 100) || hits(blocked, 100)));
    CHECK(fails_with(blocked.clear(), Errc::io_error, "file/cache"));
    CHECK(succeeds(must(ProgramCache::on_disk(at("none"))).clear()));
  }

  TEST_CASE("a full disk costs a compile, and the default folder follows the environment") {
    NEEDS_COMPILERS();
    const auto body = [] {
      const Cached rig;
      // NOLINTBEGIN(concurrency-mt-unsafe)
      unsetenv("XDG_CACHE_HOME");
      unsetenv("HOME");
      CHECK(fails_with(ProgramCache::on_disk(), Errc::not_found, "XDG_CACHE_HOME"));
      setenv("HOME", rig.name.c_str(), 1);
      Cached::hits(must(ProgramCache::on_disk()), 100);
      setenv("XDG_CACHE_HOME", rig.at(".cache").c_str(), 1);
      // NOLINTEND(concurrency-mt-unsafe)
      CHECK(Cached::hits(must(ProgramCache::on_disk()), 100));

      std::signal(SIGXFSZ, SIG_IGN);
      rlimit limit{};
      getrlimit(RLIMIT_FSIZE, &limit);
      const rlimit small{100, limit.rlim_max};
      setrlimit(RLIMIT_FSIZE, &small);
      const bool hit = Cached::hits(rig.on_disk(), 100) || Cached::hits(rig.on_disk(), 100);
      setrlimit(RLIMIT_FSIZE, &limit);
      CHECK_FALSE(hit);
      CHECK(rig.entries().empty());
    };
    CHECK(run_child(body).passed());
  }

  TEST_CASE_FIXTURE(Cached, "threads share a cache, and a folder as processes would") {
    NEEDS_COMPILERS();
    const ProgramCache shared = ProgramCache::in_memory(4000);
    on_threads(4, [&](int thread) {
      for (int i = 0; i < 6; ++i) hits(i % 2 == 0 ? shared : on_disk(4000), 100 + (thread + i) % 3);
    });
    CHECK(shared.statistics().hits + shared.statistics().misses == 12);
  }

  TEST_CASE_FIXTURE(Cached, "a precompiled header is made and used, past any cache") {
    NEEDS_COMPILERS();
    const ProgramCache cache = ProgramCache::in_memory();
    const std::string start = "#include <cuda_fp16.h>\n__device__ int first;\n#define VALUE 100";
    SKIP_UNLESS(compile("", CodeType::ptx, {.pch_dir = name}), "needs NVRTC 12.8");
    const auto log_of = [&](const ProgramOptions& options) {
      const Program program = must(Program::create(start, options));
      return std::string(must(program.compile_cached(CodeType::ptx, {}, cache)).log());
    };
    const ProgramOptions makes{.arch = "sm_90", .no_cache = true, .create_pch = at("half.pch")};
    CHECK(contains(log_of(makes), {"creating precompiled header"}));
    CHECK(fs::exists(at("half.pch")));
    const ProgramOptions uses{.arch = "sm_90", .no_cache = true, .use_pch = at("half.pch")};
    CHECK(contains(log_of(uses), {"using precompiled header"}));
    CHECK(contains(log_of({.arch = "sm_90", .no_cache = true, .pch = true, .pch_dir = name}),
                   {"precompiled header"}));
    CHECK(cache.statistics().bypasses == 3);

    const char* const textures = "__device__ cudaTextureObject_t texture;";
    CHECK(succeeds(compile(textures, CodeType::ptx, {.split_compile = 2})));
    CHECK(fails_with(compile(textures, CodeType::ptx, {.minimal = true}), Errc::compile_failed));
    const char* const loops = "__global__ void f(int* x) { for (int i = 0; i < 9; ++i) *x += i; }";
    const auto code_with = [&](OfastCompile level) {
      return std::string(
          text_of(must(compile(loops, CodeType::ptx, {.ofast_compile = level})).code()));
    };
    CHECK(code_with(OfastCompile::max) != code_with(OfastCompile::none));
  }
}
