/// \file
/// What safecu knows about the type of a kernel argument or parameter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <safecu/detail/type_name.hpp>
#include <span>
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

/// The types beside the built-in ones that strict checks know. Their `Scalar` is `unknown`.
enum class Special : std::uint8_t {
  none,
  float16,
  bfloat16,
  fp8_e4m3,
  fp8_e5m2,
  fp8_e8m0,
  fp4_e2m1,
  span,  ///< Only an argument is known to be one.
};

/// A small float type by its name. A packed type, such as `__half2`, counts as its elements do.
constexpr Special special_named(std::string_view name) {
  if (name == "__half" || name == "__half2" || name == "_Float16") return Special::float16;
  if (name == "__nv_bfloat16" || name == "__nv_bfloat162" || name == "__bf16" ||
      name == "std::bfloat16_t") {
    return Special::bfloat16;
  }
  if (name.starts_with("__nv_fp8") && name.ends_with("_e4m3")) return Special::fp8_e4m3;
  if (name.starts_with("__nv_fp8") && name.ends_with("_e5m2")) return Special::fp8_e5m2;
  if (name.starts_with("__nv_fp8") && name.ends_with("_e8m0")) return Special::fp8_e8m0;
  if (name.starts_with("__nv_fp4") && name.ends_with("_e2m1")) return Special::fp4_e2m1;
  return Special::none;
}

template <class T>
inline constexpr Special special_of = special_named(type_name<T>());
template <class T, std::size_t Extent>
inline constexpr Special special_of<std::span<T, Extent>> = Special::span;

/// A value of type `scalar`, or a pointer to one. The default stands for any type.
struct ArgType {
  Form form = Form::value;
  Scalar scalar = Scalar::unknown;
  Special special = Special::none;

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
    constexpr Special special = special_of<std::remove_cv_t<Pointee>>;
    return {std::is_const_v<Pointee> ? Form::const_pointer : Form::pointer,
            scalar_of<std::remove_cv_t<Pointee>>(),
            special == Special::span ? Special::none : special};
  } else {
    return {Form::value, scalar_of<std::remove_cv_t<T>>(), special_of<std::remove_cv_t<T>>};
  }
}

}  // namespace safecu::detail
