/// \file
/// Attributes that C++ can only spell as macros. Every header includes this one before its code.
#pragma once

#include <safecu/core/dialect.hpp>

/// Marks what a shared build of the library exports.
#define SAFECU_API __attribute__((visibility("default")))

#if defined(__clang__) && !defined(__CUDACC__)
#define SAFECU_LIFETIMEBOUND [[clang::lifetimebound]]
#else
/// Has clang warn when a result outlives the object that it came from.
#define SAFECU_LIFETIMEBOUND
#endif
