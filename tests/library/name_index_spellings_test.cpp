// Names as c++filt and cu++filt print them, and with parts left out.
#include "support/test.hpp"
#include "symbol/name_index.hpp"

namespace {

using namespace test;
using safecu::Errc;
using safecu::detail::NameIndex;

struct Printed {
  const char* symbol;
  const char* gnu;
  const char* nvidia;
};

/// nvcc 13.0's symbols, with the output of c++filt 2.40 and of cu++filt 13.2.
const std::vector<Printed>& printed() {
  static const std::vector<Printed> all{
      {"_Z4eachIZNK1S3runEvEUliE_EvT_",
       "void each<S::run() const::{lambda(int)#1}>(S::run() const::{lambda(int)#1})",
       "void each<S::run() const::[lambda(int) (instance 1)]>(T1)"},
      {"_Z4eachIZNO1S2rvEvEUliE_EvT_",
       "void each<S::rv() &&::{lambda(int)#1}>(S::rv() &&::{lambda(int)#1})",
       "void each<S::rv() &&::[lambda(int) (instance 1)]>(T1)"},
      {"_Z4eachIZN1SpLEiEUliE_EvT_",
       "void each<S::operator+=(int)::{lambda(int)#1}>(S::operator+=(int)::{lambda(int)#1})",
       "void each<S::operator +=(int)::[lambda(int) (instance 1)]>(T1)"},
      {"_Z4eachIZNV1SclEiEUliE_EvT_",
       "void each<S::operator()(int) volatile::{lambda(int)#1}>(S::operator()(int) "
       "volatile::{lambda(int)#1})",
       "void each<S::operator ()(int) volatile::[lambda(int) (instance 1)]>(T1)"},
      {"_Z4eachIZN1ScviEvEUliE_EvT_",
       "void each<S::operator int()::{lambda(int)#1}>(S::operator int()::{lambda(int)#1})",
       "void each<S::operator int()::[lambda(int) (instance 1)]>(T1)"},
      {"_Z4eachIZN2at6native6taggedB5cxx11EvEUliE_EvT_",
       "void "
       "each<at::native::tagged[abi:cxx11]()::{lambda(int)#1}>(at::native::tagged[abi:cxx11]()::{"
       "lambda(int)#1})",
       "void each<at::native::tagged[abi:cxx11]()::[lambda(int) (instance 1)]>(T1)"},
      {"_Z7guardedIiLi0EEvT_St17integral_constantIiXmlstS0_Li2EEE",
       "void guarded<int, 0>(int, std::integral_constant<int, (sizeof (int))*(2)>)",
       "void guarded<int, (int)0>(T1, std::integral_constant<int, sizeof(T1)*(int)2>)"},
      {"_Z2sfIiLi1EENSt9enable_ifIXaaeqT0_Li1Entsr3std7is_sameIT_cEE5valueEvE4typeEPS1_PAplT0_Li1E_"
       "KS1_",
       "std::enable_if<((1)==(1))&&(!std::is_same<int, char>::value), void>::type sf<int, 1>(int*, "
       "int const (*) [(1)+(1)])",
       "std::enable_if<T2==(int)1&&!std::is_same<T1, char>::value, void>::type sf<int, (int)1>(T1 "
       "*, const T1 (*)[T2+(int)1])"},
      {"_Z3valIXadL_Z2gvEEEvv", "void val<&gv>()", "void val<&gv>()"},
      {"_Z3valIXadL_Z2dfiEEEvv", "void val<&(df(int))>()", "void val<&df>()"},
      {"_Z3valIXadL_Z2dtIiET_S1_EEEvv", "void val<&(int dt<int>(int))>()", "void val<&dt<int>>()"},
      {"_Z3valIXadL_ZN1S1mEEEEvv", "void val<&S::m>()", "void val<&S::m>()"},
      {"_Z3valIXadL_ZNK1S1fEiEEEvv", "void val<&(S::f(int) const)>()", "void val<&S::f const>()"},
      {"_Z3valIXadL_ZN1S1gEvEEEvv", "void val<&S::g>()", "void val<&S::g>()"},
      {"_Z3valILDnEEvv", "void val<decltype(nullptr)>()", "void val<nullptr>()"},
      {"_Z3valILc97EEvv", "void val<(char)97>()", "void val<(char)97>()"},
      {"_Z3valILPi0EEvv", "void val<(int*)0>()", "void val<(int *)0>()"},
      {"_Z3valILln3EEvv", "void val<-3l>()", "void val<(long)-3>()"},
      {"_Z3valILsn3EEvv", "void val<(short)-3>()", "void val<(short)-3>()"},
      {"_Z2ttI1WiEvT_IT0_E", "void tt<W, int>(W<int>)", "void tt<W, int>(T1<T2>)"},
      {"_Z3valIXtlSt5arrayIiLm2EEtlA2_iLi1ELi2EEEEEvv",
       "void val<std::array<int, 2ul>{int [2]{1, 2}}>()",
       "void val<std::array<int, (unsigned long)2>{int [2]{(int)1, (int)2}}>()"},
      {"_Z4manyILi4EZZN2at6native4taddIfEEvT_ENKUlfE_clEfEUlfE_JSt5arrayIPcLm2EEiEEvT0_DpT1_",
       "void many<4, at::native::tadd<float>(float)::{lambda(float)#1}::operator()(float) "
       "const::{lambda(float)#1}, std::array<char*, 2ul>, "
       "int>(at::native::tadd<float>(float)::{lambda(float)#1}::operator()(float) "
       "const::{lambda(float)#1}, std::array<char*, 2ul>, int)",
       "void many<(int)4, void at::native::tadd<float>(T1)::[lambda(float) (instance 1)]::operator "
       "()(float) const::[lambda(float) (instance 1)], std::array<char *, (unsigned long)2>, "
       "int>(T2, T3...)"},
      {"_ZN2v22ilE3TagB2x1", "v2::il(Tag[abi:x1])", "v2::il(Tag[abi:x1])"},
  };
  return all;
}

std::string symbol_named(std::string_view name, const std::vector<std::string>& symbols) {
  const auto position = NameIndex(symbols).find(name);
  return position ? symbols[*position] : std::string(to_string(position.error().code()));
}

}  // namespace

