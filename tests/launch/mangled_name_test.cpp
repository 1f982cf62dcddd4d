#include "symbol/mangled_name.hpp"

#include "support/test.hpp"
#include "symbol/name_index.hpp"
// After the others, as it defines __global__.
#include "launch/mangled_name_kernels.cu"

namespace {

using namespace safecu::detail;
using namespace test;

/// "f32", "f32*", "const ?*", or "?" for any type.
std::string spelled(ArgType type) {
  const std::vector<std::string> scalars{"?", "bool", "i8", "i16", "i32", "i64", "f32", "f64"};
  return (type.form == Form::const_pointer ? "const " : "") +
         scalars.at(static_cast<std::size_t>(type.scalar)) + (type.form == Form::value ? "" : "*");
}

std::string spelled(const std::vector<ArgType>& types) {
  std::string all;
  for (const ArgType type : types) all += (all.empty() ? "" : ", ") + spelled(type);
  return all;
}

std::string proven(std::string_view symbol) {
  const auto types = parameter_types(symbol);
  return types ? spelled(*types) : "nothing";
}

/// The symbol that nvcc gave to a kernel of mangled_name_kernels.cu.
std::string symbol_of(std::string_view name) {
  const std::vector<std::byte> bytes = kernel_bytes("../launch/mangled_name_kernels.ptx");
  const std::string_view ptx(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  std::vector<std::string> symbols;
  for (std::size_t at = 0; (at = ptx.find(".entry ", at)) != std::string_view::npos;) {
    at += 7;
    symbols.emplace_back(ptx.substr(at, ptx.find('(', at) - at));
  }
  return symbols[must(NameIndex(symbols).find(name))];
}

/// The types as the host compiler has them, but for those at the `uncertain` positions.
template <class... Parameters>
std::string true_types(void (* /*kernel*/)(Parameters...),
                       std::initializer_list<std::size_t> uncertain) {
  std::vector<ArgType> types{type_of<Parameters>()...};
  for (const std::size_t index : uncertain) types.at(index) = {};
  return spelled(types);
}

std::string repeated(std::string_view text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

}  // namespace

#define CHECK_TYPES_EXCEPT(uncertain, ...) \
  CHECK(proven(symbol_of(#__VA_ARGS__)) == true_types(&__VA_ARGS__, {uncertain}))
#define CHECK_TYPES(...) CHECK_TYPES_EXCEPT(, __VA_ARGS__)

TEST_SUITE("launch") {
  TEST_CASE("the types read from nvcc's symbols are those that the host compiler sees") {
    CHECK_TYPES(signatures::nothing);
    CHECK_TYPES(signatures::integers);
    CHECK_TYPES(signatures::others);
    CHECK_TYPES(signatures::repeats);
    CHECK_TYPES(signatures::qualifiers);
    CHECK_TYPES(signatures::mixed<float, int>);
    CHECK_TYPES(signatures::mixed<const short*, const double>);
    CHECK_TYPES(signatures::pack<>);
    CHECK_TYPES(signatures::pack<float, const double*, signatures::Pair, const double*>);
    CHECK_TYPES(signatures::pointer_pack<int, float>);
    CHECK_TYPES(signatures::literals<3, true, (signatures::Mode)1, 97, 7>);
    CHECK_TYPES_EXCEPT(0, signatures::indirect);
    CHECK_TYPES_EXCEPT(0, signatures::aliased<signatures::ReadOnly>);
  }

  TEST_CASE("a type that a symbol does not prove is left open") {
    // `typename T::Input*` points to a const here, and nothing in the symbol says so.
    CHECK(proven(symbol_of("signatures::member")) == "?, const ?*, f32*, ?, f32*");
    CHECK(proven(symbol_of("signatures::deduced")) == "?, ?, f64");
    CHECK(proven(symbol_of("signatures::guarded")) == "?, ?, i32");
    // k<float[4]>(T) takes a pointer, and k<float&>(T) a reference.
    CHECK(proven("_Z1kIA4_fEvT_") == "?");
    CHECK(proven("_Z1kIRfEvT_") == "?");
    CHECK(proven("_Z1kPA4_Kf") == "const ?*");
    CHECK(proven("_Z1kM1SiDnen") == "?, ?, ?, ?");
  }

  TEST_CASE("back-references past a lambda are not trusted, and plain types still are") {
    CHECK(proven("_Z5applyIZ1hvEUliE_EvT_PiS2_f") == "?, i32*, ?, f32");
    // S1_ is the T of h<float>(T) by its place, and apply's own T by its meaning.
    CHECK(proven("_Z5applyIZ1hIfEvT_EUliE_EvS1_i") == "?, i32");
  }

  TEST_CASE("kernels with internal linkage are read like others") {
    CHECK(proven("_ZN12_GLOBAL__N_14anonEPfS0_") == "f32*, f32*");
    CHECK(proven("_ZL4statPKfS0_") == "const f32*, const f32*");
    const char* relocatable = "__nv_static_23__78473693_4_n_cu__Z2dvi__Z4statPKfPfS0_";
    CHECK(proven(relocatable) == "const f32*, f32*, const f32*");
    CHECK(short_name(relocatable) == "stat");
  }

  TEST_CASE("a symbol that cannot be read to its end proves nothing") {
    for (const char* symbol :
         {"", "axpy", "_Z", "_Z4axp", "_Z4axpy", "_Z4axpyiP", "_Z4axpyiS0_", "_Z4axpyi.clone",
          "_Z4axpyiz", "_Z4axpyiv", "_Z4axpyDv4_f", "_Z1kIJifEEvDp4WrapIT_E", "_Z1kIiEvDpT_",
          "_Z99999999999999999999999k", "__nv_static_99_x"}) {
      CAPTURE(symbol);
      CHECK(proven(symbol) == "nothing");
    }
  }

  TEST_CASE("symbols are spelled as C++") {
    CHECK(demangle("_ZN2ns5scaleIfEEvPT_S1_i") == "void ns::scale<float>(float*, float, int)");
    CHECK(demangle("_Z2gc1SPViPA4_fPFviE6float4nPPf") ==
          "gc(S, int volatile*, float (*) [4], void (*)(int), float4, __int128, float**)");
    CHECK(demangle("_Z4packIJfPKdEEviDpT_") ==
          "void pack<float, double const*>(int, float, double const*)");
    CHECK(demangle("_Z5applyIZ1hvEUliE0_EvT_PiS2_") ==
          "void apply<h()::{lambda(int)#2}>(h()::{lambda(int)#2}, int*, int*)");
    CHECK(short_name("_Z3litILj3EL1E0ELin7ELb1EEvv") == "lit<3u, (E)0, -7, true>");
    CHECK(short_name("_Z1kISt5arrayIPcLm2EEEvT_") == "k<std::array<char*, 2ul> >");
    CHECK(short_name("_ZN12_GLOBAL__N_14anonEPf") == "(anonymous namespace)::anon");
    CHECK(short_name("_Z1kIfEvDv4_f") == "k<float>");
    for (const char* plain : {"axpy", "f", "_Zebra"}) {
      CHECK(demangle(plain) == plain);
      CHECK(short_name(plain) == plain);
    }
  }

  TEST_CASE("rare parts of a symbol are spelled too") {
    CHECK(short_name("_Z1kIZ1hvEUt_EvT_") == "k<h()::{unnamed type#1}>");
    CHECK(short_name("_Z1kIZN1SclEvE1TEvT_") == "k<S::operator()()::T>");
    CHECK(short_name("_Z1kIZ1hvE1S_0EvT_") == "k<h()::S>");
    CHECK(short_name("_Z1kIZ1hvE1S__12_EvT_") == "k<h()::S>");
    CHECK(short_name("_Z1kIL_Z1gEEvv") == "k<g>");
    CHECK(demangle("_Z1kB5cxx11Pf") == "k[abi:cxx11](float*)");
    CHECK(demangle("_Z1k1AIiES_IfE") == "k(A<int>, A<float>)");
    CHECK(demangle("_Z1kM1Si") == "k(int S::*)");
    CHECK(demangle("_Z1kM1SFviE") == "k(void (S::*)(int))");
    CHECK(demangle("_Z1kI1SEv1AIXsrT_1nEE") == "void k<S>(A<S::n>)");
    CHECK(demangle("_Z1kI1SEvNDTsrT_1xE4typeE") == "void k<S>(decltype(S::x)::type)");
    CHECK(demangle("_Z1kIiEvDpP1AIT_E") == "void k<int>(A<int>*...)");
    CHECK(demangle("_ZN1k1") == "_ZN1k1");
  }

  TEST_CASE("a symbol of thousands of characters is read") {
    const std::string symbol = "_Z1kI" + repeated("4Tile", 600) + "Evf";
    CHECK(demangle(symbol) == "void k<" + repeated("Tile, ", 599) + "Tile>(float)");
  }

  TEST_CASE("a hostile symbol is given up on") {
    // Each type holds the one before it twice, so the last is 2^35 times as long as the first.
    std::string doubling = "_Z1k1PIiiE";
    for (const char digit : std::string_view("0123456789ABCDEFGHIJKLMNOPQRSTUVWXY")) {
      doubling += std::string("S_IS") + digit + "_S" + digit + "_E";
    }
    CHECK(demangle(doubling) == doubling);
    CHECK(short_name(doubling) == "k");

    for (const std::string& symbol :
         {"_Z1k" + repeated("P", 60000) + "i", "_Z" + repeated("Z", 60000),
          "_Z1kI" + repeated("J", 60000), "_Z1kIX" + repeated("nt", 30000),
          "_Z1kIJ" + repeated("i", 30000) + "EEv" + repeated("DpT_", 7000),
          "_Z1k" + repeated("i", 100000)}) {
      CHECK(proven(symbol) == "nothing");
      CHECK(demangle(symbol).size() <= symbol.size());
    }
    CHECK(proven("_Z1kIT_EvT_") == "?");
    CHECK(demangle("_Z1kIT_EvT_") == "void k<auto:1>(auto:1)");
  }
}
