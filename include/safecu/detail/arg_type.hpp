/// \file
/// What safecu knows about the type of a kernel argument or parameter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace safecu::detail {

/// Built-in types, as far as mixing them up gives garbage: integers of one size are one kind.
enum class Scalar : std::uint8_t {
  unknown,  ///< A class, an enum, void, or anything else that only its size can check.
  boolean,
  int8,
  int16,
  int32,
  int64,
  float32,
  float64,
};

enum class Form : std::uint8_t { value, pointer, const_pointer };

/// A value of type `scalar`, or a pointer to one. The default stands for any type.
struct ArgType {
  Form form = Form::value;
  Scalar scalar = Scalar::unknown;

  friend constexpr bool operator==(ArgType, ArgType) = default;
};

template <class T>
constexpr Scalar scalar_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return Scalar::boolean;
  } else if constexpr (std::is_same_v<T, float>) {
    return Scalar::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return Scalar::float64;
  } else if constexpr (std::is_integral_v<T>) {
    if (sizeof(T) == 1) return Scalar::int8;
    if (sizeof(T) == 2) return Scalar::int16;
    if (sizeof(T) == 4) return Scalar::int32;
    return sizeof(T) == 8 ? Scalar::int64 : Scalar::unknown;
  } else {
    return Scalar::unknown;
  }
}

template <class T>
constexpr ArgType type_of() {
  if constexpr (std::is_pointer_v<T>) {
    using Pointee = std::remove_pointer_t<T>;
    return {std::is_const_v<Pointee> ? Form::const_pointer : Form::pointer,
            scalar_of<std::remove_cv_t<Pointee>>()};
  } else {
    return {Form::value, scalar_of<std::remove_cv_t<T>>()};
  }
}

}  // namespace safecu::detail
