/// \file
/// Stops a compiler that is set to a dialect before C++20, with one error.
#pragma once

#if __cplusplus < 202002L
#ifdef __NVCC__
#error "safecu needs C++20: compile with -std=c++20"
#else
// g++ and clang go on after an #error, to hundreds more. A missing file stops them.
#include <safecu needs C++20: compile with -std=c++20>
#endif
#endif
