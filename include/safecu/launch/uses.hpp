/// \file
/// Declaring the memory that a kernel reaches through an argument.
#pragma once

#include <safecu/launch/arguments.hpp>

namespace safecu {

namespace detail {

template <class T>
BufferSlice<T> as_slice(const BufferSlice<T>& slice) noexcept {
  return slice;
}

template <class T>
const Bytes& bytes_of_slice(const BufferSlice<T>& slice) noexcept {
  return Access::state(slice);
}

template <class T>
concept Slice = requires(const T& value) { detail::as_slice(value); };

template <class T>
concept Slices = requires(T& range) {
  std::end(range);
  detail::as_slice(*std::begin(range));
};

template <class T>
Reached reached_by(const BufferSlice<T>& slice) noexcept {
  return {Access::state(slice), !std::is_const_v<T>};
}

/// A copy of an argument. That of a buffer is a slice.
template <class T>
auto own_copy(const T& argument) {
  if constexpr (Slice<T>) {
    return detail::as_slice(argument);
  } else {
    return argument;
  }
}

}  // namespace detail

/// A kernel argument that also reaches `resources`, as a table of pointers does. Each is a buffer
/// or slice, or a range of them such as a vector. They are ordered, kept alive and replaced by an
/// update just as buffer arguments are, and a const one is only read.
///
///     gather.launch(stream, config, cu::uses(table, pages.as_const()), out);
///
/// The result holds `resources`, so it can be kept for many launches. Only a range makes it
/// allocate.
template <KernelArgument T, class... Resources>
  requires(!detail::is_uses<T>) && ((detail::Slice<Resources> || detail::Slices<Resources>) && ...)
[[nodiscard]] auto uses(const T& argument, Resources&&... resources) {
  using Own = decltype(detail::own_copy(argument));
  if constexpr ((detail::Slice<Resources> && ...)) {
    using List = std::array<detail::Reached, sizeof...(Resources)>;
    return detail::Uses<Own, List>{detail::own_copy(argument), {detail::reached_by(resources)...}};
  } else {
    std::vector<detail::Reached> list;
    const auto add = [&]<class Resource>(Resource& resource) {
      if constexpr (detail::Slice<Resource>) {
        list.push_back(detail::reached_by(resource));
      } else {
        for (const auto& slice : resource) list.push_back(detail::reached_by(slice));
      }
    };
    (add(resources), ...);
    return detail::Uses<Own, decltype(list)>{detail::own_copy(argument), std::move(list)};
  }
}

}  // namespace safecu
