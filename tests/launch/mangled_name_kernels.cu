// Kernels whose mangled names are hard to read. nvcc makes their symbols, and tests include
// this file to learn their true parameter types from the host compiler.
#ifndef SAFECU_MANGLED_NAME_KERNELS  // nvcc warns of #pragma once in its main file.
#define SAFECU_MANGLED_NAME_KERNELS

#include <cstddef>
#include <type_traits>

#ifndef __CUDACC__
#undef __global__
#define __global__ inline  // NOLINT(bugprone-reserved-identifier)
#endif

namespace signatures {

struct Pair {
  int first;
  int second;
  using Input = const double;
};
enum class Mode : short { fast, exact };
template <class T, int Size>
struct Tile {
  T values[Size];  // NOLINT(modernize-avoid-c-arrays)
};
template <class T>
using ReadOnly = const T;
using Row = float[4];  // NOLINT(modernize-avoid-c-arrays)

// NOLINTBEGIN(readability-named-parameter): only the types matter.
__global__ void nothing() {}
__global__ void integers(char, unsigned char, short, unsigned, long, unsigned long long, wchar_t) {}
__global__ void others(bool, float, double, Pair, Mode, Tile<float, 2>, char16_t) {}
__global__ void repeats(const float*, float*, const float*, Pair*, const Pair*, float*, float**,
                        const float**, float* const*, void*, const void*) {}
__global__ void qualifiers(const float* __restrict__, volatile int*, const volatile int*,
                           const int*, float* __restrict__*, float*, volatile int*) {}
__global__ void indirect(void (*)(int*), int*, Row*, const float&, const float*) {}

template <class T, class U>
__global__ void mixed(const T*, U*, T, U, const U*, U*, std::size_t) {}
template <class... T>
__global__ void pack(int, T...) {}
template <class... T>
__global__ void pointer_pack(float*, const T*...) {}
template <class T>
__global__ void member(typename T::Input*, const typename T::Input*, float*, T, float*) {}
template <template <class> class Wrap>
__global__ void aliased(Wrap<float>*, int*, int*) {}
template <int Size, bool Flag, Mode How, char Letter, unsigned long Count>
__global__ void literals(Tile<int, Size>, float*, float*) {}
template <class T>
__global__ std::enable_if_t<std::is_floating_point<T>::value && sizeof(T) == 4> guarded(T*, T,
                                                                                        int) {}
template <class T>
__global__ void deduced(decltype(T() + T()), T*, double) {}

#ifdef __CUDACC__
template __global__ void mixed(const float*, int*, float, int, const int*, int*, std::size_t);
template __global__ void mixed<const short*, const double>(const short* const*, const double*,
                                                           const short*, double, const double*,
                                                           const double*, std::size_t);
template __global__ void pack(int);
template __global__ void pack(int, float, const double*, Pair, const double*);
template __global__ void pointer_pack(float*, const int*, const float*);
template __global__ void member(const double*, const double*, float*, Pair, float*);
template __global__ void aliased<ReadOnly>(const float*, int*, int*);
template __global__ void literals<3, true, Mode::exact, 'a', 7>(Tile<int, 3>, float*, float*);
template __global__ void guarded(float*, float, int);
template __global__ void deduced(int, short*, double);
#endif
// NOLINTEND(readability-named-parameter)

}  // namespace signatures

#endif
