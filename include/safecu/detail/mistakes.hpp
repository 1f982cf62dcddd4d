/// \file
/// Making the compiler say which kernel argument is wrong, and why. Nothing here is public.
///
/// A call works out its first mistake as a type, in a template parameter that compilers print, and
/// requires that to be `void`. Unlike a `static_assert`, that leaves `requires` able to test a
/// call.
#pragma once

#include <safecu/launch/arguments.hpp>
#include <utility>

namespace safecu::detail {

// NOLINTBEGIN(readability-identifier-naming): these are read as sentences.
template <std::size_t Index>
struct argument {
  template <class T>
  struct is_a_bare_pointer_so_pass_its_buffer;
  template <class T>
  struct is_neither_a_buffer_nor_a_plain_value;
  template <class From, class To>
  struct would_be_narrowed_from_to;
  template <class From, class To>
  struct is_read_only_but_the_parameter_is_not;
  template <class From, class To>
  struct does_not_fit_the_parameter;
};

template <std::size_t Taken>
struct the_kernel_takes {
  template <std::size_t Given>
  struct arguments_but_was_given;
};
// NOLINTEND(readability-identifier-naming)

template <class Mistake>
concept NoMistake = std::is_void_v<Mistake>;

/// Returns a pointer to the mistake. `To` is `void` where the parameter's type is not known.
template <std::size_t Index, class From, class To>
auto* find_mistake() {
  using Wrong = argument<Index>;
  if constexpr (std::is_void_v<To> ? KernelArgument<From> : Fits<From, To>) {
    return static_cast<void*>(nullptr);
  } else if constexpr (std::is_pointer_v<From>) {
    return static_cast<typename Wrong::template is_a_bare_pointer_so_pass_its_buffer<From>*>(
        nullptr);
  } else if constexpr (!KernelArgument<From>) {
    return static_cast<typename Wrong::template is_neither_a_buffer_nor_a_plain_value<From>*>(
        nullptr);
  } else if constexpr (std::is_arithmetic_v<From> && std::is_arithmetic_v<To>) {
    return static_cast<typename Wrong::template would_be_narrowed_from_to<From, To>*>(nullptr);
  } else if constexpr (std::is_pointer_v<To> && Fits<From, const std::remove_pointer_t<To>*>) {
    return static_cast<typename Wrong::template is_read_only_but_the_parameter_is_not<From, To>*>(
        nullptr);
  } else {
    return static_cast<typename Wrong::template does_not_fit_the_parameter<From, To>*>(nullptr);
  }
}

template <std::size_t Index, class From, class To>
using MistakeAt = std::remove_pointer_t<decltype(find_mistake<Index, From, To>())>;

template <class... Mistakes>
struct FirstOf : std::type_identity<void> {};
template <class First, class... Rest>
struct FirstOf<First, Rest...>
    : std::conditional_t<std::is_void_v<First>, FirstOf<Rest...>, std::type_identity<First>> {};

/// For a kernel with those parameters.
template <class... Params>
struct Parameters {
  template <class... Args, std::size_t... Index>
  static auto* find(std::index_sequence<Index...> /*indices*/) {
    if constexpr (sizeof...(Args) != sizeof...(Params)) {
      using Count = the_kernel_takes<sizeof...(Params)>;
      return static_cast<typename Count::template arguments_but_was_given<sizeof...(Args)>*>(
          nullptr);
    } else {
      return static_cast<typename FirstOf<MistakeAt<Index, Args, Params>...>::type*>(nullptr);
    }
  }

  template <class... Args>
  struct Given : std::remove_pointer<decltype(find<Args...>(std::index_sequence_for<Args...>()))> {
  };
};

/// For a kernel without a signature, which takes kernel arguments or one `ArgumentPack`.
template <class... Args>
struct MistakeIn : Parameters<std::conditional_t<true, void, Args>...>::template Given<Args...> {};
template <>
struct MistakeIn<ArgumentPack> : std::type_identity<void> {};

}  // namespace safecu::detail