TEST_SUITE("library") {
  TEST_CASE("a kernel is found as c++filt and cu++filt print it") {
    std::vector<std::string> symbols;
    for (const Printed& row : printed()) symbols.emplace_back(row.symbol);
    for (const Printed& row : printed()) {
      CHECK(symbol_named(row.gnu, symbols) == row.symbol);
      CHECK(symbol_named(row.nvidia, symbols) == row.symbol);
    }
  }

  TEST_CASE("kernels that differ only in what one spelling shows are told apart") {
    const std::vector<std::string> members{"_Z1kIZN1S1fEvEUlvE_EvT_", "_Z1kIZNK1S1fEvEUlvE_EvT_"};
    CHECK(symbol_named("k<S::f()::{lambda()#1}>", members) == members[0]);
    CHECK(symbol_named("k<S::f() const::{lambda()#1}>", members) == members[1]);
    const std::vector<std::string> literals{"_Z1kILi1EEvv", "_Z1kILj1EEvv", "_Z1kILb1EEvv"};
    CHECK(symbol_named("void k<(int)1>()", literals) == literals[0]);
    CHECK(symbol_named("void k<(unsigned int)1>()", literals) == literals[1]);
    CHECK(symbol_named("void k<(bool)1>()", literals) == literals[2]);
    CHECK(symbol_named("void k<&(int g<int>(int))>()", {"_Z1kIXadL_Z1fIiET_S1_EEEvv"}) ==
          "not_found");
  }

  TEST_CASE("the comma beside an empty pack is ignored") {
    CHECK(symbol_named("void k<int, >(T1, T2...)", {"_Z1kIiJEEvT_DpT0_"}) == "_Z1kIiJEEvT_DpT0_");
    CHECK(symbol_named("k<, int>", {"_Z1kIJEiEvv"}) == "_Z1kIJEiEvv");
  }

  TEST_CASE("a result type with comparisons in it is skipped") {
    const char* symbol = "_Z1kILi1EENSt9enable_ifIXltT_Li4EEvE4typeEPf";
    CHECK(symbol_named("std::enable_if<(1)<(4), void>::type k<1>(float*)", {symbol}) == symbol);
  }

  TEST_CASE("ABI tags and the namespaces of versions can be left out, and no others") {
    const std::string v1 = "_ZN2ns2v11kEv";
    const std::string v2 = "_ZN2ns2v21kEv";
    const std::string plain = "_ZN2ns1kEv";
    CHECK(symbol_named("ns::k", {v1}) == v1);
    CHECK(symbol_named("ns::k()", {v1, plain}) == plain);
    CHECK(symbol_named("ns::v2::k", {v1, v2, plain}) == v2);
    CHECK(symbol_named("ns::k", {v1, v2}) == "ambiguous");
    CHECK(symbol_named("ns::v2::k", {v1, plain}) == "not_found");
    CHECK(symbol_named("ns::k", {"_ZN2ns9reference1kEv", "_ZN2ns4fp161kEv"}) == "not_found");

    const std::string tagged = "_Z1kB5cxx11IN4cuda3std3__44lessIiEEEvT_3TagB2x1";
    for (const char* name : {"k", "k<cuda::std::less<int>>", "k[abi:cxx11]<cuda::std::less<int>>",
                             "k<cuda::std::__4::less<int>>(cuda::std::less<int>, Tag)"}) {
      CHECK(symbol_named(name, {tagged}) == tagged);
    }
    CHECK(symbol_named("k[abi:other]", {tagged}) == "not_found");
  }
}
