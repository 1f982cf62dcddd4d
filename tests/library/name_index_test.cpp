#include "symbol/name_index.hpp"

#include <thread>

#include "support/allocations.hpp"
#include "support/test.hpp"

namespace {

using namespace test;
using safecu::Errc;
using safecu::detail::NameIndex;

constexpr const char* scale_float = "_ZN2ns5scaleIfEEvPT_S1_i";
constexpr const char* scale_unsigned = "_ZN2ns5scaleIjEEvPT_S1_i";
constexpr const char* copy_float = "_Z4copyPKfPfm";
constexpr const char* copy_bytes = "_Z4copyPKhPhx";
constexpr const char* tiled = "_Z5tiledI4TileIPKfLj8EELb1ELin2EEvv";
constexpr const char* hidden = "_ZN2ns12_GLOBAL__N_16hiddenEv";

const std::vector<std::string>& symbols() {
  static const std::vector<std::string> all{"axpy",     scale_float, scale_unsigned, copy_float,
                                            copy_bytes, tiled,       hidden};
  return all;
}

safecu::Result<std::size_t> find(std::string_view name) { return NameIndex(symbols()).find(name); }

std::string found(std::string_view name, const std::vector<std::string>& among = symbols()) {
  const auto position = NameIndex(among).find(name);
  return position ? among[*position] : position.error().message();
}

std::vector<std::string> many_symbols() {
  std::vector<std::string> all;
  all.reserve(5000);
  for (int number = 0; number < 5000; ++number) {
    all.push_back("_ZN2ns4stepILi" + std::to_string(number) + "EEEvPf");
  }
  return all;
}

}  // namespace

TEST_SUITE("library") {
  TEST_CASE("a symbol finds itself") {
    for (const std::string& symbol : symbols()) CHECK(found(symbol) == symbol);
  }

  TEST_CASE("a C++ name is found however it is spaced and spelled") {
    for (const char* name : {"ns::scale<float>", " ns :: scale < float >\n", "::ns::scale<float>",
                             "&ns::scale<float>", "ns::scale<float>(float*,float,int)",
                             "__global__ void ns::scale<float>(float *x, float by, const int n)"}) {
      CHECK(found(name) == scale_float);
    }
    for (const char* name : {"ns::scale<unsigned>", "ns::scale<int unsigned>",
                             "ns::scale<uint32_t>", "ns::scale<std::uint32_t>"}) {
      CHECK(found(name) == scale_unsigned);
    }
    for (const char* name :
         {"tiled<Tile<const float*, 8>, true, -2>", "tiled<Tile<float const*,8u>,true,-2>()",
          "tiled<struct Tile<const float *, (unsigned int)8>, (bool)1, (int)-2>(void)"}) {
      CHECK(found(name) == tiled);
    }
    CHECK(found("ns::hidden") == hidden);
    CHECK(found("ns::(anonymous namespace)::hidden()") == hidden);
  }

  TEST_CASE("a parameter list chooses among overloads") {
    CHECK(found("copy(const float*, float*, size_t)") == copy_float);
    CHECK(found("copy(float const* __restrict__ in, float* const, unsigned long int)") ==
          copy_float);
    CHECK(found("copy(const unsigned char*, uint8_t*, long long)") == copy_bytes);
    CHECK(fails_with(find("copy(float*, float*, size_t)"), Errc::not_found,
                     "copy(float const*, float*, unsigned long)", "copy(unsigned char const*"));
  }

  TEST_CASE("types that differ are never taken for each other") {
    for (const char* name :
         {"ns::scale<int>", "ns::scale<const float>", "ns::scale<float*>",
          "ns::scale<unsigned long>", "ns::scale<float>()",
          "tiled<Tile<float* const, 8>, true, -2>", "tiled<Tile<const float*, 8>, true, 2>",
          "copy(const char*, char*, long long)", "copy(const uint8_t*, uint8_t*, long)", "my axpy",
          "axpy axpy", "ns::axpy", "const axpy"}) {
      CAPTURE(name);
      CHECK(fails_with(find(name), Errc::not_found));
    }
  }

  TEST_CASE("a name that fits several kernels lists them") {
    CHECK(fails_with(find("copy"), Errc::ambiguous, "2 kernels",
                     "copy(float const*, float*, unsigned long)",
                     "copy(unsigned char const*, unsigned char*, long long)"));
    CHECK(fails_with(find("ns::scale"), Errc::ambiguous, "ns::scale<float>(float*, float, int)",
                     "ns::scale<unsigned int>("));
  }

  TEST_CASE("a template's name finds its only instance, unless a function has that name") {
    CHECK(found("tiled") == tiled);
    CHECK(found("ns::scale(float*, float, int)") == scale_float);
    CHECK(found("k", {"_Z1kIfEvT_", "_Z1ki"}) == "_Z1ki");
    CHECK(found("k(float)", {"_Z1kIfEvT_", "_Z1ki"}) == "_Z1kIfEvT_");
    CHECK(found("k", {"_Z1ki", "k"}) == "k");
  }

  TEST_CASE("kernels that are spelled alike can still be told apart") {
    const std::vector<std::string> literals{"_Z1kILi1EEvv", "_Z1kILj1EEvv"};
    CHECK(found("k<1>", literals) == literals[0]);
    CHECK(found("k<1u>", literals) == literals[1]);
    const std::vector<std::string> twins{"_ZN12_GLOBAL__N_11kEv", "_ZN12_GLOBAL__N_21kEv"};
    CHECK(contains(found("k", twins), {"fits 2 kernels", twins[0], twins[1]}));
  }

  TEST_CASE("a name that fits no kernel lists the nearest") {
    CHECK(found("axpi") == "no kernel is named \"axpi\"; the nearest: axpy");
    CHECK(contains(found("AXPY"), {"nearest: axpy"}));
    CHECK(contains(found("scale<float>"), {"nearest: ns::scale<float>("}));
    CHECK(contains(found("ns::sacle<unsigned>"), {"nearest: ns::scale<unsigned int>("}));
    CHECK(contains(found("_ZN2ns5scaleIfEEvPT_i"), {"nearest: ns::scale<float>("}));
    CHECK(contains(found("axpy", {}), {"has no kernels"}));
    for (const char* name : {"", " ", "<", ">>)", "(((", "::", "ns::scale<float",
                             "long_name,a>::type b c", "(a)(b)3)"}) {
      CHECK(fails_with(find(name), Errc::not_found));
    }
  }

  TEST_CASE("messages stay short among 5,000 kernels and for a huge name") {
    const NameIndex index(many_symbols());
    CHECK(fails_with(index.find("ns::step"), Errc::ambiguous, "5000 kernels", "and 4988 more"));
    CHECK(fails_with(index.find("ns::stpe<4321>"), Errc::not_found, "nearest: ns::step<4321>("));
    CHECK(index.find(std::string(100000, '<')).error().message().size() < 1000);
  }

  TEST_CASE("among 5,000 kernels a symbol demangles none, and a C++ name all only once") {
    const std::vector<std::string> all = many_symbols();
    const NameIndex index(all);
    const auto allocations_to_find = [&](std::string_view name) {
      const AllocationCounter allocations;
      const auto position = index.find(name);
      const std::uint64_t count = allocations.count();
      CHECK(must(position) == 4321);
      return count;
    };
    CHECK(allocations_to_find(all[4321]) == 0);
    CHECK(allocations_to_find("ns::step<4321>") > 5000);
    CHECK(allocations_to_find("ns::step<4321>") < 10);
  }

  TEST_CASE("threads can make the first lookups by C++ name at once") {
    const NameIndex index(symbols());
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int count = 0; count < 4; ++count) {
      threads.emplace_back([&] { CHECK(index.find("ns::scale<float>").value_or(0) == 1); });
    }
  }
}
